// What the parts of one device's pager share.
//
// Locks, outermost first. A thread may take only those below the ones that it holds.
//   Process::mutex_         the set of pagers; the ends of contexts
//   Allocator::mutex_       the list of allocations and the packing of small ones
//   Scanner::mutex_         the scan buffers
//   Captures                keeps a capture from beginning
//   DeviceState::mutex      the rest of this struct; never held while waiting for the GPU
//   Frames, AddressSpace, Mover's stream locks, ForeignMemory, KernelArguments, the event log
#pragma once

#include <condition_variable>
#include <memory>
#include <set>
#include <span>

#include "pager/card.hpp"
#include "pager/flights.hpp"
#include "pager/gpu_tools.hpp"
#include "pager/link_meter.hpp"
#include "pager/patience.hpp"
#include "pager/scopes.hpp"
#include "pager/statistics.hpp"

namespace spillway {

struct DeviceState {
  DeviceState(Services& shared, CUdevice device);

  // Need no lock.
  Services& services;
  const Driver& driver;
  const Card card;
  AddressSpace space;
  Frames frames;

  std::mutex mutex;
  std::condition_variable changed;  // a move ended, or work in flight did
  PageTable table;
  Residency& residency = table.residency;
  Flights flights;
  std::unique_ptr<Policy> policy;
  std::shared_ptr<const GpuTools> tools;  // null while no context is at hand
  std::set<CUcontext> contexts;           // whose work can reach this device's pages
  Patience patience;
  LinkMeter inbound;
  LinkMeter outbound;
  Statistics statistics;

  bool observing = false;  // work passes the gate, so pages may move
  bool stopped = false;    // no page will move again
  int unobserved_calls = 0;
  int held_launches = 0;
  int moves = 0;
  int abandoned_moves = 0;
  Bytes extra_headroom = 0;
  Clock::time_point last_opaque;

  // Follows the card's free memory. Needs a current context on the device.
  void refresh_budget();

  // Whether a page that is expected back before its next use can do without a host mapping.
  [[nodiscard]] bool may_leave_unmapped() const;

  // Maps a page that is not moving to the frame that it is on.
  CUresult map_in_place(Lock& lock, PageId id);
  // Both wait for moves. The caller keeps the pages from starting another.
  CUresult make_usable(Lock& lock, std::span<const PageId> pages);
  CUresult make_all_usable(Lock& lock, bool escaped_only);

  // Takes the host copy of some resident page that `wanted` accepts. Empty if there is none.
  Frame take_host_copy(const std::function<bool(const PageState&)>& wanted);
  // Under RAM pressure, drops host copies until it succeeds. The lock must not be held.
  CUresult take_host_frame(Bytes bytes, Frame& frame);

  // Gives back the frames and addresses of freed regions that nothing reaches any more.
  void destroy_condemned(Lock& lock);
};

}  // namespace spillway
