// The route through dlsym and dlvsym. This runs in every preloaded program, perhaps before any
// constructor, so for a name that is not CUDA's it calls nothing that could be interposed or
// instrumented.
#include <dlfcn.h>

#include "interpose/adapters/cublas_hooks.hpp"
#include "interpose/adapters/xla_allocator.hpp"
#include "interpose/base/entry_points.hpp"
#include "interpose/base/loaded_libraries.hpp"
#include "interpose/c_library.hpp"
#include "interpose/nvml.hpp"
#include "interpose/peer_devices.hpp"

namespace spillway {
namespace {

using Dlsym = void* (*)(void*, const char*);
using Dlvsym = void* (*)(void*, const char*, const char*);

Dlsym g_next_dlsym = nullptr;
Dlvsym g_next_dlvsym = nullptr;

template <typename Function>
Function next_function(Function& kept, const char* name) {
  Function next = __atomic_load_n(&kept, __ATOMIC_RELAXED);
  if (next == nullptr) {
    // Every x86-64 glibc has this version.
    next = reinterpret_cast<Function>(
        reinterpret_cast<Dlvsym>(dlvsym_of_c_library())(RTLD_NEXT, name, "GLIBC_2.2.5"));
    __atomic_store_n(&kept, next, __ATOMIC_RELAXED);
  }
  return next;
}

Dlsym next_dlsym() { return next_function(g_next_dlsym, "dlsym"); }
Dlvsym next_dlvsym() { return next_function(g_next_dlvsym, "dlvsym"); }

bool is_driver_name(const char* name) {
  return name[0] == 'c' && name[1] == 'u' && name[2] >= 'A' && name[2] <= 'Z' &&
         is_of_interest(name);
}

bool is_nvml_name(const char* name) {
  return has_prefix(name, "nvml") && nvml::hook_for(name) != nullptr;
}

bool is_cublas_name(const char* name) {
  return has_prefix(name, "cublas") && adapters::cublas::is_hooked(name);
}

// What the program gets for a function that the C library found under a name that is hooked.
void* hook_for_found(const char* name, void* function) {
  if (function == nullptr) return nullptr;
  if (is_cublas_name(name)) return adapters::cublas::substitute(name, function);
  if (is_nvml_name(name)) return function == nvml::symbol(name) ? nvml::hook_for(name) : function;
  return is_in_driver(function) ? substitute(name, function) : function;
}

void* find_cuda_symbol(void* handle, const char* name) noexcept {
  // With no driver loaded, our own exports must not make it seem that there is one.
  if (handle == RTLD_DEFAULT) {
    void* function = driver_symbol(name);
    return function != nullptr ? substitute(name, function) : real_dlsym(RTLD_NEXT, name);
  }
  return hook_for_found(name, real_dlsym(handle, name));
}

void* find_cublas_symbol(void* handle, const char* name) noexcept {
  return hook_for_found(name, real_dlsym(handle, name));
}

void* find_versioned_symbol(void* handle, const char* name, const char* version) noexcept {
  return hook_for_found(name,
                        real_dlvsym(handle == RTLD_DEFAULT ? RTLD_NEXT : handle, name, version));
}

void* find_nvml_symbol(void* handle, const char* name) noexcept {
  void* real = nvml::symbol(name);
  if (handle == RTLD_DEFAULT && real != nullptr) return nvml::hook_for(name);
  void* function = real_dlsym(handle == RTLD_DEFAULT ? RTLD_NEXT : handle, name);
  return function != nullptr && function == real ? nvml::hook_for(name) : function;
}

}  // namespace

void* real_dlsym(void* handle, const char* name) {
  // Not a tail call: RTLD_NEXT must mean "after this library".
  void* volatile found = next_dlsym()(handle, name);
  return found;
}

void* real_dlvsym(void* handle, const char* name, const char* version) {
  void* volatile found = next_dlvsym()(handle, name, version);
  return found;
}

extern "C" Dlsym spillway_route_dlsym(void* handle, const char* name) noexcept {
  if (name == nullptr || handle == RTLD_NEXT) return next_dlsym();
  if (is_driver_name(name)) return find_cuda_symbol;
  if (is_nvml_name(name)) return find_nvml_symbol;
  if (peer_devices::may_be_hooked(name) && peer_devices::is_hooked(name)) {
    return peer_devices::find_symbol;
  }
  if (handle != RTLD_DEFAULT && has_prefix(name, adapters::xla::kApiGetter) &&
      has_prefix(adapters::xla::kApiGetter, name)) {
    return adapters::xla::find_api_getter;
  }
  // Only the C library can search the caller's own scope.
  if (is_cublas_name(name) && (handle != RTLD_DEFAULT || real_dlsym(RTLD_NEXT, name) != nullptr)) {
    return find_cublas_symbol;
  }
  return next_dlsym();
}

extern "C" Dlvsym spillway_route_dlvsym(void* handle, const char* name) noexcept {
  if (name == nullptr || handle == RTLD_NEXT) return next_dlvsym();
  // Our export of a cuBLAS function finds the caller's own copy, if that was loaded privately.
  if (is_cublas_name(name) && library_named("cublas", 0) != nullptr && handle == RTLD_DEFAULT)
    return next_dlvsym();
  const bool is_hooked = is_driver_name(name) || is_nvml_name(name) || is_cublas_name(name);
  return is_hooked ? find_versioned_symbol : next_dlvsym();
}

}  // namespace spillway
