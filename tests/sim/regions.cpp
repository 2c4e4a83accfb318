#include "tests/sim/regions.hpp"

#include <sys/mman.h>

namespace sim {
namespace {

constexpr std::uint64_t kAddressLimit = std::uint64_t{1} << 46;
constexpr std::uint64_t kOsPage = std::uint64_t{64} << 10;  // the largest that Linux uses

// A guard page follows it, so that an overrun crashes.
struct PrivateMemory {
  PrivateMemory(std::uint64_t bytes, int location)
      : charge(location, round_up(bytes, bytes >= kGranularity / 2 ? kGranularity : 512)),
        span(round_up(bytes, kOsPage) + kOsPage),
        base(reserve_addresses(span, bytes >= kGranularity / 2 ? kGranularity : kOsPage, 0)) {
    mprotect(pointer_to(base), span - kOsPage, PROT_READ | PROT_WRITE);
  }
  ~PrivateMemory() { munmap(pointer_to(base), span); }

  Charge charge;
  std::uint64_t span;
  CUdeviceptr base;
};

CUdeviceptr map_nothing(CUdeviceptr hint, std::uint64_t bytes) {
  void* start =
      mmap(pointer_to(hint), bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(start != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
  return address_of(start);
}

}  // namespace

Region* region_at(CUdeviceptr address) {
  const auto above = regions().upper_bound(address);
  if (above == regions().begin()) return nullptr;
  Region& region = std::prev(above)->second;
  return address < region.end() ? &region : nullptr;
}

bool addressable(CUdeviceptr address, std::uint64_t bytes) {
  const Region* region = region_at(address);
  if (region != nullptr && region->kind != Region::Kind::mapping) {
    return bytes <= region->end() - address;
  }
  for (; region != nullptr && region->access.any(); region = region_at(region->end())) {
    if (bytes <= region->end() - address) return true;
  }
  return false;
}

CUdeviceptr reserve_addresses(std::uint64_t bytes, std::uint64_t alignment, CUdeviceptr hint) {
  require(bytes < kAddressLimit, CUDA_ERROR_OUT_OF_MEMORY);
  const CUdeviceptr start = map_nothing(hint, bytes + alignment);
  const CUdeviceptr aligned = round_up(start, alignment);
  if (aligned != start) munmap(pointer_to(start), aligned - start);
  munmap(pointer_to(aligned + bytes), start + alignment - aligned);
  return aligned;
}

CUdeviceptr allocate_region(std::uint64_t bytes, int location) {
  require(bytes < kAddressLimit, CUDA_ERROR_OUT_OF_MEMORY);
  const auto memory = std::make_shared<PrivateMemory>(bytes, location);
  const auto kind = location == kHost ? Region::Kind::pinned : Region::Kind::allocation;
  regions().emplace(memory->base,
                    Region{kind, memory->base, bytes, location, &current_context(), memory});
  return memory->base;
}

}  // namespace sim
