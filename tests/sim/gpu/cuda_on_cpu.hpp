// Enough of CUDA C++ for grid-stride kernels to compile as C++ and run as a grid of one thread.
#pragma once

#include <atomic>
#include <chrono>
#include <thread>

#define __global__
#define __device__
#define __constant__
#define __host__

struct GridIndex {
  unsigned x;
};
inline constexpr GridIndex threadIdx{0}, blockIdx{0}, blockDim{1}, gridDim{1};

inline void __syncthreads() {}
inline void __threadfence_system() { std::atomic_thread_fence(std::memory_order_seq_cst); }

inline void __nanosleep(unsigned nanoseconds) {
  std::this_thread::sleep_for(std::chrono::nanoseconds(nanoseconds));
}

inline unsigned atomicAdd(unsigned* address, unsigned value) {
  return std::atomic_ref(*address).fetch_add(value);
}

template <typename Texel>
Texel tex1Dfetch(unsigned long long texture, int index) {
  return reinterpret_cast<const Texel*>(~texture)[index];
}
