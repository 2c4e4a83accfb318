#include "scripts/demo/generator.hpp"

extern "C" __global__ void demo_advance(std::uint32_t* states, std::uint64_t count) {
  const std::uint64_t stride = std::uint64_t{gridDim.x} * blockDim.x;
  for (std::uint64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += stride) {
    states[i] = next_state(states[i]);
  }
}
