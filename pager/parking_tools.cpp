#include "pager/parking_tools.hpp"

#include "pager/scopes.hpp"

namespace spillway {

CUresult ParkingTools::load(GpuTools& tools, Bytes page_bytes, bool compresses, DiskStore& disk) {
  if (compresses) {
    SPILLWAY_TRY(tools.load_kernel(kernels::kMeasureKernel, measure_kernel));
    SPILLWAY_TRY(tools.load_kernel(kernels::kPackKernel, pack_kernel));
    SPILLWAY_TRY(tools.load_kernel(kernels::kExpandKernel, expand_kernel));
  }
  // One more for a launch that brings back its own pages, and one for the supervisor.
  for (int i = 0; i < kMovers + 2; ++i) {
    Desk& desk = desks.add();
    SPILLWAY_TRY(tools.add_event(desk.bench.fingerprints_done, CU_EVENT_DISABLE_TIMING));
    SPILLWAY_TRY(tools.add_event(desk.bench.copy_done, CU_EVENT_DISABLE_TIMING));
    SPILLWAY_TRY(tools.add_pinned(page_bytes / kernels::kChunkBytes, desk.bench.fingerprints));
    if (compresses) {
      SPILLWAY_TRY(tools.add_pinned(kernels::tiles_in(page_bytes), desk.tiles));
    }
  }
  if (!disk.is_open()) return CUDA_SUCCESS;

  std::byte* next = nullptr;
  SPILLWAY_TRY(tools.add_pinned(dock_bytes(disk) + ScratchFile::kAlignment, next));
  next += -reinterpret_cast<std::uintptr_t>(next) % ScratchFile::kAlignment;
  for (std::size_t i = 0; i < kDocks; ++i) {
    Dock& dock = docks.add(disk.file());
    has_ring = dock.queue.has_ring();
    for (std::byte*& buffer : dock.buffers) buffer = std::exchange(next, next + disk.slot_bytes());
  }
  return CUDA_SUCCESS;
}

}  // namespace spillway
