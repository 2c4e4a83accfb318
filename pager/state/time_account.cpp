#include "pager/state/time_account.hpp"

#include <cmath>

#include "pager/state/device_state.hpp"

namespace spillway {
namespace {

constexpr auto kLoggedPeriod = std::chrono::milliseconds(500);
constexpr std::size_t kMostResidentTimings = 32768;

// The log's precision, so that its events add up to its summary.
double to_microsecond(double seconds) { return std::round(seconds * 1e6) / 1e6; }

}  // namespace

std::uint64_t TimeAccount::key_of(const Work& work, const Use& use) {
  return hash_combine(hash_combine(work.kernel, work.shape), use.pages.size());
}

void TimeAccount::starts(const Work& work, const Reach& reach, Bytes on_host,
                         InFlightWork& launch) {
  Residency& residency = state_.residency;
  follow_synchronisation();
  is_submitting_ = true;
  if (work.copies_to_host) note_synchronisation();
  std::span<const PageId> pages = reach.use.pages;
  // A use leaves out what could never be on the device at once.
  const bool is_large_copy = work.kernel == 0 && pages.empty();
  if (is_large_copy || !reach.page_ranges.uncut.empty()) {
    pages = is_large_copy ? launch.pins.pages : reach.page_ranges.uncut;
    on_host = residency.bytes_on_host(pages);
    for (const PageId id : pages) residency.pages[id].last_use = residency.uses;
  }
  // A copy to or from the host crosses the link anyway.
  if (on_host == 0 || work.traffic == 0) return;
  launch.in_place = {.kernel = work.kernel,
                     .key = key_of(work, reach.use),
                     .host_bytes = on_host,
                     .host_fraction = residency.fraction_on_host(pages),
                     .expected_seconds = launch.seconds};
}

void TimeAccount::ended(const InFlightWork& batch) {
  ended_seconds_ += batch.seconds + batch.in_place_seconds;
  if (batch.in_place.host_bytes != 0) return charge_in_place(batch);
  const double seconds = batch.watched.timing.seconds;
  if (seconds <= 0) return;
  if (resident_seconds_.size() >= kMostResidentTimings) resident_seconds_.clear();
  // Noise only ever lengthens a timing, so the estimate falls at once and rises by steps.
  double& resident = resident_seconds_.try_emplace(batch.watched.key, seconds).first->second;
  resident = std::min(seconds, 2 * resident);
}

void TimeAccount::charge_in_place(const InFlightWork& batch) {
  const InPlaceLaunch& launch = batch.in_place;
  const double seconds = batch.ran_seconds - (batch.seconds - launch.expected_seconds);
  InPlaceCost& cost = in_place_[launch.kernel];
  ++cost.launches;
  cost.seconds += seconds;
  if (const auto resident = resident_seconds_.find(launch.key);
      resident != resident_seconds_.end()) {
    cost.lost_seconds += seconds - resident->second;
    return;
  }
  // As if it did nothing but read all of its pages alike.
  const Rates& rates = state_.residency.rates;
  const double slowdown = 1 + launch.host_fraction * std::max(rates.device / rates.link - 1, 0.0);
  cost.guessed_seconds += seconds - seconds / slowdown;
}

void TimeAccount::sample() {
  const Clock::time_point now = Clock::now();
  const Clock::time_point from = std::exchange(sampled_at_, now);
  const double since_work_began = seconds_of(now - std::max(from, state_.in_flight.busy_since()));
  // Work that has run out did so half way on average, unless it is known to be shorter.
  double busy = std::min(since_work_began / 2, std::exchange(ended_seconds_, 0));
  if (state_.in_flight.any_tracked()) state_.in_flight.note_running(busy = since_work_began);
  period_.busy_seconds += busy;
  charge_idle(seconds_of(now - from) - busy);
}

void TimeAccount::follow_synchronisation() {
  if (!has_synchronised_.load(std::memory_order_relaxed)) return;
  has_synchronised_.store(false, std::memory_order_relaxed);
  is_submitting_ = false;
  lag_seconds_ = 0;
}

// A hold beside a busy GPU uses up the program's lead. If the GPU then has to wait for launches
// that it would have had already, that is lost time too.
void TimeAccount::charge_idle(double seconds) {
  if (!state_.mode.is_admitting()) note_synchronisation();
  follow_synchronisation();
  if (seconds > kLongestSecondsSinceLast) lag_seconds_ = 0;
  const Bytes pinned = state_.frames.held(Tier::host);
  const bool made_frames =
      std::exchange(pinned_, pinned) < pinned || state_.frames.is_making_on_host();
  if (state_.mode.held_calls() != 0) {
    if (made_frames) frame_seconds_ += seconds;
  } else if (allocations_ == 0 && made_frames && is_submitting_) {
    // The driver takes hardly any other call meanwhile, hooked or not.
    period_.allocating_seconds += seconds;
    charged_until_ = sampled_at_;
  } else if (allocations_ == 0) {
    const double late = std::min(seconds, lag_seconds_);
    lag_seconds_ -= late;
    period_.late_seconds += late;
  }
}

double TimeAccount::delay_program(Clock::time_point from, Clock::time_point to) {
  sample();
  // Threads that are held side by side lose the time only once.
  from = std::clamp(charged_until_, from, to);
  charged_until_ = std::max(charged_until_, to);
  const auto within = [&](Clock::time_point start, Clock::time_point end) {
    return seconds_of(std::clamp(end, from, to) - std::clamp(start, from, to));
  };
  const auto& in_flight = state_.in_flight;
  // A long wait may end with a moment of work: the gate's own sample, or another thread's launch.
  double idle = within(in_flight.rested_since(), in_flight.busy_since());
  if (!in_flight.any_tracked()) idle += within(in_flight.last_end(), to);
  lag_seconds_ += seconds_of(to - from) - idle;
  return idle;
}

TimeAccount::Stall TimeAccount::stalled(Clock::time_point from, Clock::time_point to) {
  const double idle = to_microsecond(delay_program(from, to));
  state_.statistics.lost_seconds += idle;
  return {to_microsecond(seconds_of(to - from)), idle,
          std::min(to_microsecond(std::exchange(frame_seconds_, 0)), idle)};
}

void TimeAccount::called_beside_moves(Clock::time_point began, double own_seconds) {
  const Residency& residency = state_.residency;
  if (residency.arriving_bytes + residency.leaving_bytes == 0 && !state_.frames.is_making_on_host())
    return;
  const Clock::time_point now = Clock::now();
  if (now - began > kShortestStall && seconds_of(now - began) > own_seconds)
    period_.late_seconds += delay_program(began, now);
}

Clock::time_point TimeAccount::begin_allocation() {
  ++allocations_;
  return Clock::now();
}

void TimeAccount::end_allocation(Clock::time_point began, bool was_paging) {
  if (was_paging) period_.allocating_seconds += delay_program(began, Clock::now());
  --allocations_;
}

void TimeAccount::keep_house() {
  if (state_.services.log.is_on()) floor_.survey(state_.residency, Clock::now());
  if (Clock::now() >= next_flush_) flush();
}

void TimeAccount::flush() {
  next_flush_ = Clock::now() + kLoggedPeriod;
  EventLog& log = state_.services.log;
  double& lost = state_.statistics.lost_seconds;
  for (const auto& [kernel, cost] : std::exchange(in_place_, {})) {
    const double guessed = to_microsecond(std::max(cost.guessed_seconds, 0.0));
    const double seconds = to_microsecond(std::max(cost.lost_seconds, 0.0)) + guessed;
    if (seconds == 0) continue;
    lost += seconds;
    log.record("in_place", {{"kernel", kernel},
                            {"launches", cost.launches},
                            {"seconds", std::max(cost.seconds, seconds)},
                            {"lost_seconds", seconds},
                            {"guessed_seconds", guessed}});
  }
  const Period period = std::exchange(period_, {});
  const Bytes floor_bytes = floor_.take();
  const double late = to_microsecond(period.late_seconds);
  const double allocating = to_microsecond(period.allocating_seconds);
  if (period.busy_seconds + late + allocating == 0 && floor_bytes == 0) return;
  lost += late + allocating;
  log.record("time", {{"device", state_.card.device},
                      {"busy_seconds", period.busy_seconds},
                      {"late_seconds", late},
                      {"allocating_seconds", allocating},
                      {"floor_bytes", floor_bytes},
                      {"bytes_per_second", std::llround(state_.residency.rates.link)},
                      {"peak_host_bytes", state_.frames.peak(Tier::host)}});
}

}  // namespace spillway
