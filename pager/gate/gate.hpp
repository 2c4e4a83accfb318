// Holds work until the pages that it will use have arrived and all that it can reach are mapped,
// then keeps those from moving until the work has ended.
#pragma once

#include "pager/gate/page_waits.hpp"
#include "pager/gate/scanner.hpp"
#include "pager/sharing/device_share.hpp"

namespace spillway {

// One piece of work's way through one gate. It is used again, so that a launch allocates nothing.
struct Ticket {
  bool observed = false;
  Clock::time_point entered;
  Clock::time_point released;
  Reach reach;
  Advice advice;
  InFlightWork submitted;
  std::vector<PageId> shown;  // as device memory, until the driver has made a graph's node
};

class Gate {
 public:
  Gate(DeviceState& state, Scheduler& scheduler, Scanner& scanner, DeviceShare& share)
      : state_(state),
        scheduler_(scheduler),
        scanner_(scanner),
        share_(share),
        waits_(state, scheduler) {}

  // Every enter() needs its leave(), which comes after the driver has the work. If enter() fails,
  // the work must not be submitted. The work's context must be current for enter().
  CUresult enter(const Work& work, Ticket& ticket);
  void leave(const Work& work, Ticket& ticket);

  // The rest need the state's lock.

  PageWaits& waits() { return waits_; }
  // For pages that something outside the gate will reach. They are fetched if they can be, and
  // stay mapped to the same frames until they are let go.
  CUresult hold_in_place(Lock& lock, std::span<const PageId> pages);
  void let_go(std::span<const PageId> pages);

 private:
  CUresult hold(Lock& lock, const Work& work, Ticket& ticket);
  void consult_policy(const Work& work, Ticket& ticket);
  void await_use(Lock& lock, const Work& work, Ticket& ticket);
  CUresult map_reach(Lock& lock, const Work& work, Ticket& ticket);
  CUresult reach_everything(Lock& lock, const Work& work, UnknownReach reason,
                            InFlightWork& submitted);
  CUresult show_as_device_memory(Lock& lock, Ticket& ticket);
  void start(Lock& lock, const Work& work, Ticket& ticket);
  void follow_thrashing(bool thrashing);

  DeviceState& state_;
  Scheduler& scheduler_;
  Scanner& scanner_;
  DeviceShare& share_;
  PageWaits waits_;
  Clock::time_point last_release_;
  bool thrashing_ = false;
  std::atomic<std::uint32_t> logged_reasons_ = 0;  // as in Kernel, for work that is none
};

}  // namespace spillway
