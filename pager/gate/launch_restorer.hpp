// Brings back every stored page that a piece of work can reach, before it runs. Needs the state's
// lock.
#pragma once

#include "pager/gate/page_restorer.hpp"
#include "pager/gate/scanner.hpp"

#include <list>

namespace spillway {

class LaunchRestorer {
 public:
  LaunchRestorer(DeviceState& state, PageRestorer& restorer, Scanner& scanner, const Work& work,
                 InFlightWork& submitted)
      : state_(state), restorer_(restorer), scanner_(scanner), work_(work), submitted_(submitted) {}

  // With RAM full, a copy's stored pages go to the device rather than push others out of RAM.
  static void add_to_demand(const DeviceState& state, const Work& work, const Use& use,
                            std::vector<PageId>& demand);
  // For work that has just been pinned.
  CUresult bring_back(Lock& lock, bool unknown_reach);
  // For work of unknown reach. Either finds and brings back what it can reach of the stored pages,
  // and sets `narrowed`, or sees that they can all be brought back.
  CUresult narrow(Lock& lock, UnknownReach why, bool& narrowed);

 private:
  [[nodiscard]] std::span<Region* const> arguments() const;
  [[nodiscard]] bool can_narrow() const;
  [[nodiscard]] bool is_better_not_narrowed() const;
  [[nodiscard]] bool goes_by_tensors(const Region& region) const;
  void add_tensors(const Region& arena, std::list<Region>& parts) const;
  void pin_whole(const Region& region);
  [[nodiscard]] std::vector<PageId> reached() const;
  CUresult bring_reached(Lock& lock, const char* cause, bool may_wait);
  // If there is no room at once, lets go of the pins until this launch is first in the queue.
  CUresult bring_or_queue(Lock& lock, const char* cause, bool may_have_scanned);
  CUresult follow_pointers(Lock& lock, const char* reason, bool& narrowed);
  CUresult bring_whole(Lock& lock, std::span<Region* const> regions, const char* reason);
  CUresult scan(Lock& lock, const std::vector<Region*>& regions, const char* reason, bool& scanned);

  DeviceState& state_;
  PageRestorer& restorer_;
  Scanner& scanner_;
  const Work& work_;
  InFlightWork& submitted_;
};

}  // namespace spillway
