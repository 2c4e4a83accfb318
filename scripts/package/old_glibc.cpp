// What the build machine's headers make the objects ask for, and glibc 2.28 lacks. Only the files
// of `make dist` are linked with this, and none of it is exported.
#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <ctime>

namespace {

std::chrono::nanoseconds since_epoch(const timespec& time) {
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

std::chrono::nanoseconds now_on(clockid_t clock) {
  timespec time{};
  ::clock_gettime(clock, &time);
  return since_epoch(time);
}

}  // namespace

extern "C" {

// From 2.32. Zero means that there may be threads, which is always safe to assume.
char __libc_single_threaded = 0;

// From 2.30, and null before it. The linker's --wrap gives both names.
[[gnu::weak, gnu::visibility("default")]] int __real_pthread_cond_clockwait(pthread_cond_t*,
                                                                            pthread_mutex_t*,
                                                                            clockid_t,
                                                                            const timespec*);

// Falls back on the wall clock, as libstdc++ does when it is built on such a system.
int __wrap_pthread_cond_clockwait(pthread_cond_t* condition, pthread_mutex_t* mutex,
                                  clockid_t clock, const timespec* deadline) {
  if (__real_pthread_cond_clockwait != nullptr)
    return __real_pthread_cond_clockwait(condition, mutex, clock, deadline);
  // The caller checks its own clock and waits again, so a far deadline need not overflow.
  const auto wait = std::min<std::chrono::nanoseconds>(since_epoch(*deadline) - now_on(clock),
                                                       std::chrono::hours(1));
  const auto end = now_on(CLOCK_REALTIME) + wait;
  const timespec wall{end / std::chrono::seconds(1), (end % std::chrono::seconds(1)).count()};
  return ::pthread_cond_timedwait(condition, mutex, &wall);
}

// Headers from 2.38 on send these to variants that differ only in reading 0b as a prefix.
#define SPILLWAY_FORWARD(Number, name)                             \
  Number classic_##name(const char*, char**, int) asm(#name);      \
  Number __isoc23_##name(const char* text, char** end, int base) { \
    return classic_##name(text, end, base);                        \
  }
SPILLWAY_FORWARD(long, strtol)
SPILLWAY_FORWARD(long long, strtoll)
SPILLWAY_FORWARD(unsigned long, strtoul)
SPILLWAY_FORWARD(unsigned long long, strtoull)

}  // extern "C"
