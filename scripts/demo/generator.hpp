#pragma once

#include <cstdint>

// One step of a linear congruential generator, for the GPU and for the CPU that checks it.
#ifdef __CUDACC__
__host__ __device__
#endif
    inline std::uint32_t
    next_state(std::uint32_t state) {
  return state * 1664525U + 1013904223U;
}
