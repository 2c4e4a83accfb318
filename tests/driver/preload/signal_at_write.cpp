// With SPILLWAY_TEST_SIGNAL=SIGNAL:N, the process gets that signal just before its Nth pwrite.
// Every step that other processes can see is one: a post or a ring on the board, and a frame that
// the simulated card gives or takes back.
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>

extern "C" [[gnu::visibility("default")]] ssize_t pwrite(int fd, const void* buf, size_t n,
                                                         off_t offset) {
  static std::atomic<long> writes = 0;
  if (const char* plan = std::getenv("SPILLWAY_TEST_SIGNAL")) {
    char* rest = nullptr;
    const long signal = std::strtol(plan, &rest, 10);
    if (++writes == std::atol(rest + 1)) kill(getpid(), static_cast<int>(signal));
  }
  return syscall(SYS_pwrite64, fd, buf, n, offset);
}
