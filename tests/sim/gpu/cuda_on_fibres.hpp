// Enough of CUDA C++ and CUB for kernels that share memory within a block to compile as C++. The
// stand-ins for CUB have its barriers and no more.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "tests/sim/gpu/fibres.hpp"

#define __device__
#define __shared__ static

struct alignas(16) [[gnu::may_alias]] uint4 {
  unsigned x, y, z, w;
};

// Not global, since cuda_on_cpu.hpp has other meanings for some of these.
inline namespace on_fibres {

inline constexpr const sim::fibres::Index& threadIdx = sim::fibres::thread_index;
inline constexpr const sim::fibres::Index& blockIdx = sim::fibres::block_index;
inline constexpr const sim::fibres::Index& gridDim = sim::fibres::grid_size;

inline void __syncthreads() { sim::fibres::barrier(true); }
inline int __syncthreads_and(bool vote) { return sim::fibres::barrier(vote) ? 1 : 0; }
inline int __popcll(std::uint64_t bits) { return std::popcount(bits); }
inline uint4 __ldcs(const uint4* address) { return *address; }
inline void atomicAdd(unsigned* address, unsigned value) { *address += value; }
inline void atomicOr(unsigned* address, unsigned value) { *address |= value; }

}  // namespace on_fibres

namespace cub {

enum { BLOCK_SCAN_WARP_SCANS, BLOCK_HISTO_ATOMIC };

template <typename Value, unsigned kThreads, int kAlgorithm>
struct BlockScan {
  struct TempStorage {
    std::array<Value, kThreads> values;
    Value total;
    bool summed;
  };

  explicit BlockScan(TempStorage& given) : storage(given) {}

  void ExclusiveSum(Value own, Value& before, Value& total) {
    storage.values[threadIdx.x] = own;
    storage.summed = false;
    __syncthreads();
    if (!storage.summed) {
      storage.total = 0;
      for (Value& value : storage.values) {
        storage.total += value;
        value = storage.total - value;
      }
      storage.summed = true;
    }
    before = storage.values[threadIdx.x];
    total = storage.total;
  }

  TempStorage& storage;
};

template <typename Sample, unsigned kThreads, unsigned kEach, unsigned kBins, int kAlgorithm>
struct BlockHistogram {
  struct TempStorage {};

  explicit BlockHistogram(TempStorage& /*unused*/) {}

  void Histogram(const Sample (&samples)[kEach], unsigned* counts) {
    for (unsigned bin = threadIdx.x; bin < kBins; bin += kThreads) counts[bin] = 0;
    __syncthreads();
    for (const Sample sample : samples) ++counts[sample];
  }
};

}  // namespace cub
