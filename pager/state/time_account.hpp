// Works out what paging costs the program in seconds, and logs it. See docs/report.md.
//
// Launches are not timed for this. Each look at the work in flight is a sample: the time since the
// look before goes to whatever is still running. Needs the state's lock.
#pragma once

#include <atomic>
#include <map>
#include <unordered_map>

#include "pager/state/link_floor.hpp"
#include "pager/work/reach.hpp"

namespace spillway {

struct DeviceState;

// A call can take this long without paging too.
inline constexpr auto kShortestStall = std::chrono::microseconds(50);

class TimeAccount {
 public:
  explicit TimeAccount(DeviceState& state) : state_(state) {}

  // Launches with the same key are taken to do the same amount of work.
  static std::uint64_t key_of(const Work& work, const Use& use);

  // For work that is let through the gate. `on_host` is of the pages of its use.
  void starts(const Work& work, const Reach& reach, Bytes on_host, InFlightWork& launch);
  void ended(const InFlightWork& batch);
  // After the finished work has been retired.
  void sample();

  struct Stall {
    double seconds;
    double idle_seconds;   // of those, with no work in flight
    double frame_seconds;  // of those, while a host frame was being made
  };
  // One of the program's calls was held at the gate.
  Stall stalled(Clock::time_point from, Clock::time_point to);
  // One of the program's calls has just returned. Moves hold locks, ours and the driver's, so a
  // slow call beside them has waited for them. It may also have waited for its `own_seconds` of
  // work.
  void called_beside_moves(Clock::time_point began, double own_seconds = 0);
  // Around an allocation. Its time is lost if it `was_paging`.
  Clock::time_point begin_allocation();
  void end_allocation(Clock::time_point began, bool was_paging);
  // The program has waited for the GPU. This needs no lock.
  void note_synchronisation() { has_synchronised_.store(true, std::memory_order_relaxed); }

  void keep_house();
  // Logs what has accrued since the last time.
  void flush();

 private:
  struct InPlaceCost {
    std::uint64_t launches = 0;
    double seconds = 0;
    double lost_seconds = 0;     // a single launch's may be negative, since its time is a sample
    double guessed_seconds = 0;  // more, of launches that were never timed with resident pages
  };
  struct Period {
    double busy_seconds = 0;
    double late_seconds = 0;
    double allocating_seconds = 0;
  };

  void charge_in_place(const InFlightWork& batch);
  void follow_synchronisation();
  void charge_idle(double seconds);
  // Returns the part in which the GPU had no work, and that no other call has been charged for.
  double delay_program(Clock::time_point from, Clock::time_point to);

  DeviceState& state_;
  LinkFloor floor_;
  std::unordered_map<std::uint64_t, double> resident_seconds_;  // by key_of()

  Clock::time_point sampled_at_;
  double ended_seconds_ = 0;  // expected, of the work that has ended since then
  Clock::time_point charged_until_;
  double frame_seconds_ = 0;  // of the current stall
  int allocations_ = 0;
  // How far holds have put the program behind, since it last waited for the GPU.
  double lag_seconds_ = 0;
  std::atomic<bool> has_synchronised_ = false;
  bool is_submitting_ = false;  // it has submitted work since then
  Bytes pinned_ = 0;            // at the last sample

  Period period_;
  std::map<std::uint64_t, InPlaceCost> in_place_;  // in this period, by kernel
  Clock::time_point next_flush_;
};

}  // namespace spillway
