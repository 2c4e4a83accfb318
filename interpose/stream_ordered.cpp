#include "interpose/stream_ordered.hpp"

#include <algorithm>
#include <cstring>

#include "interpose/unpaged.hpp"

namespace spillway::stream_ordered {
namespace {

// Negative for a bad stream.
CUdevice device_of_stream(const Process& process, CUstream stream) {
  CUcontext context = nullptr;
  return process.driver.stream_get_ctx(stream, &context) == CUDA_SUCCESS
             ? device_of(process.driver, context)
             : -1;
}

CUresult allocate_in(Process& process, CUmemoryPool pool, CUstream stream, CUdeviceptr* address,
                     Bytes bytes, const std::function<CUresult()>& call) {
  if (address == nullptr || bytes == 0) return call();
  const bool for_graph = process.is_capturing(stream);
  if (Pager* pager = for_graph ? nullptr : process.owner_of(pool)) {
    DeviceAddress allocated = 0;
    SPILLWAY_TRY(pager->allocating(
        bytes, [&] { return pager->pools().allocate(pool, stream, bytes, allocated); }));
    *address = allocated;
    if (CallStacks& stacks = process.services.stacks; stacks.is_on()) {
      process.services.log.record("pool_alloc",
                                  {{"address", Hex{allocated}}, {"bytes", bytes}, stacks.here()});
    }
    return CUDA_SUCCESS;
  }
  SPILLWAY_TRY(process.with_room(bytes, call));
  process.foreign.add({*address, bytes});
  if (for_graph) return CUDA_SUCCESS;  // the budget follows what graphs hold when they run
  unsigned type = CU_MEMORYTYPE_DEVICE;
  process.driver.pointer_get_attribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, *address);
  const bool on_device = type == CU_MEMORYTYPE_DEVICE;
  process.add_unpaged(
      *address,
      {"pool", bytes, on_device ? device_of_stream(process, stream) : UnpagedAccount::kNoDevice});
  return CUDA_SUCCESS;
}

}  // namespace

CUresult allocate(Process& process, Real<PFN_cuMemAllocAsync_v11020> real, CUdeviceptr* address,
                  size_t bytes, CUstream stream) {
  CUmemoryPool pool = nullptr;
  if (!process.is_capturing(real.resolve(stream))) {
    process.driver.device_get_mem_pool(&pool, device_of_stream(process, real.resolve(stream)));
  }
  return allocate_in(process, pool, real.resolve(stream), address, bytes,
                     [&] { return real(address, bytes, stream); });
}

CUresult allocate_from(Process& process, Real<PFN_cuMemAllocFromPoolAsync_v11020> real,
                       CUdeviceptr* address, size_t bytes, CUmemoryPool pool, CUstream stream) {
  return allocate_in(process, pool, real.resolve(stream), address, bytes,
                     [&] { return real(address, bytes, pool, stream); });
}

CUresult free(Process& process, Real<PFN_cuMemFreeAsync_v11020> real, CUdeviceptr address,
              CUstream stream) {
  Pager* pager = process.owner_of(address);
  if (pager == nullptr)
    return unpaged::release(process, address, [&] { return real(address, stream); });
  // A graph can free only what a graph allocated.
  if (process.is_capturing(real.resolve(stream))) return CUDA_ERROR_INVALID_VALUE;
  const std::optional<Allocation> allocation = pager->allocator().withdraw(address);
  if (!allocation) return CUDA_ERROR_INVALID_VALUE;
  // Beforehand, since another thread may be given the block the moment it is free.
  if (process.services.stacks.is_on()) {
    process.services.log.record("pool_free",
                                {{"address", Hex{address}}, {"bytes", allocation->span.bytes}});
  }
  const CUresult result = pager->pools().free(*allocation, real.resolve(stream));
  if (result != CUDA_SUCCESS) pager->allocator().restore(*allocation);
  return result;
}

CUresult create_pool(Process& process, Real<PFN_cuMemPoolCreate_v11020> real, CUmemoryPool* pool,
                     const CUmemPoolProps* properties) {
  SPILLWAY_TRY(real(pool, properties));
  // A pool that can be exported has to be the driver's own, and so has one for the decompressor.
  const auto tail = std::as_bytes(std::span(properties, 1))
                        .subspan(offsetof(CUmemPoolProps, maxSize) + sizeof properties->maxSize);
  if (properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE ||
      properties->allocType != CU_MEM_ALLOCATION_TYPE_PINNED ||
      properties->handleTypes != CU_MEM_HANDLE_TYPE_NONE ||
      std::ranges::any_of(tail, [](std::byte usage) { return usage != std::byte{0}; })) {
    return CUDA_SUCCESS;
  }
  Pager* pager = process.pager_for(properties->location.id);
  if (pager != nullptr && pager->is_ready()) pager->pools().add(*pool, properties->maxSize);
  return CUDA_SUCCESS;
}

CUresult destroy_pool(Process& process, Real<PFN_cuMemPoolDestroy_v11020> real, CUmemoryPool pool) {
  Pager* pager = process.owner_of(pool);
  SPILLWAY_TRY(real(pool));
  if (pager != nullptr) pager->pools().destroy(pool);
  return CUDA_SUCCESS;
}

CUresult trim_pool(Process& process, Real<PFN_cuMemPoolTrimTo_v11020> real, CUmemoryPool pool,
                   size_t keep) {
  SPILLWAY_TRY(real(pool, keep));
  if (Pager* pager = process.owner_of(pool)) pager->pools().trim(pool, keep);
  return CUDA_SUCCESS;
}

CUresult get_attribute(Process& process, Real<PFN_cuMemPoolGetAttribute_v11020> real,
                       CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
  SPILLWAY_TRY(real(pool, attribute, value));
  Pager* pager = process.owner_of(pool);
  if (pager == nullptr) return CUDA_SUCCESS;
  const Pools::Usage usage = pager->pools().usage(pool);
  for (const auto& [name, bytes] :
       {std::pair{CU_MEMPOOL_ATTR_USED_MEM_CURRENT, usage.used},
        std::pair{CU_MEMPOOL_ATTR_USED_MEM_HIGH, usage.used_high},
        std::pair{CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, usage.reserved},
        std::pair{CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, usage.reserved_high}}) {
    if (name == attribute) std::memcpy(value, &bytes, sizeof bytes);
  }
  return CUDA_SUCCESS;
}

CUresult set_attribute(Process& process, Real<PFN_cuMemPoolSetAttribute_v11020> real,
                       CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
  SPILLWAY_TRY(real(pool, attribute, value));
  if (Pager* pager = process.owner_of(pool)) pager->pools().set_attribute(pool, attribute, value);
  return CUDA_SUCCESS;
}

CUresult set_access(Process& process, Real<PFN_cuMemPoolSetAccess_v11020> real, CUmemoryPool pool,
                    const CUmemAccessDesc* grants, size_t count) {
  SPILLWAY_TRY(real(pool, grants, count));
  Pager* pager = process.owner_of(pool);
  return pager == nullptr ? CUDA_SUCCESS : process.open(*pager, {grants, count});
}

}  // namespace spillway::stream_ordered
