#include "interpose/queries.hpp"

#include <cstring>

namespace spillway::queries {
namespace {

// For an address of ours that is in no allocation, the driver is asked about one that it cannot
// know, and so gives its own answer for a stray pointer.
constexpr CUdeviceptr kUnknownAddress = 1;

// Apart from the driver's own numbers, which count up from one.
constexpr std::uint64_t kFirstBufferId = std::uint64_t{1} << 48U;

template <typename T>
CUresult put(void* out, T value) {
  std::memcpy(out, &value, sizeof(T));  // NOLINT(bugprone-sizeof-expression): some are handles
  return CUDA_SUCCESS;
}

// What the bare driver says of memory from cuMemAlloc, in the widths that it writes.
CUresult describe(const Allocation& allocation, CUdeviceptr address, CUpointer_attribute attribute,
                  void* out) {
  if (out == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const std::uint64_t ids = kFirstBufferId * (allocation.device + 1);
  switch (static_cast<int>(attribute)) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return put(out, allocation.context);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return put<unsigned>(out, CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return put(out, address);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return put<int>(out, allocation.device);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
      return put(out, ids + allocation.serial);
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
      return put(out, ids + allocation.region.address / kGranule);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return put(out, allocation.span.address);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return put(out, allocation.span.bytes);
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
      return put(out, allocation.region.address);
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
      return put(out, allocation.region.bytes);
    case CU_POINTER_ATTRIBUTE_ACCESS_FLAGS:
      return put<unsigned>(out, CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE);
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
    case CU_POINTER_ATTRIBUTE_MAPPED:
      return put<unsigned>(out, 1);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
#if CUDA_VERSION >= 12080
    case CU_POINTER_ATTRIBUTE_IS_HW_DECOMPRESS_CAPABLE:
#endif
      return put<unsigned>(out, 0);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
      return put<std::uint64_t>(out, 0);
    default:
      return CUDA_ERROR_INVALID_VALUE;
  }
}

// If the address is ours but in no allocation, it becomes kUnknownAddress.
std::optional<Allocation> allocation_at(const Process& process, CUdeviceptr& address) {
  Pager* pager = process.owner_of(address);
  if (pager == nullptr) return std::nullopt;
  std::optional<Allocation> allocation = pager->allocator().find(address);
  if (!allocation) address = kUnknownAddress;
  return allocation;
}

}  // namespace

CUresult memory_info(Process& process, Real<PFN_cuMemGetInfo_v3020> real, size_t* free,
                     size_t* total) {
  SPILLWAY_TRY(real(free, total));
  Pager* pager = process.current_pager();
  if (pager == nullptr) return CUDA_SUCCESS;
  const DriverScope relaxed(process.driver, nullptr);
  if (free != nullptr) *free = pager->allocator().free_bytes();
  if (total != nullptr) *total = pager->card().told_size.value_or(*total);
  return CUDA_SUCCESS;
}

CUresult total_memory(Process& process, Real<PFN_cuDeviceTotalMem_v3020> real, size_t* total,
                      CUdevice device) {
  SPILLWAY_TRY(real(total, device));
  const Pager* pager = process.pager_for(device);
  if (pager != nullptr && total != nullptr) *total = pager->card().told_size.value_or(*total);
  return CUDA_SUCCESS;
}

CUresult address_range(Process& process, Real<PFN_cuMemGetAddressRange_v3020> real,
                       CUdeviceptr* base, size_t* bytes, CUdeviceptr address) {
  const std::optional<Allocation> allocation = allocation_at(process, address);
  // Without a context the driver refuses, whatever the address.
  if (!allocation || device_of(process.driver, nullptr) < 0) return real(base, bytes, address);
  if (base != nullptr) *base = allocation->span.address;
  if (bytes != nullptr) *bytes = allocation->span.bytes;
  return CUDA_SUCCESS;
}

CUresult pointer_attribute(Process& process, Real<PFN_cuPointerGetAttribute_v4000> real,
                           void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  const std::optional<Allocation> allocation = allocation_at(process, address);
  return allocation ? describe(*allocation, address, attribute, value)
                    : real(value, attribute, address);
}

CUresult pointer_attributes(Process& process, Real<PFN_cuPointerGetAttributes_v7000> real,
                            unsigned count, CUpointer_attribute* attributes, void** values,
                            CUdeviceptr address) {
  const std::optional<Allocation> allocation = allocation_at(process, address);
  if (!allocation || count == 0 || attributes == nullptr || values == nullptr) {
    return real(count, attributes, values, address);
  }
  for (unsigned i = 0; i < count; ++i) {
    const bool null_answer = attributes[i] == CU_POINTER_ATTRIBUTE_HOST_POINTER && values[i];
    SPILLWAY_TRY(null_answer ? put<std::uint64_t>(values[i], 0)
                             : describe(*allocation, address, attributes[i], values[i]));
  }
  return CUDA_SUCCESS;
}

}  // namespace spillway::queries
