// Error handling for small CUDA programs, which have nothing to do after a failed call.
#pragma once

#include <cstdio>
#include <cstdlib>

// Runs no exit handlers, since other threads may still be using CUDA.
[[noreturn]] inline void give_up(const char* call, int error, const char* file, int line) {
  std::fprintf(stderr, "%s:%d: CUDA error %d from %s\n", file, line, error, call);
  std::_Exit(1);
}

// For the driver's calls and the runtime's alike.
#define MUST(...)                                            \
  do {                                                       \
    if (const int must_error = (__VA_ARGS__))                \
      give_up(#__VA_ARGS__, must_error, __FILE__, __LINE__); \
  } while (false)
