#include "pager/gate/page_waits.hpp"

#include <algorithm>

namespace spillway {
namespace {

using namespace std::chrono_literals;

constexpr auto kGatePoll = 100us;
constexpr auto kSlowestGatePoll = 5ms;
// How long a demand waits for a better victim before it takes the best at hand.
constexpr auto kWaitForBetterVictim = 50ms;
constexpr auto kLongestWaitForIdle = 30s;
constexpr auto kPauseAfterVainDrain = 1s;

}  // namespace

void PageWaits::pause(Lock& lock, Clock::duration stuck) {
  state_.changed.wait_for(lock,
                          std::clamp<Clock::duration>(stuck / 32, kGatePoll, kSlowestGatePoll));
}

void PageWaits::await_pages(Lock& lock, std::span<const PageId> pages) {
  const Residency& residency = state_.residency;
  const auto have_arrived = [&] {
    return std::ranges::all_of(pages, [&](PageId id) { return residency.pages[id].is_settled(); });
  };
  if (have_arrived() && !scheduler_.is_blocked()) return;
  await_moves(lock, pages, [&] {
    const bool gap_is_in_use =
        state_.windows.needs_gaps() && residency.in_flight == 0 && scheduler_.is_moving();
    return have_arrived() && !gap_is_in_use;
  });
}

void PageWaits::await_moves(Lock& lock, std::span<const PageId> pages,
                            const std::function<bool()>& done) {
  const Nvtx::Range range(state_.services.nvtx, "stall");
  Demand demand{pages};
  scheduler_.add(demand);
  const Clock::time_point start = Clock::now();
  while (scheduler_.can_plan()) {
    if (!state_.mode.is_admitting() && !pages.empty()) break;
    const bool served = scheduler_.is_serving(demand);
    if (served && done()) break;
    scheduler_.advance();
    const Clock::duration stuck = Clock::now() - std::max(start, scheduler_.last_progress());
    if (!scheduler_.is_moving() && state_.residency.promised == 0) {
      // Nothing in flight could end and make room, so the rest is read in place.
      if (served && state_.residency.in_flight == 0) break;
      if (scheduler_.gives_up(stuck, "pages")) break;
      demand.waits_for_better_victim = stuck < kWaitForBetterVictim;
    }
    pause(lock, stuck);
  }
  scheduler_.remove(demand);
}

void PageWaits::await_end_of_window(Lock& lock, const StreamKey& stream) {
  const Clock::time_point start = Clock::now();
  while (scheduler_.can_move() && state_.mode.is_admitting()) {
    scheduler_.advance();
    const Clock::time_point now = Clock::now();
    if (state_.in_flight.known_seconds_left(stream, now) < Windows::kReleaseAheadSeconds) return;
    const Clock::duration stuck = now - std::max(start, scheduler_.last_progress());
    if (scheduler_.gives_up(stuck, "window")) return;
    pause(lock, stuck);
  }
}

bool PageWaits::await_clean_sample(Lock& lock, const Work& work, const Pins& pins) {
  const auto is_clean = state_.observer.check(lock, work, pins);
  const Clock::time_point start = Clock::now();
  while (is_clean && !is_clean->has_value() && scheduler_.can_move()) {
    const Clock::time_point now = Clock::now();
    // Other streams' progress says nothing about this one, so it extends the wait only so far.
    const Clock::duration stuck =
        std::max(now - std::max(start, scheduler_.last_progress()), (now - start) / 4);
    if (scheduler_.gives_up(stuck, "scan")) break;
    pause(lock, stuck);
    scheduler_.advance();
  }
  return is_clean && is_clean->value_or(false);
}

// Work that went ahead would pin them on the host, where they would first have to be mapped.
void PageWaits::await_pages_owed(Lock& lock, std::span<const PageId> pages, bool all) {
  if (!state_.budget.is_taking_back()) return;
  await_pages(lock, pages);
  if (!all) return;
  await_moves(lock, {}, [&] { return !state_.budget.is_taking_back(); });
  if (state_.budget.is_taking_back()) state_.budget.set_owed_pages(false);  // the rest cannot move
}

void PageWaits::await_room(Lock& lock) {
  const auto within_budget = [&] {
    return state_.residency.device_bytes <= state_.residency.budget;
  };
  if (within_budget()) return;
  scheduler_.note_pressure();
  await_moves(lock, {}, within_budget);
}

void PageWaits::drain_for_budget(Lock& lock) {
  if (!state_.residency.is_over_budget() || scheduler_.is_moving() || Clock::now() < next_drain_)
    return;
  await_room(lock);
  if (state_.residency.is_over_budget()) next_drain_ = Clock::now() + kPauseAfterVainDrain;
}

void PageWaits::await_idle_on_host(Lock& lock, std::span<const PageId> pages) {
  const auto is_ready = [&](PageId id) {
    const PageState& page = state_.residency.pages[id];
    return page.is_settled() || state_.residency.can_move(page);
  };
  const Demand demand;  // new work queues behind it
  scheduler_.add(demand);
  const Clock::time_point start = Clock::now();
  // Work from before the first spill cannot be followed while a stream is being captured.
  while (scheduler_.follows_work() &&
         !(state_.mode.has_unobserved_work() && state_.services.captures.any())) {
    scheduler_.retire();
    const Clock::duration stuck = Clock::now() - std::max(start, scheduler_.last_progress());
    if (std::ranges::all_of(pages, is_ready)) break;
    if (!scheduler_.is_moving() && scheduler_.gives_up(stuck, "graph")) break;
    pause(lock, stuck);
  }
  scheduler_.remove(demand);
}

bool PageWaits::await_idle(Lock& lock, std::span<const PageId> pages) {
  const auto can_move = [&](PageId id) {
    return state_.residency.can_move(state_.residency.pages[id]);
  };
  const auto idle = [&] { return scheduler_.can_move() && std::ranges::all_of(pages, can_move); };
  scheduler_.begin_observing();
  const Demand demand;  // new work queues behind it
  scheduler_.add(demand);
  const Clock::time_point deadline = Clock::now() + kLongestWaitForIdle;
  while (!idle() && !state_.mode.is_stopped() && Clock::now() < deadline) {
    state_.changed.wait_for(lock, kGatePoll);
    scheduler_.retire();
  }
  scheduler_.remove(demand);
  return idle();
}

}  // namespace spillway
