#include "interpose/memory.hpp"

#include <limits>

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
  const DriverScope relaxed(process.driver, nullptr);
  DeviceAddress allocated = 0;
  const CUresult result = pager->allocator().allocate(context, bytes, allocated);
  if (result == CUDA_SUCCESS) address = allocated;
  return result;
}

CUresult free_paged(Pager& pager, CUdeviceptr address) {
  return pager.allocator().withdraw(address) ? pager.finish_frees() : CUDA_ERROR_INVALID_VALUE;
}

CUresult hold_if_paged(Process& process, DeviceAddress address) {
  Pager* pager = process.owner_of(address);
  return pager == nullptr ? CUDA_SUCCESS : pager->hold_in_place(address);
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
  if (Pager* pager = process.owner_of(address)) return free_paged(*pager, address);
  process.foreign.remove(address);
  return real(address);
}

CUresult free_async(Process& process, Real<PFN_cuMemFreeAsync_v11020> real, CUdeviceptr address,
                    CUstream stream) {
  if (Pager* pager = process.owner_of(address)) return free_paged(*pager, address);
  process.foreign.remove(address);
  return real(address, stream);
}

// Asking for SYNC_MEMOPS is how a program prepares memory for RDMA.
CUresult set_pointer_attribute(Process& process, Real<PFN_cuPointerSetAttribute_v6000> real,
                               const void* value, CUpointer_attribute attribute,
                               CUdeviceptr address) {
  Pager* pager = process.owner_of(address);
  if (pager == nullptr) return real(value, attribute, address);
  if (value == nullptr || attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS ||
      !pager->allocator().find(address)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  return *static_cast<const bool*>(value) ? pager->hold_in_place(address) : CUDA_SUCCESS;
}

CUresult export_range(Process& process, Real<PFN_cuMemGetHandleForAddressRange_v11070> real,
                      void* handle, CUdeviceptr address, size_t bytes, CUmemRangeHandleType type,
                      unsigned long long flags) {
  SPILLWAY_TRY(hold_if_paged(process, address));
  return real(handle, address, bytes, type, flags);
}

// The bare driver has no handle to give for memory from cuMemAlloc, and ours are not for sharing.
CUresult retain_handle(Process& process, Real<PFN_cuMemRetainAllocationHandle_v11000> real,
                       CUmemGenericAllocationHandle* handle, void* address) {
  const bool paged = process.owner_of(reinterpret_cast<DeviceAddress>(address)) != nullptr;
  return paged ? CUDA_ERROR_INVALID_VALUE : real(handle, address);
}

CUresult create_handle(Process& process, Real<PFN_cuMemCreate_v10020> real,
                       CUmemGenericAllocationHandle* handle, size_t bytes,
                       const CUmemAllocationProp* properties, unsigned long long flags) {
  const auto create = [&] { return real(handle, bytes, properties, flags); };
  const bool on_device =
      properties != nullptr && properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
  return on_device ? process.with_room(bytes, create) : create();
}

CUresult register_host(Process& process, Real<PFN_cuMemHostRegister_v6050> real, void* address,
                       size_t bytes, unsigned flags) {
  SPILLWAY_TRY(real(address, bytes, flags));
  process.foreign.add({reinterpret_cast<DeviceAddress>(address), bytes});
  return CUDA_SUCCESS;
}

}  // namespace spillway::memory
