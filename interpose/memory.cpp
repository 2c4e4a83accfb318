#include "interpose/memory.hpp"

#include <limits>

#include "interpose/unpaged.hpp"

namespace spillway::memory {
namespace {

constexpr Bytes kPitchAlignment = 512;  // the bare driver's

// Empty if the bare driver should answer: there is no context, or the device is unpaged.
std::optional<CUresult> allocate_paged(Process& process, Bytes bytes, CUdeviceptr& address) {
  CUcontext context = nullptr;
  Pager* pager = process.current_pager();
  if (pager == nullptr || process.driver.ctx_get_current(&context) != CUDA_SUCCESS ||
      !pager->prepare(context)) {
    return std::nullopt;
  }
  DeviceAddress allocated = 0;
  SPILLWAY_TRY(pager->allocating(
      bytes, [&] { return pager->allocator().allocate(context, nullptr, bytes, allocated); }));
  address = allocated;
  return CUDA_SUCCESS;
}

}  // namespace

CUresult allocate(Process& process, Real<PFN_cuMemAlloc_v3020> real, CUdeviceptr* address,
                  size_t bytes) {
  if (address != nullptr && bytes != 0) {
    if (const auto result = allocate_paged(process, bytes, *address)) return *result;
  }
  return real(address, bytes);
}

CUresult allocate_pitched(Process& process, Real<PFN_cuMemAllocPitch_v3020> real,
                          CUdeviceptr* address, size_t* pitch, size_t width, size_t height,
                          unsigned element_bytes) {
  const Bytes row = round_up(width, kPitchAlignment);
  const bool valid = address != nullptr && pitch != nullptr && row != 0 && height != 0 &&
                     height <= std::numeric_limits<Bytes>::max() / row &&
                     (element_bytes == 4 || element_bytes == 8 || element_bytes == 16);
  if (valid) {
    if (const auto result = allocate_paged(process, row * height, *address)) {
      if (*result == CUDA_SUCCESS) *pitch = row;
      return *result;
    }
  }
  return real(address, pitch, width, height, element_bytes);
}

CUresult free(Process& process, Real<PFN_cuMemFree_v3020> real, CUdeviceptr address) {
  Pager* pager = process.owner_of(address);
  if (pager == nullptr) return unpaged::release(process, address, [&] { return real(address); });
  const std::optional<Allocation> allocation = pager->allocator().withdraw(address);
  if (!allocation) return CUDA_ERROR_INVALID_VALUE;
  pager->pools().note_freed(*allocation);
  pager->allocator().set_aside(*allocation);
  return pager->finish_frees();
}

}  // namespace spillway::memory
