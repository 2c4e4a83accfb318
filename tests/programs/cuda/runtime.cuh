// What the CUDA runtime programs share.
#pragma once

#include <cuda_runtime.h>

#include <bit>
#include <cinttypes>
#include <cstdint>
#include <cstdio>
#include <vector>

#include "scripts/cuda/must.hpp"
#include "tests/programs/cuda/grid.cuh"

inline constexpr std::size_t kMiB = std::size_t{1} << 20;

template <typename Element>
Element* device_array(std::size_t count) {
  Element* array = nullptr;
  MUST(cudaMalloc(&array, count * sizeof(Element)));
  return array;
}

class Digest {
 public:
  // Waits for the stream.
  void add(const std::uint32_t* device_words, std::size_t count, cudaStream_t stream) {
    words_.resize(count);
    MUST(cudaGetLastError());
    MUST(cudaMemcpyAsync(words_.data(), device_words, count * sizeof(std::uint32_t),
                         cudaMemcpyDeviceToHost, stream));
    MUST(cudaStreamSynchronize(stream));
    for (const std::uint32_t word : words_) value_ = (std::rotl(value_, 5) ^ word) * 0x100000001b3;
  }

  [[nodiscard]] std::uint64_t value() const { return value_; }
  void print() const { std::printf("digest %016" PRIx64 "\n", value_); }

 private:
  std::uint64_t value_ = 0;
  std::vector<std::uint32_t> words_;
};
