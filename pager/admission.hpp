// The gate's part in parking: every parked page that a piece of work can reach is brought back
// before it runs. Only for a device with a tier below host memory. Needs the state's lock.
#pragma once

#include "pager/recall.hpp"
#include "pager/scanner.hpp"

namespace spillway {

class Admission {
 public:
  Admission(DeviceState& state, Scanner& scanner, const Work& work, Flight& flight)
      : state_(state), recall_(*state.recall), scanner_(scanner), work_(work), flight_(flight) {}

  // With RAM full, a copy's parked pages go to the device rather than push others out of RAM.
  void add_to_demand(const Use& use, std::vector<PageId>& demand) const;
  // For a flight that has just been pinned.
  CUresult bring_back(Lock& lock, bool opaque);
  // For opaque work. Either finds and brings back what it can reach of the parked pages, and sets
  // `narrowed`, or sees that they can all be brought back.
  CUresult narrow(Lock& lock, const char* reason, bool& narrowed);

 private:
  [[nodiscard]] std::span<Region* const> arguments() const;
  [[nodiscard]] bool can_narrow() const;
  void pin_whole(const Region& region);
  [[nodiscard]] std::vector<PageId> reached() const;
  CUresult bring_reached(Lock& lock, const char* cause, bool patient);
  CUresult follow_pointers(Lock& lock, const char* reason, bool& narrowed);
  bool scan(Lock& lock, std::span<Region* const> regions);

  DeviceState& state_;
  Recall& recall_;
  Scanner& scanner_;
  const Work& work_;
  Flight& flight_;
};

}  // namespace spillway
