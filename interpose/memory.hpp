// Hooks that allocate, free and hand out memory.
#pragma once

#include "interpose/real.hpp"
#include "pager/process.hpp"

namespace spillway::memory {

CUresult allocate(Process& process, Real<PFN_cuMemAlloc_v3020> real, CUdeviceptr* address,
                  size_t bytes);
CUresult allocate_pitched(Process& process, Real<PFN_cuMemAllocPitch_v3020> real,
                          CUdeviceptr* address, size_t* pitch, size_t width, size_t height,
                          unsigned element_bytes);
CUresult free(Process& process, Real<PFN_cuMemFree_v3020> real, CUdeviceptr address);
CUresult free_async(Process& process, Real<PFN_cuMemFreeAsync_v11020> real, CUdeviceptr address,
                    CUstream stream);

CUresult set_pointer_attribute(Process& process, Real<PFN_cuPointerSetAttribute_v6000> real,
                               const void* value, CUpointer_attribute attribute,
                               CUdeviceptr address);
CUresult export_range(Process& process, Real<PFN_cuMemGetHandleForAddressRange_v11070> real,
                      void* handle, CUdeviceptr address, size_t bytes, CUmemRangeHandleType type,
                      unsigned long long flags);
CUresult retain_handle(Process& process, Real<PFN_cuMemRetainAllocationHandle_v11000> real,
                       CUmemGenericAllocationHandle* handle, void* address);

CUresult create_handle(Process& process, Real<PFN_cuMemCreate_v10020> real,
                       CUmemGenericAllocationHandle* handle, size_t bytes,
                       const CUmemAllocationProp* properties, unsigned long long flags);
CUresult register_host(Process& process, Real<PFN_cuMemHostRegister_v6050> real, void* address,
                       size_t bytes, unsigned flags);

}  // namespace spillway::memory
