// For programs that map memory of the first GPU themselves.
#pragma once

#include <cuda.h>

#include "scripts/cuda/must.hpp"

inline constexpr CUmemLocation kFirstGpu{CU_MEM_LOCATION_TYPE_DEVICE, 0};

inline std::size_t round_up(std::size_t bytes, std::size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

inline CUmemAllocationProp device_memory_properties() {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = kFirstGpu;
  return properties;
}

inline std::size_t mapping_granularity() {
  const CUmemAllocationProp properties = device_memory_properties();
  std::size_t bytes = 0;
  MUST(cuMemGetAllocationGranularity(&bytes, &properties, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED));
  return bytes;
}

// The memory lives until it is unmapped.
inline void map_new_memory(CUdeviceptr address, std::size_t bytes) {
  const CUmemAllocationProp properties = device_memory_properties();
  const CUmemAccessDesc access{kFirstGpu, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemGenericAllocationHandle handle = 0;
  MUST(cuMemCreate(&handle, bytes, &properties, 0));
  MUST(cuMemMap(address, bytes, 0, handle, 0));
  MUST(cuMemRelease(handle));
  MUST(cuMemSetAccess(address, bytes, &access, 1));
}
