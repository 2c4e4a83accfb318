// With SPILLWAY_TEST_SIGNAL=SIGNAL:N, the process gets that signal just before its Nth pwrite.
// Every step that other processes can see is one: a post or a ring on the board, and a frame that
// the simulated card gives or takes back. SPILLWAY_TEST_MESSAGE_SIGNAL counts sendmsg instead.
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>

namespace {

void signal_if_planned(const char* variable, long step) {
  const char* plan = std::getenv(variable);
  if (plan == nullptr) return;
  char* rest = nullptr;
  const long signal = std::strtol(plan, &rest, 10);
  if (step == std::atol(rest + 1)) std::raise(static_cast<int>(signal));
}

}  // namespace

extern "C" [[gnu::visibility("default")]] ssize_t pwrite(int fd, const void* buf, size_t n,
                                                         off_t offset) {
  static std::atomic<long> writes = 0;
  signal_if_planned("SPILLWAY_TEST_SIGNAL", ++writes);
  return syscall(SYS_pwrite64, fd, buf, n, offset);
}

extern "C" [[gnu::visibility("default")]] ssize_t sendmsg(int fd, const msghdr* message,
                                                          int flags) {
  static std::atomic<long> messages = 0;
  signal_if_planned("SPILLWAY_TEST_MESSAGE_SIGNAL", ++messages);
  return syscall(SYS_sendmsg, fd, message, flags);
}
