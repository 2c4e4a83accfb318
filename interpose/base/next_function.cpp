#include "interpose/base/next_function.hpp"

#include <dlfcn.h>

#include <new>

#include "interpose/base/entry_points.hpp"
#include "interpose/base/loaded_libraries.hpp"

namespace spillway {

void* keep_loaded(const char* path) {
  return path == nullptr || *path == 0 ? nullptr : dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
}

void* find_in(void* library, const char* symbol, const char* version) {
  void* function = nullptr;
  if (library != nullptr)
    function =
        version != nullptr ? real_dlvsym(library, symbol, version) : real_dlsym(library, symbol);
  // The miss is ours, and not for the program to find.
  if (function == nullptr) dlerror();  // NOLINT(concurrency-mt-unsafe): per thread in glibc
  return function;
}

void* find_next(const char* symbol, const char* version, const char* caller, const char* library) {
  const auto find_through = [&](const char* path) {
    void* handle = keep_loaded(path);
    void* function = find_in(handle, symbol, version);
    if (handle != nullptr) dlclose(handle);
    return function;
  };
  void* function = find_in(RTLD_NEXT, symbol, version);
  if (function == nullptr) function = find_through(caller);
  for (int index = 0; function == nullptr; ++index) {
    const char* path = library_named(library, index);
    if (path == nullptr) break;
    function = find_through(path);
  }
  return function;
}

void* NextFunction::look_up(const void* caller) {
  void* function = find_next(symbol_, nullptr, library_holding(caller), library_);
  if (function == nullptr) return nullptr;
  keep_loaded(library_holding(function));
  if (auto* found = new (std::nothrow) Found{caller, function, found_}) {
    while (!found_.compare_exchange_weak(found->next, found)) {
    }
  }
  return function;
}

}  // namespace spillway
