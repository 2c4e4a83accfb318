// A caching allocator that Spillway takes for PyTorch's. The test decides where its tensors go.
#pragma once

#include <dlfcn.h>

#include <mutex>

#include "tests/driver/harness/files.hpp"
#include "tests/driver/harness/frames.hpp"
#include "tests/driver/harness/gpu.hpp"

class TorchCache {
 public:
  // Privately, as Python does.
  TorchCache() : library_(dlopen(built("tests/libc10_cuda.so").c_str(), RTLD_NOW | RTLD_LOCAL)) {
    must_succeed(library_ != nullptr ? CUDA_SUCCESS : CUDA_ERROR_FILE_NOT_FOUND, "libc10_cuda.so");
    report_ = reinterpret_cast<decltype(report_)>(dlsym(library_, "report"));
  }

  [[nodiscard]] CUdeviceptr segment(std::uint64_t bytes) const {
    CUdeviceptr address = 0;
    MUST(call(cuMemAlloc, &address, bytes));
    return address;
  }

  [[nodiscard]] CUdeviceptr from_pool(std::uint64_t bytes, CUstream stream) const {
    CUdeviceptr address = 0;
    MUST(call(cuMemAllocAsync, &address, bytes, stream));
    return address;
  }

  // Reserves twice as much as it maps.
  [[nodiscard]] CUdeviceptr expandable_segment(std::uint64_t bytes) const {
    const CUdeviceptr start = reservation(2 * bytes);
    const CUmemAllocationProp properties = frame_properties(Tier::device);
    const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    for (CUdeviceptr at = start; at < start + bytes; at += kFrameBytes) {
      CUmemGenericAllocationHandle handle = 0;
      MUST(call(cuMemCreate, &handle, kFrameBytes, &properties));
      MUST(cuMemMap(at, kFrameBytes, 0, handle, 0));
      MUST(cuMemSetAccess(at, kFrameBytes, &access, 1));
      MUST(cuMemRelease(handle));
    }
    return start;
  }

  CUdeviceptr allocate(CUdeviceptr address, std::uint64_t bytes) {
    report(address, static_cast<std::int64_t>(bytes));
    return address;
  }
  CUdeviceptr allocate(std::uint64_t bytes) { return allocate(segment(bytes), bytes); }
  void free(CUdeviceptr address, std::uint64_t bytes) {
    report(address, -static_cast<std::int64_t>(bytes));
  }

  // As if a tensor had been handed out without a report.
  void miscount(std::uint64_t bytes) { allocated_ += bytes; }

  // What the real function last heard.
  [[nodiscard]] std::uint64_t profiled_bytes() const {
    return reinterpret_cast<std::size_t (*)()>(dlsym(library_, "profiled_bytes"))();
  }

 private:
  CUresult call(auto function, auto first, std::uint64_t second,
                const void* third = nullptr) const {
    using Call = CUresult (*)(decltype(function), decltype(first), std::uint64_t, const void*,
                              std::uint64_t);
    return reinterpret_cast<Call>(dlsym(library_, "call_from_here"))(function, first, second, third,
                                                                     0);
  }

  void report(CUdeviceptr address, std::int64_t change) {
    const std::lock_guard lock(mutex_);
    report_(address, change, allocated_ += change);
  }

  void* library_;
  void (*report_)(std::uint64_t, std::int64_t, std::size_t) = nullptr;
  std::mutex mutex_;
  std::uint64_t allocated_ = 0;
};
