#include "pager/driver/gpu_tools.hpp"

#include <algorithm>
#include <cstring>

#include "pager/driver/scopes.hpp"
#include "support/base/random.hpp"

namespace spillway {
namespace {

constexpr unsigned kScanBlocksPerMultiprocessor = 8;

}  // namespace

CUresult GpuTools::load(std::span<const kernels::Vector> key_words, Bytes page_bytes,
                        Span program) {
  SPILLWAY_TRY(driver.module_load_data(&module, spillway_kernels_image));
  releases.emplace_back([this] { driver.module_unload(module); });
  for (const auto& [kernel, name] : {std::pair{&copy_kernel, kernels::kCopyKernel},
                                     std::pair{&fingerprint_kernel, kernels::kFingerprintKernel},
                                     std::pair{&scan_kernel, kernels::kScanKernel}}) {
    SPILLWAY_TRY(load_kernel(name, *kernel));
  }

  CUdevice device = 0;
  int multiprocessors = 0;
  int lowest = 0;
  int highest = 0;
  SPILLWAY_TRY(driver.ctx_get_device(&device));
  SPILLWAY_TRY(driver.device_get_attribute(&multiprocessors,
                                           CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device));
  scan_blocks = multiprocessors * kScanBlocksPerMultiprocessor;
  SPILLWAY_TRY(driver.ctx_get_stream_priority_range(&lowest, &highest));
  for (CUstream* stream : {&inbound, &outbound, &checking}) {
    SPILLWAY_TRY(driver.stream_create_with_priority(stream, CU_STREAM_NON_BLOCKING, highest));
    releases.emplace_back([this, stream] { driver.stream_destroy(*stream); });
  }

  for (MoverBuffers& buffers : mover_buffers) {
    SPILLWAY_TRY(add_event(buffers.copy_started, CU_EVENT_DEFAULT));
    SPILLWAY_TRY(add_event(buffers.copy_done, CU_EVENT_DEFAULT));
    SPILLWAY_TRY(add_event(buffers.fingerprints_done, CU_EVENT_DISABLE_TIMING));
    SPILLWAY_TRY(add_pinned(page_bytes / kernels::kChunkBytes, buffers.fingerprints));
  }
  std::uint8_t* granules = nullptr;
  SPILLWAY_TRY(add_pinned(program.bytes / kGranule, granules));
  scan_granules = {granules, program.bytes / kGranule};
  SPILLWAY_TRY(add_pinned(kScanFlags, scan_flags));

  SPILLWAY_TRY(driver.mem_alloc(&key, key_words.size_bytes()));
  releases.emplace_back([this] { driver.mem_free(key); });
  SPILLWAY_TRY(driver.memcpy_async(key, reinterpret_cast<CUdeviceptr>(key_words.data()),
                                   key_words.size_bytes(), checking));
  return driver.finish_stream(checking);
}

CUresult GpuTools::load_kernel(const char* name, CUfunction& kernel) const {
  SPILLWAY_TRY(driver.module_get_function(&kernel, module, name));
  // Loading on first launch would wait for the program's kernels.
  return driver.func_load(kernel);
}

CUresult GpuTools::add_probes() { return add_pinned(kProbeSlots * kProbeSlotBytes, probes); }

CUresult GpuTools::add_event(CUevent& event, unsigned flags) {
  SPILLWAY_TRY(driver.event_create(&event, flags));
  releases.emplace_back([this, event] { driver.event_destroy(event); });
  return CUDA_SUCCESS;
}

CUresult GpuTools::add_pinned_bytes(Bytes bytes, void*& memory) {
  SPILLWAY_TRY(
      driver.mem_host_alloc(&memory, bytes, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
  releases.emplace_back([this, memory] { driver.mem_free_host(memory); });
  std::memset(memory, 0, bytes);
  return CUDA_SUCCESS;
}

void GpuTools::discard() {
  for (; !releases.empty(); releases.pop_back()) releases.back()();
}

CUresult GpuTools::copy_by_kernel(CUstream stream, std::span<const kernels::CopySpan> spans,
                                  unsigned threads) const {
  while (!spans.empty()) {
    kernels::CopyBatch batch{};
    batch.count = std::min<std::size_t>(spans.size(), kernels::kMaxCopySpans);
    std::ranges::copy(spans.first(batch.count), batch.spans);
    SPILLWAY_TRY(launch(driver, copy_kernel, kernels::kCopyBlocks, threads, stream, batch));
    spans = spans.subspan(batch.count);
  }
  return CUDA_SUCCESS;
}

CUresult GpuTools::copy_by_engine(CUstream stream, std::span<const kernels::CopySpan> spans) const {
  for (const kernels::CopySpan& span : spans) {
    SPILLWAY_TRY(driver.memcpy_async(span.to, span.from, span.bytes, stream));
  }
  return CUDA_SUCCESS;
}

CUresult GpuTools::fingerprint(const MoverBuffers& buffers, Span data) const {
  kernels::FingerprintJob job{.data = data.address,
                              .chunks = data.bytes / kernels::kChunkBytes,
                              .key = key,
                              .result = reinterpret_cast<std::uint64_t>(buffers.fingerprints)};
  SPILLWAY_TRY(
      launch(driver, fingerprint_kernel, job.chunks, kernels::kFingerprintThreads, checking, job));
  return driver.event_record(buffers.fingerprints_done, checking);
}

CUresult GpuTools::copy_and_fingerprint(const MoverBuffers& buffers, Span data,
                                        DeviceAddress to) const {
  kernels::FingerprintJob job{data.address, data.bytes / kernels::kChunkBytes, key,
                              reinterpret_cast<std::uint64_t>(buffers.fingerprints), to};
  SPILLWAY_TRY(launch(driver, fingerprint_kernel, kernels::kCopyBlocks,
                      kernels::kFingerprintThreads, outbound, job));
  return driver.event_record(buffers.fingerprints_done, outbound);
}

CUresult GpuTools::fill_with_nans(Span data) const {
  const DriverScope scope(driver, context);
  SPILLWAY_TRY(driver.memset_8_async(data.address, 0xff, data.bytes, checking));
  return driver.finish_stream(checking);
}

CUresult GpuTools::scan(CUstream stream, kernels::ScanJob job) const {
  job.granules = reinterpret_cast<std::uint64_t>(scan_granules.data());
  const auto blocks = std::min<std::uint64_t>(scan_blocks, job.bytes / (16 * kKiB) + 1);
  return launch(driver, scan_kernel, blocks, kernels::kScanThreads, stream, job);
}

std::vector<kernels::Vector> random_fingerprint_key() {
  std::vector<kernels::Vector> key(kernels::kKeyVectors);
  if (!fill_with_random_bytes(std::as_writable_bytes(std::span(key)))) return {};
  return key;
}

}  // namespace spillway
