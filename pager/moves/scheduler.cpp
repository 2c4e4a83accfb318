#include "pager/moves/scheduler.hpp"

#include <sys/prctl.h>

#include <algorithm>
#include <cstdlib>
#include <thread>
#include <utility>

#include "support/base/message.hpp"
#include "support/base/thread.hpp"

namespace spillway {
namespace {

using namespace std::chrono_literals;

constexpr auto kPoll = 150us;
// While only short launches are in flight, unless a page has just moved.
constexpr auto kSlowPoll = 2ms;
constexpr auto kFastPollsAfterMove = 20ms;
constexpr auto kSlowestPoll = 5ms;
constexpr auto kHousekeeping = 50ms;

constexpr auto kPauseAfterFailure = 20ms;

// Planning walks the pages under the lock that every launch takes. Unless a launch waits for it, it
// pauses so many times as long: after a move or long work has ended, and after anything else.
constexpr int kPausesPerPlan = 4;
constexpr int kPausesPerIdlePlan = 32;
// Longer than a step of most loops.
constexpr auto kMemoryOfMoves = 2s;
constexpr auto kLongestUnmapped = 3s;
constexpr auto kFittingBeforeBypass = 2s;
constexpr auto kFittingInTurn = 200ms;
constexpr auto kIdleBeforeTrimming = 10s;
// The gate costs these launches about as much as it costs to come back to it, which drains the GPU.
constexpr int kQuietLaunchesBeforeBypass = 1024;

// It lasts as long as the process.
void start_pager_thread(const char* name, DeviceState& state, const std::function<void()>& body) {
  start_thread(name, [&state, body] {
    prctl(PR_SET_TIMERSLACK, 1000);  // the default would double each of its short sleeps
    try {
      body();
    } catch (const std::exception&) {
      print_line("a pager thread ran out of memory; pages stay where they are");
      const std::lock_guard lock(state.mutex);
      state.mode.stop();
    }
  }).detach();
}

}  // namespace

void Scheduler::note_pressure() {
  // Where nothing moves, only the report has a use for the gate: it says what the spill costs.
  const bool is_reported = state_.services.log.is_on() && state_.residency.host_bytes != 0;
  if (state_.policy->moves_pages() || is_reported) begin_observing();
}

void Scheduler::begin_observing() {
  last_pressure_ = Clock::now();
  if (state_.mode.is_observing() || state_.mode.is_stopped()) return;
  if (!threads_started_) {
    threads_started_ = true;
    if (state_.driver.ctx_record_event == nullptr && !state_.services.settings.quiet) {
      print_line(
          "the driver lacks cuCtxRecordEvent, which CUDA 12.5 has; a stream capture that begins "
          "now waits for the work in flight");
    }
    try {
      start_pager_thread("spillway", state_, [this] { supervise(); });
      start_pager_thread("spillway-frames", state_, [this] { make_frames(); });
      for (int mover_index = 0; mover_index < kMovers; ++mover_index) {
        start_pager_thread("spillway-move", state_,
                           [this, mover_index] { run_moves(mover_index); });
      }
    } catch (const std::exception&) {
      print_line("cannot start the pager's threads; pages stay where they are");
      stop();
      return;
    }
  }
  state_.mode.begin_observing();
  wake_supervisor_.notify_one();
}

void Scheduler::add(const Demand& demand) {
  demands_.push_back(&demand);
  if (is_serving(demand)) mark_served_demand(true);
}

void Scheduler::remove(const Demand& demand) {
  mark_served_demand(false);
  demands_.remove(&demand);
  if (!demands_.empty()) {
    mark_served_demand(true);
    state_.changed.notify_all();
  }
}

void Scheduler::mark_served_demand(bool demanded) {
  for (const PageId id : demands_.front()->pages) state_.residency.pages[id].demanded = demanded;
  needs_plan_ = true;
}

bool Scheduler::can_move() const {
  return follows_work() && move_holds_ == 0 && state_.tools && Clock::now() >= retry_at_;
}

bool Scheduler::can_plan() const { return can_move() && state_.policy->moves_pages(); }

void Scheduler::advance() {
  retire();
  if (!(is_blocked() || needs_plan_ || may_need_plan_) || !can_plan()) return;
  const bool is_awaited = is_blocked() || (needs_plan_ && state_.mode.held_calls() != 0);
  const int pauses = needs_plan_ ? kPausesPerPlan : kPausesPerIdlePlan;
  if (is_awaited || Clock::now() >= planned_at_ + pauses * planning_time_) {
    plan();
  } else if (needs_plan_) {
    hasten_supervisor();
  }
}

void Scheduler::hasten_supervisor() {
  if (std::exchange(supervisor_pace_, Pace::fast) != Pace::fast) wake_supervisor_.notify_one();
}

void Scheduler::replan() {
  needs_plan_ = true;
  advance();
}

void Scheduler::note_launch(bool is_urgent) {
  (is_urgent ? needs_plan_ : may_need_plan_) = true;
  has_launched_ = true;
  quiet_launches_ = std::min(quiet_launches_ + 1, kQuietLaunchesBeforeBypass);
  // Waking a thread costs more than a launch.
  if (is_urgent || supervisor_pace_ == Pace::idle) hasten_supervisor();
}

bool Scheduler::gives_up(Clock::duration stuck, const char* reason) {
  const Clock::time_point now = Clock::now();
  StallTimeout& timeout = state_.stall_timeout;
  bool any_goes_on = !state_.in_flight.any_tracked();
  bool all_pages_are_held = false;
  state_.in_flight.for_each_oldest([&](InFlightWork& oldest, bool holds_all_pages) {
    oldest.was_awaited = true;
    const bool is_blocked = timeout.is_blocked(oldest, now);
    any_goes_on = any_goes_on || !is_blocked;
    all_pages_are_held = all_pages_are_held || (is_blocked && holds_all_pages);
  });
  const bool ran_out = stuck > timeout.current();
  if (!ran_out && any_goes_on && !all_pages_are_held) return false;

  bool is_news = ran_out;
  state_.in_flight.for_each_oldest([&](InFlightWork& oldest, bool /*holds_all_pages*/) {
    if (oldest.outlasted != Clock::duration() || !(ran_out || timeout.is_blocked(oldest, now)))
      return;
    oldest.outlasted = now - oldest.oldest_since;
    is_news = true;
  });
  if (ran_out) timeout.ran_out(now);
  if (is_news) {
    ++state_.statistics.timeouts;
    state_.services.log.record("timeout", {{"reason", reason}});
  }
  return true;
}

bool Scheduler::has_been_moving() const { return Clock::now() - last_move_ < kMemoryOfMoves; }

void Scheduler::pause(Lock& lock) {
  ++pauses_;
  state_.changed.wait(lock, [&] { return is_quiet(); });
}

void Scheduler::visit(Lock& lock, const std::function<void()>& action) {
  if (pauses_ != 0 || !state_.tools) return;
  const Counted visiting(visitors_);
  {
    const DriverScope scope(state_.driver, state_.tools->context);
    const Unlocked unlocked(lock);
    action();
  }
  if (pauses_ != 0 || state_.mode.is_stopped()) state_.changed.notify_all();
}

bool Scheduler::measure_card(Lock& lock) {
  bool failed = false;
  std::optional<Budget::Occupancy> occupancy;
  visit(lock, [&] {
    occupancy = state_.budget.measure_card();
    failed = !occupancy;
  });
  state_.budget.follow(occupancy);
  needs_plan_ = true;
  return !failed;
}

void Scheduler::stop() {
  state_.mode.stop();
  wake_supervisor_.notify_one();
  state_.changed.notify_all();
}

void Scheduler::retire() {
  if (pauses_ != 0 || gpu_failed_) return;
  const CUresult error = state_.in_flight.retire([&](const InFlightWork& batch) {
    last_progress_ = Clock::now();
    (batch.is_urgent ? needs_plan_ : may_need_plan_) = true;
    state_.stall_timeout.ended(batch, last_progress_);
    state_.observer.ended(batch);
    state_.time.ended(batch);
    if (batch.ends_generation != 0 && batch.ends_generation == batch.regions.back()->generation) {
      state_.table.set_dead(*batch.regions.back(), true);
    }
  });
  state_.time.sample();
  state_.tensors.note_retired_work();
  if (error != CUDA_SUCCESS) report_gpu_error(error);
}

void Scheduler::await_briefly(Lock& lock, const std::function<bool()>& done,
                              Clock::duration longest) {
  const Clock::time_point deadline = Clock::now() + longest;
  while (true) {
    retire();
    state_.mapper.destroy_deferred(lock);
    if (done() || Clock::now() > deadline) return;
    state_.changed.wait_for(lock, 1ms);
  }
}

void Scheduler::report_gpu_error(CUresult error) {
  if (std::exchange(gpu_failed_, true)) return;
  stop();
  if (error == CUDA_ERROR_DEINITIALIZED) return;
  state_.services.log.record("gpu_error", {{"reason", state_.driver.error_name(error)}});
  if (error != CUDA_ERROR_ILLEGAL_ADDRESS) return;
  const Overlap overlap = state_.services.settings.overlap;
  const char* advice = nullptr;
  if (state_.lower_tier->is_on() && overlap != Overlap::off) {
    advice =
        "it hides pointers to pages that were compressed or on the disk: set SPILLWAY_OVERLAP=off";
  } else if (overlap == Overlap::allocations) {
    advice = "a kernel does not keep to its arguments: set SPILLWAY_OVERLAP=auto";
  }
  if (advice == nullptr) return;
  print_line(std::string("the GPU touched an illegal address while pages were being moved; if the "
                         "program works without Spillway, ") +
             advice);
}

// A window can open before the program has got to the launch that ends it.
std::optional<double> Scheduler::seconds_left_in_window() const {
  const std::optional<double> unsubmitted = held_windows_ != 0 ? 0 : state_.windows.expected_rest();
  if (!window_stream_ || !unsubmitted) return std::nullopt;
  return state_.in_flight.known_seconds_left(*window_stream_, Clock::now()) + *unsubmitted;
}

PlanRequest Scheduler::request() const {
  const Residency& residency = state_.residency;
  PlanRequest request{.fetch_slots = kFetchers - fetches_, .evict_slots = kEvictors - evictions_};
  if (!demands_.empty()) {
    request.demand = demands_.front()->pages;
    request.waits_for_better_victim = demands_.front()->waits_for_better_victim;
  }
  request.may_write_ahead = !writing_ahead_ && !state_.lower_tier->is_on();
  request.moves_in_gaps = state_.windows.needs_gaps();
  if (const std::optional<double> seconds = seconds_left_in_window()) {
    const Bytes capacity = Windows::capacity(*seconds, residency);
    request.fetch_bytes = minus_or_zero(capacity, residency.arriving_bytes);
    request.evict_bytes = minus_or_zero(capacity, evicting_bytes_);
  }
  return request;
}

void Scheduler::plan() {
  needs_plan_ = may_need_plan_ = false;
  const Clock::time_point start = Clock::now();
  frame_maker_.describe_frames();
  const Plan planned = plan_moves(*state_.policy, state_.residency, request());
  planned_at_ = Clock::now();
  // The thread may have lost its core, so the estimate rises by steps.
  planning_time_ = std::min<Clock::duration>(planned_at_ - start, 2 * planning_time_ + 1us);
  if (!frame_maker_.was_refused()) frame_maker_.order(planned.frames);
  for (const Move& move : planned.moves) {
    // Taken now, so that the next plan does not count on the same frame.
    Page& page = state_.table[move.page];
    if (move.frame_from) page.host = state_.host_copies.hand_over(*move.frame_from);
    if (!page.host && !page.stored_page && move.to == Tier::host &&
        !state_.residency.pages[move.page].can_drop()) {
      state_.frames.take_spare(Tier::host, page.bytes, page.host);
    }
    ++(move.to == Tier::device ? fetches_ : evictions_);

    if (move.to == Tier::host) evicting_bytes_ += page.bytes;
    last_move_ = planned_at_;
    quiet_launches_ = 0;
    if (move.reason == Reason::write_ahead) {
      writing_ahead_ = true;
    } else {
      state_.table.set_usable(move.page, false);
    }
    queued_moves_.push_back(move);
    wake_mover_.notify_one();
  }
}

void Scheduler::run_moves(int mover_index) {
  Lock lock(state_.mutex);
  while (true) {
    wake_mover_.wait(lock, [&] { return !queued_moves_.empty(); });
    const Move move = queued_moves_.front();
    queued_moves_.pop_front();
    const DriverScope scope(state_.driver, state_.tools->context);
    const Bytes evicted = move.to == Tier::host ? state_.residency.pages[move.page].bytes : 0;
    const bool arrived = mover_.run(lock, move, mover_index);
    last_progress_ = Clock::now();
    if (!arrived) retry_at_ = last_progress_ + kPauseAfterFailure;
    --(move.to == Tier::device ? fetches_ : evictions_);
    if (move.reason == Reason::write_ahead) writing_ahead_ = false;

    needs_plan_ = true;
    advance();
    state_.changed.notify_all();

    // The device frame is on its way to another page by now. If this fails, the gate tries again.
    const PageState& page = state_.residency.pages[move.page];
    const bool is_out_of_reach =
        !page.address_stored && (move.returns ? state_.mode.is_overlapping()
                                              : page.blank && state_.mode.may_leave_unmapped());
    const bool can_wait =
        arrived && (is_out_of_reach || (!state_.mode.is_admitting() && !state_.mode.is_stopped()));
    if (!can_wait && !page.moving && state_.table.unusable().contains(move.page)) {
      if (page.is_dropped()) {
        state_.mapper.map_to_scratch(lock, move.page);
      } else if (!page.is_stored()) {
        state_.mapper.map_in_place(lock, move.page);
      }
    }
    evicting_bytes_ -= evicted;
  }
}

void Scheduler::make_frames() {
  Lock lock(state_.mutex);
  while (true) {
    frame_maker_.make_next(lock, [&] { return can_move(); });
    needs_plan_ = true;
    advance();
  }
}

void Scheduler::supervise() {
  Lock lock(state_.mutex);
  Clock::time_point next_housekeeping;
  while (!state_.mode.is_stopped()) {
    if (pauses_ == 0) {
      supervisor_busy_ = true;
      {
        const DriverScope scope(state_.driver, state_.tools ? state_.tools->context : nullptr);
        if (state_.mode.has_unobserved_work() && state_.mode.account_for_unobserved_work(lock)) {
          last_progress_ = Clock::now();
          needs_plan_ = true;
        }
        if (Clock::now() >= next_housekeeping) {
          keep_house(lock);
          next_housekeeping = Clock::now() + kHousekeeping;
        }
        if (quiet_launches_ == kQuietLaunchesBeforeBypass) bypass_if_live_pages_fit(lock);
        advance();
      }
      supervisor_busy_ = false;
      if (pauses_ != 0 || state_.mode.is_stopped()) state_.changed.notify_all();
    }
    supervisor_pace_ = choose_pace();
    const Clock::duration shortest = supervisor_pace_ == Pace::fast ? kPoll : kSlowPoll;
    const auto poll =
        std::clamp<Clock::duration>((Clock::now() - last_progress_) / 32, shortest, kSlowestPoll);
    wake_supervisor_.wait_for(lock, supervisor_pace_ == Pace::idle ? kHousekeeping : poll);
  }
}

Scheduler::Pace Scheduler::choose_pace() {
  const bool has_launched = std::exchange(has_launched_, false);
  const bool has_put_off_plan = needs_plan_ && can_plan();
  if (has_put_off_plan || state_.mode.has_unobserved_work()) return Pace::fast;
  if (!state_.in_flight.any_tracked()) return has_launched ? Pace::slow : Pace::idle;
  const bool is_awaited = state_.in_flight.any_urgent() || !state_.mode.is_admitting() ||
                          state_.residency.is_over_budget() ||
                          Clock::now() - last_move_ < kFastPollsAfterMove;
  return is_awaited ? Pace::fast : Pace::slow;
}

// A framework's cache may have outgrown the budget, though its tensors have not.
void Scheduler::bypass_if_live_pages_fit(Lock& lock) {
  quiet_launches_ = 0;
  const auto needs_no_gate = [&] {
    const Grant& grant = state_.budget.grant();
    return can_move() && !is_moving() && demands_.empty() && state_.mode.held_calls() == 0 &&
           state_.mode.is_admitting() && !state_.mode.has_unobserved_work() &&
           !state_.residency.is_over_budget() && state_.budget.extra_headroom() == 0 &&
           !grant.watched && !state_.recorder.is_on();
  };
  if (!needs_no_gate() || !state_.tensors.can_watch_dropped_pages()) return;
  const std::set<PageId>& unusable = state_.table.unusable();
  while (!unusable.empty()) {
    const PageId id = *unusable.begin();
    if (!state_.residency.pages[id].is_dropped() || !state_.mapper.map_to_scratch(lock, id) ||
        !needs_no_gate()) {
      return;
    }
  }
  state_.tensors.watch_dropped_pages();
}

void Scheduler::keep_house(Lock& lock) {
#ifdef SPILLWAY_CHECKED
  if (!state_.table.invariant()) std::abort();
#endif
  state_.mapper.destroy_deferred(lock);
  state_.time.keep_house();
  if (!state_.mode.is_observing() && !state_.tensors.is_watching()) return;
  measure_card(lock);
  if (state_.residency.is_over_budget()) note_pressure();

  const Clock::time_point now = Clock::now();
  const auto overdue = std::ranges::find_if(state_.table.unusable(), [&](PageId id) {
    return !state_.residency.pages[id].moving && !state_.residency.pages[id].is_stored() &&
           now - state_.table[id].unmapped_since > kLongestUnmapped;
  });
  if (overdue != state_.table.unusable().end() && state_.mode.is_admitting() &&
      !state_.budget.is_taking_back()) {
    state_.mapper.map_in_place(lock, *overdue);
  }
  state_.lower_tier->make_way_for_evictions(lock);
  state_.tensors.catch_up();
  if (can_move()) state_.tensors.drop_long_dead(lock);

  const Residency& residency = state_.residency;
  if (residency.host_bytes != 0 || residency.device_bytes > residency.budget ||
      state_.budget.extra_headroom() != 0 || !demands_.empty() ||
      !state_.table.unusable().empty() || state_.mode.has_unobserved_work() ||
      state_.recorder.is_on()) {
    last_pressure_ = now;
  }
  const bool fits_again = now - last_pressure_ >
                          (state_.budget.grant().contested ? kFittingInTurn : kFittingBeforeBypass);
  if (fits_again) state_.mode.stop_observing();
  // Host frames are slow to make, and a process that shares the card will need them again.
  if (state_.budget.grant().pressed) return;
  if (fits_again) {
    while (Frame copy = state_.host_copies.take_plain([](const PageState&) { return true; })) {
      state_.frames.keep_spare(copy);
    }
    state_.lower_tier->drop_copies();
  }
  if (fits_again || now - last_progress_ > kIdleBeforeTrimming) {
    const Unlocked unlocked(lock);
    for (const Tier tier : {Tier::device, Tier::host}) state_.frames.trim(tier, 0);
  }
}

}  // namespace spillway
