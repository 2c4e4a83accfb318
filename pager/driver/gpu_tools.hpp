// The library's own kernels, streams and buffers. They live in one of the program's contexts,
// which must be current for every call, and they end with it.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "pager/driver/address_space.hpp"
#include "pager/driver/scopes.hpp"
#include "policy/paging/planner.hpp"

// The fat binary of kernels/kernels.cu.
extern "C" const char spillway_kernels_image[];

namespace spillway {

inline constexpr int kMovers = kFetchers + kEvictors;

struct TransferBuffers;

struct GpuTools {
  // What one mover thread uses alone.
  struct MoverBuffers {
    CUevent copy_started = nullptr;
    CUevent copy_done = nullptr;
    CUevent fingerprints_done = nullptr;
    kernels::Fingerprint* fingerprints = nullptr;  // pinned
  };

  static constexpr std::size_t kScanFlags = 1024;
  static constexpr std::size_t kProbeSlots = 64;
  static constexpr Bytes kProbeSlotBytes = 32 * kKiB;

  const Driver& driver;
  CUcontext context = nullptr;
  CUstream inbound = nullptr;
  CUstream outbound = nullptr;
  CUstream checking = nullptr;
  std::array<MoverBuffers, kMovers> mover_buffers{};
  std::uint32_t* scan_flags = nullptr;  // pinned, like the next
  std::span<std::uint8_t> scan_granules{};
  std::byte* probes = nullptr;  // pinned; see ArgumentProbe

  CUfunction copy_kernel = nullptr;
  CUfunction fingerprint_kernel = nullptr;
  CUfunction scan_kernel = nullptr;
  CUdeviceptr key = 0;
  unsigned scan_blocks = 0;
  CUmodule module = nullptr;
  std::shared_ptr<TransferBuffers> transfer_buffers;  // null unless a tier below host memory is on
  std::vector<std::function<void()>> releases{};

  CUresult load(std::span<const kernels::Vector> key_words, Bytes page_bytes, Span program);
  CUresult load_kernel(const char* name, CUfunction& kernel) const;
  CUresult add_probes();
  CUresult add_event(CUevent& event, unsigned flags);
  CUresult add_pinned_bytes(Bytes bytes, void*& memory);
  template <typename T>
  CUresult add_pinned(std::size_t count, T*& items) {
    void* memory = nullptr;
    SPILLWAY_TRY(add_pinned_bytes(count * sizeof(T), memory));
    items = static_cast<T*>(memory);
    return CUDA_SUCCESS;
  }
  // After a start that failed, since the context lives on.
  void discard();

  CUresult copy_by_kernel(CUstream stream, std::span<const kernels::CopySpan> spans,
                          unsigned threads = kernels::kNarrowCopyThreads) const;
  CUresult copy_by_engine(CUstream stream, std::span<const kernels::CopySpan> spans) const;
  // On `checking`, into the buffers, followed by their event.
  [[nodiscard]] CUresult fingerprint(const MoverBuffers& buffers, Span data) const;
  // The same on `outbound`, while it copies the data to `to`. The data may change meanwhile: the
  // fingerprints are of what arrived.
  [[nodiscard]] CUresult copy_and_fingerprint(const MoverBuffers& buffers, Span data,
                                              DeviceAddress to) const;
  CUresult scan(CUstream stream, kernels::ScanJob job) const;
  // Sets every bit, which is a NaN at any width, and waits for that.
  [[nodiscard]] CUresult fill_with_nans(Span data) const;
};

template <typename Job>
CUresult launch(const Driver& driver, CUfunction kernel, unsigned blocks, unsigned threads,
                CUstream stream, Job& job) {
  void* parameter = &job;
  return driver.launch_kernel(kernel, blocks, 1, 1, threads, 1, 1, 0, stream, &parameter, nullptr);
}

// Empty if the system gives no random bytes.
std::vector<kernels::Vector> random_fingerprint_key();

}  // namespace spillway
