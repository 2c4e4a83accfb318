// Virtual memory management by hand, for tests of the driver itself.
#pragma once

#include "tests/driver/program.hpp"

inline constexpr std::uint64_t kFrameBytes = 2 * kMiB;

enum class Tier : std::uint8_t { device, host };

inline CUmemAllocationProp frame_properties(Tier tier) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type =
      tier == Tier::host ? CU_MEM_LOCATION_TYPE_HOST_NUMA : CU_MEM_LOCATION_TYPE_DEVICE;
  return properties;
}

inline CUmemGenericAllocationHandle new_frame(Tier tier, std::uint64_t bytes = kFrameBytes) {
  const auto properties = frame_properties(tier);
  CUmemGenericAllocationHandle frame = 0;
  MUST(cuMemCreate(&frame, bytes, &properties, 0));
  return frame;
}

inline CUdeviceptr reservation(std::uint64_t bytes) {
  CUdeviceptr address = 0;
  MUST(cuMemAddressReserve(&address, bytes, 0, 0, 0));
  return address;
}

inline CUresult grant_access(CUdeviceptr address, std::uint64_t bytes) {
  const CUmemAccessDesc grant{{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  return cuMemSetAccess(address, bytes, &grant, 1);
}

inline void map_usable(CUdeviceptr address, CUmemGenericAllocationHandle frame) {
  MUST(cuMemMap(address, kFrameBytes, 0, frame, 0));
  MUST(grant_access(address, kFrameBytes));
}
