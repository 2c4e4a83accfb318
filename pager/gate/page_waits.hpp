// The ways in which a call of the program's waits for pages to move. Each waits only for as long
// as that can help. All need the state's lock, and let go of it.
#pragma once

#include "pager/moves/scheduler.hpp"

namespace spillway {

class PageWaits {
 public:
  PageWaits(DeviceState& state, Scheduler& scheduler) : state_(state), scheduler_(scheduler) {}

  // Until they are on the device. If that takes a gap, it also waits for the moves that share it.
  void await_pages(Lock& lock, std::span<const PageId> pages);
  // Until the known work on the stream is about to end, so that pages can move beside it.
  void await_end_of_window(Lock& lock, const StreamKey& stream);
  // Until a sample shows whether an address lies behind the work's pointers. True if none does.
  bool await_clean_sample(Lock& lock, const Work& work, const Pins& pins);
  // Until the pages are back that left for other processes: these, or all.
  void await_pages_owed(Lock& lock, std::span<const PageId> pages, bool all);
  // Until the pages fit the budget.
  void await_room(Lock& lock);
  // The same, if an unbroken stream of work would otherwise keep them from leaving for ever.
  void drain_for_budget(Lock& lock);
  // Until no work in flight can reach those of the pages that are on the host.
  void await_idle_on_host(Lock& lock, std::span<const PageId> pages);
  // True at a moment when the pages are at rest and no work in flight can reach them.
  bool await_idle(Lock& lock, std::span<const PageId> pages);

 private:
  void await_moves(Lock& lock, std::span<const PageId> pages, const std::function<bool()>& done);
  void pause(Lock& lock, Clock::duration stuck);

  DeviceState& state_;
  Scheduler& scheduler_;
  Clock::time_point next_drain_;
};

}  // namespace spillway
