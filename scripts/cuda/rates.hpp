// Buffers and a clock for the programs that time the library's kernels.
#pragma once

#include <cuda.h>

#include <algorithm>
#include <cstdint>
#include <span>

#include "scripts/cuda/must.hpp"

template <typename Element>
std::span<Element> pinned(std::size_t count) {
  void* memory = nullptr;
  MUST(cuMemHostAlloc(&memory, count * sizeof(Element), CU_MEMHOSTALLOC_DEVICEMAP));
  return {static_cast<Element*>(memory), count};
}

inline CUdeviceptr on_host(std::size_t bytes) {
  return reinterpret_cast<CUdeviceptr>(pinned<char>(bytes).data());
}

inline CUdeviceptr on_device(std::size_t bytes) {
  CUdeviceptr address = 0;
  MUST(cuMemAlloc(&address, bytes));
  return address;
}

// The library's kernels each take one struct.
template <typename Job>
void launch_job(CUfunction kernel, unsigned blocks, unsigned threads, Job job) {
  void* parameter = &job;
  MUST(cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, nullptr, &parameter, nullptr));
}

// Bytes a second in the quickest of five trials. `work` uses the default stream.
template <typename Work>
double best_rate(std::uint64_t bytes, Work work) {
  CUevent start = nullptr;
  CUevent end = nullptr;
  for (CUevent* event : {&start, &end}) MUST(cuEventCreate(event, CU_EVENT_DEFAULT));
  float quickest = 1e9;
  for (int trial = 0; trial < 5; ++trial) {
    float milliseconds = 0;
    MUST(cuEventRecord(start, nullptr));
    work();
    MUST(cuEventRecord(end, nullptr));
    MUST(cuEventSynchronize(end));
    MUST(cuEventElapsedTime(&milliseconds, start, end));
    quickest = std::min(quickest, milliseconds);
  }
  for (CUevent event : {start, end}) MUST(cuEventDestroy(event));
  return static_cast<double>(bytes) * 1e3 / quickest;
}
