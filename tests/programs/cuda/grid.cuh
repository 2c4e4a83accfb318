// For kernels that work on a grid of any size.
#pragma once

#include <cstdint>

template <typename Visit>
__device__ void across_grid(std::uint64_t count, Visit visit) {
  const std::uint64_t first = std::uint64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  for (std::uint64_t i = first; i < count; i += std::uint64_t{gridDim.x} * blockDim.x) visit(i);
}
