// A page, and its mappings at the program's addresses.
#pragma once

#include <chrono>
#include <memory>
#include <vector>

#include "pager/memory/backoff.hpp"
#include "pager/memory/frames.hpp"

namespace spillway {

using Clock = std::chrono::steady_clock;

inline double seconds_of(auto duration) { return std::chrono::duration<double>(duration).count(); }

class StoredPage;

// While PageState::moving is set, the thread that set it owns everything here.
struct Page {
  Bytes bytes = 0;
  // One, but for a page of a handle, which the program may map any number of times.
  std::vector<DeviceAddress> addresses;
  Frame device;
  Frame host;                        // its home, or a copy while it is resident
  bool mapped = false;               // at every address, to the frame of its tier
  std::size_t mapped_addresses = 0;  // the leading ones
  Clock::time_point unmapped_since;
  std::vector<Span> scratch;  // the pieces in which it is mapped to scratch frames instead
  // Under the state's lock; see TensorTracker.
  std::uint64_t dying_after = 0;
  Clock::time_point died_at;
  // Of its contents when it last crossed the link. Empty if unknown.
  std::vector<kernels::Fingerprint> fingerprints;
  int rewrites = 0;            // evictions in a row that found it mostly changed
  bool written_ahead = false;  // since its last fetch
  bool prefetched = false;     // at its last fetch; under the state's lock
  int holds = 0;               // from outside the gate; under the state's lock

  std::shared_ptr<StoredPage> stored_page;
  bool incompressible = false;  // when that was last tried
  Backoff sampling;
  int restores = 0;  // times that it had to be restored to the host

  [[nodiscard]] DeviceAddress address() const { return addresses.empty() ? 0 : addresses[0]; }
  [[nodiscard]] bool is_mapped_at(DeviceAddress address) const;

  // Maps the addresses that are not mapped yet, or none of them.
  CUresult map(AddressSpace& space, const Frame& frame);
  // If this fails, some addresses may still lead to the frame. map() restores the rest.
  CUresult unmap(const AddressSpace& space);
  // On false the addresses must not be reused.
  bool unmap_for_good(const AddressSpace& space);
  void drop_address(const AddressSpace& space, DeviceAddress address);
};

}  // namespace spillway
