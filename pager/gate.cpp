#include "pager/gate.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "support/message.hpp"

#include "pager/admission.hpp"
#include "pager/evidence.hpp"

namespace spillway {
namespace {

using namespace std::chrono_literals;

constexpr auto kPoll = 100us;
constexpr auto kSlowestPoll = 5ms;
// How long a demand waits for a better victim before it takes the best at hand.
constexpr auto kChoosiness = 50ms;
constexpr auto kLongestWaitForIdle = 30s;
constexpr auto kPauseAfterVainDrain = 1s;
constexpr auto kShortestStall = 50us;
// A call that takes longer may have waited for its kernel, as under CUDA_LAUNCH_BLOCKING.
constexpr auto kLongestLaunch = 15us;

bool has_frame(const PageState& page) { return !page.is_parked(); }
bool is_at_rest(const PageState& page) { return !page.moving; }
bool is_at_rest_on_a_frame(const PageState& page) { return is_at_rest(page) && has_frame(page); }

}  // namespace

CUresult Gate::enter(const Work& work, Ticket& ticket) {
  Lock lock(state_.mutex);
  if (state_.observing && work.runs) share_.admit(lock);
  ticket.observed = state_.observing;
  if (!ticket.observed) {
    ++state_.unobserved_calls;
    return CUDA_SUCCESS;
  }
  ticket.entered = Clock::now();
  ++state_.held_launches;
  const auto attempt = [&] {
    const CUresult result = hold(lock, work, ticket.flight);
    if (result == kNoRoomForReach) state_.flights.release(ticket.flight, work.context);
    return result;
  };
  const CUresult result =
      state_.recall != nullptr ? state_.recall->with_larger_share(lock, attempt) : attempt();
  --state_.held_launches;
  last_release_ = Clock::now();
  const Clock::time_point stalled = std::max(ticket.entered, state_.last_admission);
  if (last_release_ - stalled > kShortestStall) note_stall(state_, work, stalled, last_release_);
  return result;
}

CUresult Gate::hold(Lock& lock, const Work& work, Flight& flight) {
  Reach reach = find_reach(state_.table, work, state_.services.settings.overlap, flight);
  const bool parks = state_.parking != nullptr;
  Advice advice;
  if (work.runs && !state_.stopped) {
    reach.use.seconds_since_last =
        std::min(seconds_of(Clock::now() - last_release_), kLongestSecondsSinceLast);
    advice = state_.policy->used(reach.use, state_.residency);
    follow_thrashing(advice.thrashing);
    if (parks) Admission(state_, scanner_, work, flight).add_to_demand(reach.use, advice.move);
    // The turn can end during any of these waits.
    do {
      share_.admit(lock);
      drain_for_budget(lock);
      await_pages(lock, advice.move);
      await_pages_owed(lock, reach, flight);
    } while (!state_.admitting && !state_.stopped);
  }

  state_.flights.pin(flight);
  if (parks) {
    SPILLWAY_TRY(
        Admission(state_, scanner_, work, flight).bring_back(lock, reach.opaque != nullptr));
  }
  if (reach.opaque != nullptr) {
    SPILLWAY_TRY(reach_everything(lock, work, reach.opaque, flight));
  } else {
    SPILLWAY_TRY(state_.make_usable(lock, flight.pages));
    if (work.runs && !reach.unscanned.empty()) {
      const char* opaque = scanner_.scan(lock, work, reach);
      if (opaque != nullptr) SPILLWAY_TRY(reach_everything(lock, work, opaque, flight));
    }
    if (parks && work.kernel == 0 && state_.residency.opaque_flights == 0) {
      // A copy follows no pointer, and must work when the escaped pages do not all fit.
      SPILLWAY_TRY(state_.make_all_usable(
          lock, [](const PageState& it) { return it.escaped && has_frame(it); }));
    } else if (state_.residency.any_escaped) {
      SPILLWAY_TRY(state_.make_all_usable(lock, [](const PageState& it) { return it.escaped; }));
    }
    if (!reach.guessed.empty() && flight.has_new_argument) {
      // A kernel that runs once, as to fill a whole pool, then faults only on a page in mid-move.
      const bool all = !parks || state_.recall->everything_fits();
      SPILLWAY_TRY(state_.make_all_usable(lock, all ? is_at_rest : is_at_rest_on_a_frame));
    }
  }

  for (const PageId id : reach.use.pages) {
    flight.fetched += state_.residency.note_use(id);
    flight.reads_in_place = flight.reads_in_place || state_.residency.pages[id].tier == Tier::host;
  }
  flight.expected_seconds = advice.seconds;
  state_.residency.seconds_in_flight += advice.seconds;
  const bool traced = work.runs && !state_.stopped && state_.recorder.is_on();
  if (traced && state_.tools) {
    flight.sample = state_.recorder.probe.before(*state_.tools, state_.table, work);
  }
  if (traced || advice.timing_key != 0) start_timing(work, reach.use, advice.timing_key, flight);
  return CUDA_SUCCESS;
}

// An unbroken stream of work could otherwise keep the pages from leaving for ever.
void Gate::drain_for_budget(Lock& lock) {
  if (!state_.residency.is_over_budget() || scheduler_.is_moving() || Clock::now() < next_drain_) {
    return;
  }
  await_room(lock);
  if (state_.residency.is_over_budget()) next_drain_ = Clock::now() + kPauseAfterVainDrain;
}

// Work that went ahead would pin them on the host, where they would first have to be mapped.
void Gate::await_pages_owed(Lock& lock, const Reach& reach, const Flight& flight) {
  if (!state_.is_taking_back()) return;
  await_pages(lock, flight.pages);
  if (reach.opaque == nullptr && !state_.residency.any_escaped) return;
  await_moves(lock, {}, [&] { return !state_.is_taking_back(); });
  if (state_.is_taking_back()) state_.is_owed_pages = false;  // the rest cannot move
}

void Gate::follow_thrashing(bool thrashing) {
  if (std::exchange(thrashing_, thrashing) || !thrashing) return;
  state_.services.log.record("thrashing", {{"device", state_.card.device}});
  if (state_.services.settings.quiet || state_.services.told_of_thrashing.exchange(true)) return;
  print_line(fmt::format(
      "GPU {} is thrashing: pages leave again before they have paid for their move, so more of "
      "them will be read over the link; a larger budget than {} would help",
      state_.card.device, format_bytes(state_.residency.budget)));
}

void Gate::await_pages(Lock& lock, std::span<const PageId> pages) {
  const auto is_settled = [&](PageId id) { return state_.residency.pages[id].is_settled(); };
  const auto done = [&] { return std::ranges::all_of(pages, is_settled); };
  if (!done() || scheduler_.is_blocked()) await_moves(lock, pages, done);
}

void Gate::await_moves(Lock& lock, std::span<const PageId> pages,
                       const std::function<bool()>& done) {
  const Nvtx::Range range(state_.services.nvtx, "stall");
  Demand demand{pages};
  scheduler_.add(demand);
  const Clock::time_point start = Clock::now();
  while (scheduler_.can_move() && state_.policy->moves_pages()) {
    if (!state_.admitting && !pages.empty()) break;
    const bool served = scheduler_.is_serving(demand);
    if (served && done()) break;
    scheduler_.advance();
    const Clock::duration stuck = Clock::now() - std::max(start, scheduler_.last_progress());
    if (!scheduler_.is_moving() && state_.residency.promised == 0) {
      // Nothing in flight could end and make room, so the rest is read in place.
      if (served && state_.residency.flights == 0) break;
      if (stuck > state_.patience.current()) {
        scheduler_.note_timeout("pages");
        break;
      }
      demand.patient = stuck < kChoosiness;
    }
    state_.changed.wait_for(lock, std::clamp<Clock::duration>(stuck / 32, kPoll, kSlowestPoll));
  }
  scheduler_.remove(demand);
}

void Gate::await_room(Lock& lock) {
  const auto within_budget = [&] {
    return state_.residency.device_bytes <= state_.residency.budget;
  };
  if (within_budget()) return;
  scheduler_.note_pressure();
  await_moves(lock, {}, within_budget);
}

bool Gate::await_idle(Lock& lock, std::span<const PageId> pages) {
  const auto can_move = [&](PageId id) {
    return state_.residency.can_move(state_.residency.pages[id]);
  };
  const auto idle = [&] { return scheduler_.can_move() && std::ranges::all_of(pages, can_move); };
  scheduler_.begin_observing();
  const Demand demand;  // new work queues behind it
  scheduler_.add(demand);
  const Clock::time_point deadline = Clock::now() + kLongestWaitForIdle;
  while (!idle() && !state_.stopped && Clock::now() < deadline) {
    state_.changed.wait_for(lock, kPoll);
    scheduler_.retire();
  }
  scheduler_.remove(demand);
  return idle();
}

CUresult Gate::hold_in_place(Lock& lock, std::span<const PageId> pages) {
  ++state_.held_launches;
  if (state_.observing) {
    share_.admit(lock);
    await_pages(lock, pages);
  }
  for (const PageId id : pages) {
    ++state_.table[id].holds;
    state_.residency.pages[id].fixed = true;
  }
  state_.await_rest(lock, pages);
  const CUresult result = state_.make_usable(lock, pages);
  for (const PageId id : pages) {
    Page& page = state_.table[id];
    if (page.device || page.host) (page.device ? page.device : page.host).lent = true;
  }
  if (result != CUDA_SUCCESS) let_go(pages);
  --state_.held_launches;
  return result;
}

void Gate::let_go(std::span<const PageId> pages) {
  for (const PageId id : pages) state_.residency.pages[id].fixed = --state_.table[id].holds != 0;
}

CUresult Gate::reach_everything(Lock& lock, const Work& work, const char* reason, Flight& flight) {
  bool narrowed = false;
  if (state_.parking != nullptr) {
    SPILLWAY_TRY(Admission(state_, scanner_, work, flight).narrow(lock, reason, narrowed));
  }
  state_.flights.pin_everything(flight);
  state_.last_opaque = Clock::now();
  flight.leads_to_pointers = std::string_view(reason) == kLeadsToPointers;
  if (work.runs) {
    ++state_.statistics.opaque_launches;
    const bool by_setting = state_.services.settings.overlap == Overlap::off;
    if (reported_opaque_.size() >= kMostKernelsKept) reported_opaque_.clear();
    if (!by_setting && reported_opaque_.emplace(work.kernel, reason).second) {
      state_.services.log.record("opaque", {{"kernel", work.kernel}, {"reason", reason}});
    }
  }
  return state_.make_all_usable(lock, narrowed ? has_frame : nullptr);
}

void Gate::start_timing(const Work& work, const Use& use, std::uint64_t key, Flight& flight) {
  flight.timing = {.key = key, .host_share = state_.residency.share_on_host(use.pages)};
  if (state_.flights.take_event(work.context, true, flight.started) == CUDA_SUCCESS) {
    state_.driver.event_record(flight.started, work.stream);
    flight.timed_from = Clock::now();
  }
}

void Gate::leave(const Work& work, Ticket& ticket) {
  const Clock::time_point submitted = Clock::now();
  Lock lock(state_.mutex);
  if (!ticket.observed) {
    --state_.unobserved_calls;
    return;
  }
  Flight& flight = ticket.flight;
  if (work.runs && !state_.stopped) {
    CUresult result =
        state_.flights.take_event(work.context, flight.started != nullptr, flight.done);
    const std::shared_ptr<const GpuTools> tools = flight.sample ? state_.tools : nullptr;
    {
      const Unlocked unlocked(lock);
      // A copy may be over when its call returns.
      if (flight.started != nullptr && work.kernel != 0 &&
          state_.driver.event_query(flight.started) == CUDA_SUCCESS) {
        flight.launch_seconds =
            seconds_of(std::min<Clock::duration>(submitted - flight.timed_from, kLongestLaunch));
      }
      if (tools) WriteProbe::after(*tools, work, *flight.sample);
      if (result == CUDA_SUCCESS) result = state_.driver.event_record(flight.done, work.stream);
      // With no event to say when the work ends, the only safe course is to see it end.
      if (result != CUDA_SUCCESS) state_.driver.stream_synchronize(work.stream);
    }
    scheduler_.note_launch();
    if (state_.recorder.is_on()) state_.recorder.launched(work, ticket.entered, flight);
    note_possible_stores(state_.table, {work.context, work.stream}, flight);
    if (result == CUDA_SUCCESS) {
      state_.flights.track({work.context, work.stream}, std::move(flight));
      return;
    }
    state_.recorder.ended(flight);
  }
  state_.flights.release(flight, work.context);
}

}  // namespace spillway
