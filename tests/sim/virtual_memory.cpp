// cuMemCreate and cuMemMap. A frame is a range of one memory file, really mapped and unmapped.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/sim/entry.hpp"
#include "tests/sim/regions.hpp"

namespace sim {
namespace {

struct FrameFile {
  int descriptor = memfd_create("simulated-frames", MFD_CLOEXEC);
  off_t size = 0;
};

struct Frame {
  Frame(int where, std::uint64_t size) : charge(where, size), location(where), bytes(size) {
    auto& file = the<FrameFile>();
    offset = file.size;
    require(ftruncate(file.descriptor, offset + static_cast<off_t>(bytes)) == 0,
            CUDA_ERROR_OUT_OF_MEMORY);
    file.size += static_cast<off_t>(bytes);
    the<Gauges>().handles.add(1);
  }
  ~Frame() {
    fallocate(the<FrameFile>().descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset,
              static_cast<off_t>(bytes));
    --the<Gauges>().handles.now;
  }

  Charge charge;
  int location;
  std::uint64_t bytes;
  off_t offset;
};
using Frames = HandleTable<CUmemGenericAllocationHandle, Frame, CUDA_ERROR_INVALID_VALUE>;

struct Reservations {
  std::map<CUdeviceptr, std::uint64_t> bytes_by_base;
};

bool within_reservation(CUdeviceptr address, std::uint64_t bytes) {
  const auto& all = the<Reservations>().bytes_by_base;
  const auto above = all.upper_bound(address);
  if (above == all.begin()) return false;
  const auto& [base, size] = *std::prev(above);
  return bytes <= size && address - base <= size - bytes;
}

bool holds_mapping(CUdeviceptr address, std::uint64_t bytes) {
  const auto next = regions().lower_bound(address);
  return region_at(address) != nullptr ||
         (next != regions().end() && next->first < address + bytes);
}

// The mappings that tile the range exactly.
std::vector<Region*> whole_mappings(CUdeviceptr address, std::uint64_t bytes) {
  require(bytes > 0);
  std::vector<Region*> mappings;
  for (CUdeviceptr next = address; next != address + bytes; next = mappings.back()->end()) {
    Region* region = region_at(next);
    require(region != nullptr && region->kind == Region::Kind::mapping && region->base == next &&
            region->end() <= address + bytes);
    mappings.push_back(region);
  }
  return mappings;
}

int location_of(const CUmemAllocationProp* properties) {
  require(!options().no_vmm, CUDA_ERROR_NOT_SUPPORTED);
  require(properties != nullptr && properties->type == CU_MEM_ALLOCATION_TYPE_PINNED);
  const CUmemLocation& location = properties->location;
  if (location.type == CU_MEM_LOCATION_TYPE_DEVICE) return valid_device(location.id);
  require(location.type == CU_MEM_LOCATION_TYPE_HOST ||
          (location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA && location.id == 0));
  require(!options().no_host_frames, CUDA_ERROR_NOT_SUPPORTED);
  return kHost;
}

void granularity(std::size_t* bytes, const CUmemAllocationProp* properties) {
  location_of(properties);
  output(bytes) = kGranularity;
}

void reserve(CUdeviceptr* address, std::size_t bytes, std::size_t alignment, CUdeviceptr hint) {
  require(!options().no_vmm, CUDA_ERROR_NOT_SUPPORTED);
  require(address != nullptr && bytes > 0 && bytes % kGranularity == 0 &&
          (alignment & (alignment - 1)) == 0);
  *address = reserve_addresses(bytes, std::max(alignment, kGranularity), hint);
  the<Reservations>().bytes_by_base[*address] = bytes;
}

void unreserve(CUdeviceptr address, std::size_t bytes) {
  auto& all = the<Reservations>().bytes_by_base;
  require(all.contains(address) && all.at(address) == bytes && !holds_mapping(address, bytes));
  all.erase(address);
  munmap(pointer_to(address), bytes);
}

void create_frame(CUmemGenericAllocationHandle* handle, std::size_t bytes,
                  const CUmemAllocationProp* properties) {
  const int location = location_of(properties);
  require(handle != nullptr && bytes > 0 && bytes % kGranularity == 0);
  *handle = the<Frames>().add(std::make_shared<Frame>(location, bytes));
}

void release_frame(CUmemGenericAllocationHandle handle) { the<Frames>().remove(handle); }

void map_frame(CUdeviceptr address, std::size_t bytes, std::size_t offset,
               CUmemGenericAllocationHandle handle) {
  const auto frame = the<Frames>().at(handle);
  require(offset == 0 && bytes == frame->bytes, CUDA_ERROR_NOT_SUPPORTED);
  require(address % kGranularity == 0 && within_reservation(address, bytes) &&
          !holds_mapping(address, bytes));
  require(mmap(pointer_to(address), bytes, PROT_NONE, MAP_SHARED | MAP_FIXED,
               the<FrameFile>().descriptor, frame->offset) != MAP_FAILED,
          CUDA_ERROR_OUT_OF_MEMORY);
  regions().emplace(address,
                    Region{Region::Kind::mapping, address, bytes, frame->location, nullptr, frame});
  the<Gauges>().mappings.add(1);
}

void unmap_frames(CUdeviceptr address, std::size_t bytes) {
  const auto mappings = whole_mappings(address, bytes);
  require(mmap(pointer_to(address), bytes, PROT_NONE,
               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) != MAP_FAILED,
          CUDA_ERROR_OUT_OF_MEMORY);
  for (const Region* mapping : mappings) regions().erase(CUdeviceptr{mapping->base});
  the<Gauges>().mappings.now -= mappings.size();
}

void set_access(CUdeviceptr address, std::size_t bytes, const CUmemAccessDesc* grants,
                std::size_t count) {
  require(grants != nullptr && count > 0);
  for (Region* mapping : whole_mappings(address, bytes)) {
    for (std::size_t i = 0; i < count; ++i) {
      if (grants[i].location.type != CU_MEM_LOCATION_TYPE_DEVICE) continue;
      mapping->access[valid_device(grants[i].location.id)] =
          grants[i].flags != CU_MEM_ACCESS_FLAGS_PROT_NONE;
    }
    mprotect(pointer_to(mapping->base), mapping->bytes,
             mapping->access.any() ? PROT_READ | PROT_WRITE : PROT_NONE);
  }
}

}  // namespace

bool is_reserved(CUdeviceptr address) { return within_reservation(address, 1); }

SIM_ENTRY("cuMemGetAllocationGranularity", "", 10020, init, granularity)
SIM_ENTRY("cuMemAddressReserve", "", 10020, init, reserve)
SIM_ENTRY("cuMemAddressFree", "", 10020, init, unreserve)
SIM_ENTRY("cuMemCreate", "", 10020, init, create_frame)
SIM_ENTRY("cuMemRelease", "", 10020, init, release_frame)
SIM_ENTRY("cuMemMap", "", 10020, init, map_frame)
SIM_ENTRY("cuMemUnmap", "", 10020, init, unmap_frames)
SIM_ENTRY("cuMemSetAccess", "", 10020, init, set_access)

}  // namespace sim
