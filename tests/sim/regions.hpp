// Every address range that the GPU knows: allocations, pinned memory and mapped frames.
#pragma once

#include <bitset>

#include "tests/sim/card.hpp"
#include "tests/sim/context.hpp"
#include "tests/sim/options.hpp"

namespace sim {

inline constexpr std::uint64_t kGranularity = std::uint64_t{2} << 20;

inline std::uint64_t round_up(std::uint64_t bytes, std::uint64_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

inline void* pointer_to(CUdeviceptr address) { return reinterpret_cast<void*>(address); }
inline CUdeviceptr address_of(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

struct Region {
  enum class Kind : std::uint8_t { allocation, pinned, mapping };

  Kind kind;
  CUdeviceptr base;
  std::uint64_t bytes;
  int location;                         // a device, or kHost
  Context* context;                     // null for a mapping, which outlives every context
  std::shared_ptr<void> backing;        // gives the memory back when the region goes
  std::bitset<kMaxDevices> access = 0;  // of a mapping
  std::uint64_t id = next_id();
  bool sync_memops = false;

  [[nodiscard]] CUdeviceptr end() const { return base + bytes; }
};

using Regions = std::map<CUdeviceptr, Region>;
inline Regions& regions() { return the<Regions>(); }

Region* region_at(CUdeviceptr address);

// Whether a copy or a memset may touch the range: one allocation, or adjoining accessible mappings.
bool addressable(CUdeviceptr address, std::uint64_t bytes);

// Inaccessible, aligned address space, at `hint` if that is free.
CUdeviceptr reserve_addresses(std::uint64_t bytes, std::uint64_t alignment, CUdeviceptr hint);

// Memory as cuMemAlloc or cuMemHostAlloc makes it, owned by the current context.
CUdeviceptr allocate_region(std::uint64_t bytes, int location);

bool is_reserved(CUdeviceptr address);

}  // namespace sim
