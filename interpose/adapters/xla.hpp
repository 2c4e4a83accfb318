// The code that XLA compiles for JAX. Every buffer is an argument of its own, and the languages
// that it compiles from cannot make a pointer. A custom call's kernels are held by its own library.
#pragma once

#include "interpose/adapters/code_source.hpp"

namespace spillway::adapters {

inline constexpr std::string_view kXlaPlugin = "xla_cuda_plugin.so";

inline bool is_xla(const CodeSource& source) { return source.library() == kXlaPlugin; }

}  // namespace spillway::adapters
