// One device's reserved addresses: most for the program, the rest for private aliases of frames.
#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "kernels/abi.hpp"
#include "pager/driver/range_allocator.hpp"
#include "support/base/handover_lock.hpp"
#include "support/cuda/driver.hpp"

namespace spillway {

inline constexpr Bytes kGranule = Bytes{1} << kernels::kGranuleShift;

struct Span {
  DeviceAddress address = 0;
  Bytes bytes = 0;

  [[nodiscard]] DeviceAddress end() const { return address + bytes; }
  [[nodiscard]] bool contains(DeviceAddress other) const { return other - address < bytes; }
  bool operator==(const Span&) const = default;
};

// In a map by address, the last entry that starts at or before this one. Null if there is none.
template <typename Map>
auto* at_or_before(Map& entries, DeviceAddress address) {
  const auto after = entries.upper_bound(address);
  return after == entries.begin() ? nullptr : &std::prev(after)->second;
}

inline CUmemAccessDesc read_write_for(CUdevice device) {
  return {{CU_MEM_LOCATION_TYPE_DEVICE, device}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
}

// Thread-safe once reserved.
class AddressSpace {
 public:
  AddressSpace(const Driver& driver, CUdevice device);

  CUresult reserve();
  [[nodiscard]] Span program() const { return program_; }

  // With a spare granule on each side, so that a pointer just outside has one owner.
  std::optional<DeviceAddress> take_for_program(Bytes bytes, Bytes alignment = kGranule);
  void return_from_program(Span span);
  std::optional<DeviceAddress> take_for_alias(Bytes bytes);
  void return_alias(Span span);

  // Leaves nothing mapped if it fails. Peers get access to the program's addresses only.
  CUresult map(Span span, CUmemGenericAllocationHandle handle);
  [[nodiscard]] CUresult unmap(Span span) const;
  // For clean-up, which has nobody to report to. On false the addresses must not be reused.
  bool unmap_for_good(Span span) const;  // NOLINT(modernize-use-nodiscard): a last resort

  bool add_peer(CUdevice peer);  // false if it was one already
  void remove_last_peer();
  [[nodiscard]] bool is_open_to(CUdevice device) const;
  // Extends an existing mapping to peers that were added since.
  CUresult grant_access(Span span);

 private:
  const Driver& driver_;
  Span program_;
  mutable HandoverLock mapping_;  // the driver takes these calls one at a time anyway
  mutable std::mutex mutex_;
  RangeAllocator free_program_;
  RangeAllocator free_aliases_;
  std::vector<CUmemAccessDesc> access_;  // the owner first
};

}  // namespace spillway
