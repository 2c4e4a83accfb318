#include "interpose/mapping.hpp"

#include <algorithm>

#include "interpose/unpaged.hpp"

namespace spillway::mapping {
namespace {

bool is_ready(const Pager* pager) { return pager != nullptr && pager->is_ready(); }

bool can_be_paged(Bytes bytes, const CUmemAllocationProp& properties) {
  return bytes != 0 && bytes % kGranule == 0 && properties.type == CU_MEM_ALLOCATION_TYPE_PINNED &&
         properties.win32HandleMetaData == nullptr && properties.allocFlags.compressionType == 0 &&
         properties.allocFlags.usage == 0;
}

}  // namespace

CUresult reserve(Process& process, Real<PFN_cuMemAddressReserve_v10020> real, CUdeviceptr* address,
                 size_t bytes, size_t alignment, CUdeviceptr hint, unsigned long long flags) {
  Pager* pager = process.pagers().size() == 1 ? process.pager_for(0) : process.current_pager();
  // A program that asks for an address outside our range may depend on getting it.
  if (is_ready(pager) && address != nullptr && bytes != 0 && bytes % kGranule == 0 && flags == 0 &&
      (alignment & (alignment - 1)) == 0 && (hint == 0 || pager->addresses().contains(hint))) {
    if (const auto reserved = pager->reservations().reserve(bytes, alignment)) {
      *address = *reserved;
      return CUDA_SUCCESS;
    }
  }
  SPILLWAY_TRY(real(address, bytes, alignment, hint, flags));
  if (address != nullptr) process.foreign.add({*address, bytes});
  return CUDA_SUCCESS;
}

CUresult unreserve(Process& process, Real<PFN_cuMemAddressFree_v10020> real, CUdeviceptr address,
                   size_t bytes) {
  if (Pager* pager = process.owner_of(address)) return pager->reservations().free({address, bytes});
  return unpaged::release(process, address, [&] { return real(address, bytes); });
}

CUresult create(Process& process, Real<PFN_cuMemCreate_v10020> real, HandleId* handle, size_t bytes,
                const CUmemAllocationProp* properties, unsigned long long flags) {
  const auto create_unpaged = [&] { return real(handle, bytes, properties, flags); };
  if (handle == nullptr || properties == nullptr) return create_unpaged();
  const bool on_device = properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
  const CUdevice device = on_device ? properties->location.id : UnpagedAccount::kNoDevice;
  Pager* pager = process.pager_for(device);
  if (is_ready(pager) && flags == 0 && can_be_paged(bytes, *properties)) {
    return pager->allocating(bytes,
                             [&] { return pager->handles().create(bytes, *properties, *handle); });
  }
  SPILLWAY_TRY(on_device ? process.with_room(bytes, create_unpaged) : create_unpaged());
  process.add_unpaged(*handle, {"handle", bytes, device});
  return CUDA_SUCCESS;
}

CUresult release(Process& process, Real<PFN_cuMemRelease_v10020> real, HandleId handle) {
  const DriverScope relaxed(process.driver, nullptr);
  if (Pager* pager = process.owner_of_handle(handle)) return pager->handles().release(handle);
  process.services.unpaged.remove(handle);
  return real(handle);
}

CUresult retain(Process& process, Real<PFN_cuMemRetainAllocationHandle_v11000> real,
                HandleId* handle, void* address) {
  const DeviceAddress at = unpaged::key_of(address);
  Pager* pager = process.owner_of(at);
  if (pager == nullptr) return real(handle, address);
  const std::optional<Mapping> mapping = pager->reservations().find(at);
  if (!mapping || handle == nullptr) return CUDA_ERROR_INVALID_VALUE;
  if (!mapping->handle) return real(handle, address);
  SPILLWAY_TRY(pager->handles().retain(mapping->handle->id()));
  *handle = mapping->handle->id();
  return CUDA_SUCCESS;
}

CUresult properties_of(Process& process,
                       Real<PFN_cuMemGetAllocationPropertiesFromHandle_v10020> real,
                       CUmemAllocationProp* properties, HandleId handle) {
  const std::shared_ptr<const Handle> ours = process.find_handle(handle);
  if (!ours) return real(properties, handle);
  if (properties == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *properties = ours->properties;
  return CUDA_SUCCESS;
}

CUresult map(Process& process, Real<PFN_cuMemMap_v10020> real, CUdeviceptr address, size_t bytes,
             size_t offset, HandleId handle, unsigned long long flags) {
  const DriverScope relaxed(process.driver, nullptr);
  Pager* pager = process.owner_of(address);
  if (const std::shared_ptr<const Handle> ours = process.find_handle(handle)) {
    if (flags != 0 || bytes == 0) return CUDA_ERROR_INVALID_VALUE;
    if (offset != 0 || bytes != ours->bytes) return CUDA_ERROR_NOT_SUPPORTED;
    if (pager == process.owner_of_handle(handle)) return pager->reservations().map(address, handle);
    SPILLWAY_TRY(process.lend(handle));
  }
  const auto map_unpaged = [&] { return real(address, bytes, offset, handle, flags); };
  return pager == nullptr ? map_unpaged()
                          : pager->reservations().map_unpaged({address, bytes}, map_unpaged);
}

CUresult unmap(Process& process, Real<PFN_cuMemUnmap_v10020> real, CUdeviceptr address,
               size_t bytes) {
  Pager* pager = process.owner_of(address);
  if (pager == nullptr) return real(address, bytes);
  const DriverScope relaxed(process.driver, nullptr);
  return pager->reservations().unmap({address, bytes});
}

CUresult set_access(Process& process, Real<PFN_cuMemSetAccess_v10020> real, CUdeviceptr address,
                    size_t bytes, const CUmemAccessDesc* grants, size_t count) {
  Pager* pager = process.owner_of(address);
  if (pager == nullptr) return real(address, bytes, grants, count);
  const std::vector<Mapping> mappings = pager->reservations().tiling({address, bytes});
  if (mappings.empty() || grants == nullptr || count == 0) return CUDA_ERROR_INVALID_VALUE;
  if (std::ranges::any_of(mappings, [](const Mapping& each) { return each.handle != nullptr; })) {
    SPILLWAY_TRY(process.open(*pager, {grants, count}));
  }
  return pager->reservations().set_access({address, bytes}, {grants, count});
}

CUresult get_access(Process& process, Real<PFN_cuMemGetAccess_v10020> real,
                    unsigned long long* flags, const CUmemLocation* location, CUdeviceptr address) {
  Pager* pager = process.owner_of(address);
  if (pager == nullptr) return real(flags, location, address);
  const std::optional<Mapping> mapping = pager->reservations().find(address);
  if (!mapping || flags == nullptr || location == nullptr) return CUDA_ERROR_INVALID_VALUE;
  if (!mapping->handle) return real(flags, location, address);
  *flags = mapping->access_from(*location);
  return CUDA_SUCCESS;
}

}  // namespace spillway::mapping
