// Whether work passes the gate, may go on through it, or goes around it. While everything fits,
// work goes around it and no page moves. Needs the state's lock.
#pragma once

#include "pager/driver/scopes.hpp"
#include "pager/work/in_flight.hpp"

namespace spillway {

struct DeviceState;

class GateMode {
 public:
  explicit GateMode(DeviceState& state) : state_(state) {}

  // Work passes the gate, so pages may move.
  [[nodiscard]] bool is_observing() const { return observing_; }
  // Nothing moves until the work that went around the gate has been accounted for, and has ended.
  void begin_observing();
  void stop_observing();
  [[nodiscard]] bool has_unobserved_work() const { return unobserved_.pinned; }
  // False while some thread is still submitting it, or a stream is being captured.
  [[nodiscard]] bool can_account_for_unobserved_work() const;
  // Tracks that work with one event for each context. False if it cannot yet.
  bool account_for_unobserved_work(Lock& lock);
  // Around a call that came to the gate, and found this device not observing.
  void begin_unobserved_call() { ++unobserved_calls_; }
  void end_unobserved_call() { --unobserved_calls_; }

  // No page will move again.
  [[nodiscard]] bool is_stopped() const { return stopped_; }
  void stop() { stopped_ = true; }

  // Otherwise work waits before the gate, for a share of the GPU or for its turn.
  [[nodiscard]] bool is_admitting() const { return admitting_; }
  void set_admitting(bool admitting);
  void note_admission(Clock::time_point now) { last_admission_ = now; }
  [[nodiscard]] Clock::time_point last_admission() const { return last_admission_; }

  // One of the program's calls waits for pages while the result lives.
  [[nodiscard]] Counted<int> hold_call() { return Counted(held_calls_); }
  [[nodiscard]] int held_calls() const { return held_calls_; }

  void note_unknown_reach() { last_unknown_reach_ = Clock::now(); }
  // Whether pages can move beside the work in flight.
  [[nodiscard]] bool is_overlapping() const;
  // Whether a page that holds nothing can do without a host mapping for now.
  [[nodiscard]] bool may_leave_unmapped() const;

 private:
  CUresult track_earlier_work(CUcontext context);

  DeviceState& state_;
  bool observing_ = false;
  bool stopped_ = false;
  bool admitting_ = true;
  int unobserved_calls_ = 0;
  int held_calls_ = 0;
  Pins unobserved_;  // stands for all work that went around the gate
  Clock::time_point last_admission_;
  Clock::time_point last_unknown_reach_;
};

}  // namespace spillway
