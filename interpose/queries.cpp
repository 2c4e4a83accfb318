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

// What the bare driver would say of some paged memory.
struct Facts {
  Span allocation;
  Span range;    // that it may come to fill
  Span mapping;  // that it is a part of
  CUdevice device;
  std::uint64_t serial;
  CUcontext context = nullptr;
  CUmemoryPool pool = nullptr;
  unsigned access = CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE;
  std::uint64_t handle_types = 0;
  bool is_plain = false;  // from cuMemAlloc
  bool for_rdma = false;
};

Facts facts_of(const Allocation& allocation) {
  return {.allocation = allocation.span,
          .range = allocation.span,
          .mapping = allocation.region,
          .device = allocation.device,
          .serial = allocation.serial,
          .context = allocation.context,
          .pool = allocation.pool,
          .is_plain = allocation.pool == nullptr};
}

Facts facts_of(const Mapping& mapping) {
  const CUmemAllocationProp& properties = mapping.handle->properties;
  return {.allocation = mapping.span,
          .range = mapping.reservation,
          .mapping = mapping.span,
          .device = properties.location.id,
          .serial = mapping.handle->serial,
          .access = mapping.access_from(properties.location),
          .handle_types = properties.requestedHandleTypes,
          .for_rdma = properties.allocFlags.gpuDirectRDMACapable != 0};
}

// Empty if the driver can answer. An address of ours that is in no use becomes kUnknownAddress.
std::optional<Facts> facts_at(const Process& process, CUdeviceptr& address) {
  Pager* pager = process.owner_of(address);
  if (pager == nullptr) return std::nullopt;
  if (const auto allocation = pager->allocator().find(address)) return facts_of(*allocation);
  const std::optional<Mapping> mapping = pager->reservations().find(address);
  if (!mapping) address = kUnknownAddress;
  return mapping && mapping->handle ? std::optional(facts_of(*mapping)) : std::nullopt;
}

// In the widths that the driver writes.
CUresult describe(const Facts& facts, CUdeviceptr address, CUpointer_attribute attribute,
                  void* out) {
  if (out == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const std::uint64_t ids = kFirstBufferId * (facts.device + 1);
  switch (static_cast<int>(attribute)) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return put(out, facts.context);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return put<unsigned>(out, CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return put(out, address);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return put<int>(out, facts.device);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
      return put(out, ids + facts.serial);
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
      return put(out, ids + facts.mapping.address / kGranule);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return put(out, facts.range.address);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return put(out, facts.range.bytes);
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
      return put(out, facts.mapping.address);
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
      return put(out, facts.mapping.bytes);
    case CU_POINTER_ATTRIBUTE_ACCESS_FLAGS:
      return put(out, facts.access);
    case CU_POINTER_ATTRIBUTE_MAPPED:
      return put<unsigned>(out, 1);
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
      return put<unsigned>(out, facts.is_plain ? 1 : 0);
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
      return put<unsigned>(out, facts.for_rdma ? 1 : 0);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
#if CUDA_VERSION >= 12080
    case CU_POINTER_ATTRIBUTE_IS_HW_DECOMPRESS_CAPABLE:
#endif
      return put<unsigned>(out, 0);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
      return put(out, facts.handle_types);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
      return put(out, facts.pool);
    default:
      return CUDA_ERROR_INVALID_VALUE;
  }
}

}  // namespace

CUresult memory_info(Process& process, Real<PFN_cuMemGetInfo_v3020> real, size_t* free,
                     size_t* total) {
  SPILLWAY_TRY(real(free, total));
  Pager* pager = process.current_pager();
  if (pager == nullptr) return CUDA_SUCCESS;
  const DriverScope relaxed(process.driver, nullptr);
  if (free != nullptr) *free = pager->placer().free_bytes();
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
  const std::optional<Facts> facts = facts_at(process, address);
  const std::optional<Span> span = facts ? facts->allocation : process.imports.find(address);
  // Without a context the driver refuses, whatever the address.
  if (!span || device_of(process.driver, nullptr) < 0) return real(base, bytes, address);
  if (base != nullptr) *base = span->address;
  if (bytes != nullptr) *bytes = span->bytes;
  return CUDA_SUCCESS;
}

CUresult pointer_attribute(Process& process, Real<PFN_cuPointerGetAttribute_v4000> real,
                           void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  const std::optional<Facts> facts = facts_at(process, address);
  return facts ? describe(*facts, address, attribute, value) : real(value, attribute, address);
}

CUresult pointer_attributes(Process& process, Real<PFN_cuPointerGetAttributes_v7000> real,
                            unsigned count, CUpointer_attribute* attributes, void** values,
                            CUdeviceptr address) {
  const std::optional<Facts> facts = facts_at(process, address);
  if (!facts || count == 0 || attributes == nullptr || values == nullptr) {
    return real(count, attributes, values, address);
  }
  for (unsigned i = 0; i < count; ++i) {
    const bool null_answer = attributes[i] == CU_POINTER_ATTRIBUTE_HOST_POINTER && values[i];
    SPILLWAY_TRY(null_answer ? put<std::uint64_t>(values[i], 0)
                             : describe(*facts, address, attributes[i], values[i]));
  }
  return CUDA_SUCCESS;
}

}  // namespace spillway::queries
