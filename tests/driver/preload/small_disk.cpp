// Preloaded, this makes every file system seem to have room for 12 MiB. With PLAIN_DISK set, they
// also refuse direct I/O and preallocation, and the process finds neither liburing nor LZ4.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <string_view>

namespace {

bool is_plain() { return std::getenv("PLAIN_DISK") != nullptr; }

int refuse(int error) {
  errno = error;
  return -1;
}

}  // namespace

#pragma GCC visibility push(default)
int pretend_to_allocate(int file, int mode, off_t offset, off_t bytes) asm("fallocate");
int pretend_to_control(int file, int command, long argument) asm("fcntl");
void* pretend_to_load(const char* name, int flags) asm("dlopen");
#pragma GCC visibility pop

int pretend_to_allocate(int file, int mode, off_t offset, off_t bytes) {
  if (mode == 0 && is_plain()) return refuse(EOPNOTSUPP);
  if (mode == 0 && offset + bytes > 12 << 20) return refuse(ENOSPC);
  return static_cast<int>(syscall(SYS_fallocate, file, mode, offset, bytes));
}

int pretend_to_control(int file, int command, long argument) {
  if (command == F_SETFL && (argument & O_DIRECT) != 0 && is_plain()) return refuse(EINVAL);
  return static_cast<int>(syscall(SYS_fcntl, file, command, argument));
}

void* pretend_to_load(const char* name, int flags) {
  const std::string_view wanted = name != nullptr ? name : "";
  if (is_plain() && (wanted.starts_with("liburing") || wanted.starts_with("liblz4")))
    return nullptr;
  return reinterpret_cast<decltype(&dlopen)>(dlsym(RTLD_NEXT, "dlopen"))(name, flags);
}
