// Word i of a stretch with a given seed is scrambled(seed + i).
#include "tests/programs/cuda/grid.cuh"
#include "tests/programs/cuda/scrambled.hpp"
#include "tests/programs/soak/mismatch.hpp"

extern "C" __global__ void soak_fill(std::uint32_t* words, std::uint64_t count,
                                     std::uint64_t seed) {
  across_grid(count, [=](std::uint64_t i) { words[i] = scrambled(seed + i); });
}

extern "C" __global__ void soak_check(const std::uint32_t* words, std::uint64_t count,
                                      std::uint64_t seed, Mismatch* mismatch) {
  across_grid(count, [=](std::uint64_t i) {
    const std::uint32_t found = words[i];
    if (found == scrambled(seed + i) || atomicAdd(&mismatch->count, 1U) != 0) return;
    mismatch->found = found;
    mismatch->expected = scrambled(seed + i);
    mismatch->address = reinterpret_cast<std::uint64_t>(words + i);
  });
}
