// The adapters that SPILLWAY_ADAPTERS turns on, as the log and `spillway doctor` name them.
#pragma once

#include <array>
#include <cstdint>

namespace spillway {

enum class Adapter : std::uint8_t {
  pytorch_kernels,
  pytorch_tensors,
  ggml_kernels,
  ggml_tensors,
  cublas_operands,
  cudnn_kernels,
  xla_kernels,
  xla_allocator,
};

struct AdapterName {
  const char* library;
  const char* knows;
};

// In the same order.
inline constexpr auto kAdapterNames = std::to_array<AdapterName>({
    {"PyTorch", "kernels"},
    {"PyTorch", "tensors"},
    {"ggml", "kernels"},
    {"ggml", "tensors"},
    {"cuBLAS", "operands"},
    {"cuDNN", "kernels"},
    {"XLA", "kernels"},
    {"XLA", "allocator"},
});

}  // namespace spillway
