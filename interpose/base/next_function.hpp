// The function that one of Spillway's exports stands in front of. Its library may have been loaded
// privately, as Python loads PyTorch's, so that RTLD_NEXT does not find it.
#pragma once

#include <atomic>

namespace spillway {

// The library stays loaded from then on. Null for the program itself, whose scope begins with us.
void* keep_loaded(const char* path);

// In both of these, the version may be null.
void* find_in(void* library, const char* symbol, const char* version);

// As the loader would have: the global scope, then that of the caller's library. After a tail call
// the caller is some other library, and any whose file name contains `library` has to do.
void* find_next(const char* symbol, const char* version, const char* caller, const char* library);

// For a function without versions. It is looked up once for each place that calls it, since a
// process may hold several copies of its library.
class NextFunction {
 public:
  // `library` is a part of the file name that usually holds the symbol.
  constexpr NextFunction(const char* symbol, const char* library)
      : symbol_(symbol), library_(library) {}

  // Null if no library has it. The one that does stays loaded.
  template <typename Function>
  Function as(const void* caller) {
    const Found* found = found_;
    while (found != nullptr && found->caller != caller) found = found->next;
    return reinterpret_cast<Function>(found != nullptr ? found->function : look_up(caller));
  }

 private:
  struct Found {
    const void* caller;
    void* function;
    const Found* next;
  };

  void* look_up(const void* caller);

  const char* symbol_;
  const char* library_;
  std::atomic<const Found*> found_ = nullptr;  // a list
};

}  // namespace spillway
