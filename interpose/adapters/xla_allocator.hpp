// By default XLA takes one arena of three quarters of the card, and never asks for more. This has
// it allocate each buffer from a CUDA memory pool instead, up to all that can be paged.
//
// It changes the options that JAX gives XLA, and not the environment. So a variable that the
// program sets for itself still wins, and no child process inherits anything.
#pragma once

namespace spillway::adapters::xla {

inline constexpr const char* kApiGetter = "GetPjrtApi";

// What dlsym(handle, kApiGetter) must give.
void* find_api_getter(void* handle, const char* name) noexcept;

}  // namespace spillway::adapters::xla
