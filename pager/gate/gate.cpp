#include "pager/gate/gate.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "pager/state/telemetry.hpp"
#include "support/base/message.hpp"

namespace spillway {
namespace {

bool has_frame(const PageState& page) { return !page.is_stored(); }

}  // namespace

CUresult Gate::enter(const Work& work, Ticket& ticket) {
  ticket.entered = Clock::now();
  Lock lock(state_.mutex);
  if (state_.mode.is_observing() && work.runs) share_.admit(lock);
  ticket.observed = state_.mode.is_observing();
  if (!ticket.observed) {
    state_.mode.begin_unobserved_call();
    return CUDA_SUCCESS;
  }
  const auto held = state_.mode.hold_call();
  const auto attempt = [&] {
    const CUresult result = hold(lock, work, ticket);
    if (result == kNoRoomForReach) state_.in_flight.release(ticket.submitted, work.context);
    return result;
  };
  CUresult result = state_.lower_tier->with_room(lock, std::cref(attempt));
  if (result == CUDA_SUCCESS && work.sets_node) result = show_as_device_memory(lock, ticket);
  ticket.released = last_release_ = Clock::now();
  const Clock::time_point stalled = std::max(ticket.entered, state_.mode.last_admission());
  if (last_release_ - stalled > kShortestStall) note_stall(state_, work, stalled, last_release_);
  return result;
}

CUresult Gate::hold(Lock& lock, const Work& work, Ticket& ticket) {
  state_.tensors.note_pointers(work);
  const std::uint64_t new_pages = state_.tensors.new_pages_so_far();
  find_reach(state_.table, work, state_.services.settings.overlap, ticket.submitted, ticket.reach);
  ticket.advice.clear();
  const bool may_page = work.runs && !state_.mode.is_stopped();
  if (may_page) {
    await_use(lock, work, ticket);
  } else {
    state_.residency.pin(ticket.submitted.pins);
  }
  state_.tensors.revive_new(new_pages, ticket.submitted.pins);
  SPILLWAY_TRY(map_reach(lock, work, ticket));
  state_.mapper.await_early_copies(lock);
  if (may_page) start(lock, work, ticket);
  return CUDA_SUCCESS;
}

void Gate::consult_policy(const Work& work, Ticket& ticket) {
  Use& use = ticket.reach.use;
  use.seconds_since_last =
      std::clamp(seconds_of(ticket.entered - last_release_), 0.0, kLongestSecondsSinceLast);
  state_.windows.describe(use);
  state_.policy->used(use, state_.residency, ticket.advice);
  follow_thrashing(ticket.advice.thrashing);
  state_.lower_tier->add_to_demand(work, use, ticket.advice.move);
  state_.tensors.add_to_demand(ticket.advice.move);
  ticket.submitted.seconds = state_.observer.expected_seconds(work, use, ticket.advice);
  state_.windows.launched(use, ticket.submitted.seconds, state_.residency);
}

// Waits for the pages that the policy wants on the device, and pins those that the work names.
void Gate::await_use(Lock& lock, const Work& work, Ticket& ticket) {
  Residency& residency = state_.residency;
  const Use& use = ticket.reach.use;
  Pins& pins = ticket.submitted.pins;
  const StreamKey stream(work.context, work.stream);
  const bool ends_window = use.unknown_reach && state_.windows.is_open(residency) &&
                           !state_.windows.needs_gaps() && scheduler_.has_been_moving();
  consult_policy(work, ticket);
  const auto window = scheduler_.hold_window(stream, ends_window);

  // The process's turn can end during any of these waits.
  do {
    share_.admit(lock);
    waits_.drain_for_budget(lock);
    waits_.await_pages(lock, ticket.advice.move);
    waits_.await_pages_owed(lock, pins.pages, use.unknown_reach || residency.any_address_stored);
  } while (!state_.mode.is_admitting() && !state_.mode.is_stopped());

  residency.pin(pins);
  // What it uses must stay through the window, and is no candidate for a write ahead.
  if (use.unknown_reach) residency.pin_more(pins, ticket.advice.move);
  if (ends_window) waits_.await_end_of_window(lock, stream);
}

CUresult Gate::map_reach(Lock& lock, const Work& work, Ticket& ticket) {
  const Reach& reach = ticket.reach;
  InFlightWork& submitted = ticket.submitted;
  PageMapper& mapper = state_.mapper;
  SPILLWAY_TRY(state_.lower_tier->restore_reached(lock, work, submitted, reach.unknown_reach));
  if (reach.unknown_reach != UnknownReach::no)
    return reach_everything(lock, work, reach.unknown_reach, submitted);

  SPILLWAY_TRY(mapper.make_usable(lock, submitted.pins.pages));
  if (work.runs && reach.needs_check) {
    // Waiting for the sample saves mapping every page. After other unknown work they all are, but
    // for the stored ones.
    const bool is_worth_waiting =
        (state_.residency.unknown_in_flight == 0 && !state_.windows.needs_gaps() &&
         state_.policy->moves_pages()) ||
        (state_.lower_tier->is_on() && state_.lower_tier->recount().stored != 0);
    if (!is_worth_waiting || !waits_.await_clean_sample(lock, work, submitted.pins)) {
      return reach_everything(lock, work, UnknownReach::not_scanned, submitted);
    }
  }
  if (work.runs && !reach.unscanned.empty()) {
    const UnknownReach reason = scanner_.scan(lock, work, reach);
    if (reason != UnknownReach::no) SPILLWAY_TRY(reach_everything(lock, work, reason, submitted));
  }
  return submitted.pins.follows_addresses ? mapper.make_stored_addresses_usable(lock)
                                          : CUDA_SUCCESS;
}

CUresult Gate::reach_everything(Lock& lock, const Work& work, UnknownReach reason,
                                InFlightWork& submitted) {
  bool narrowed = false;
  SPILLWAY_TRY(state_.lower_tier->narrow(lock, work, submitted, reason, narrowed));
  state_.residency.pin_everything(submitted.pins);
  state_.mode.note_unknown_reach();
  submitted.leads_to_pointers = reason == UnknownReach::stored_pointers;
  if (work.runs) {
    ++state_.statistics.opaque_launches;
    std::atomic<std::uint32_t>& logged =
        work.function ? work.function->logged_reasons : logged_reasons_;
    const std::uint32_t bit = 1U << static_cast<unsigned>(reason);
    if (reason != UnknownReach::setting && (logged & bit) == 0) {
      logged |= bit;
      state_.services.log.record("opaque", {{"kernel", work.kernel}, {"reason", name_of(reason)}});
    }
  }
  return state_.mapper.make_all_usable(lock, narrowed ? has_frame : nullptr);
}

// A node keeps the kind of memory that its operands had when it was made: device, host or mixed.
// An executable refuses an update to another kind, but runs a node of any kind on any page.
CUresult Gate::show_as_device_memory(Lock& lock, Ticket& ticket) {
  Residency& residency = state_.residency;
  Pins& pins = ticket.submitted.pins;
  if (pins.unknown_reach || residency.bytes_on_host(pins.pages) == 0) return CUDA_SUCCESS;
  residency.unpin(pins);
  waits_.await_idle_on_host(lock, pins.pages);
  const std::set<PageId> pages(pins.pages.begin(), pins.pages.end());
  pins.pages.clear();
  for (const PageId id : pages) {
    const PageState& page = residency.pages[id];
    const bool can_show =
        scheduler_.follows_work() && page.tier == Tier::host && residency.can_move(page);
    (can_show ? ticket.shown : pins.pages).push_back(id);
  }
  residency.pin(pins);
  if (!state_.mapper.begin_showing_scratch(lock, ticket.shown))
    residency.pin_more(pins, std::exchange(ticket.shown, {}));
  return state_.mapper.make_usable(lock, pins.pages);
}

void Gate::start(Lock& lock, const Work& work, Ticket& ticket) {
  Residency& residency = state_.residency;
  const Use& use = ticket.reach.use;
  InFlightWork& submitted = ticket.submitted;
  residency.start(submitted.pins, use.pages, ticket.advice.seconds);
  const Bytes on_host = residency.bytes_on_host(use.pages);
  submitted.in_place_seconds = static_cast<double>(on_host) / residency.rates.link;
  state_.time.starts(work, ticket.reach, on_host, submitted);
  submitted.may_wait_for_host = work.may_wait_for_host();
  submitted.is_urgent = submitted.is_long() || submitted.pins.fetched != 0;
  submitted.kinds.push_back(StallTimeout::kind_of(work));
  // What came before must not stay pinned for as long as this takes.
  if (submitted.is_long()) state_.in_flight.end_batch(lock, {work.context, work.stream});
  state_.observer.before(lock, work, use, ticket.advice, submitted);
}

void Gate::leave(const Work& work, Ticket& ticket) {
  InFlightWork& submitted = ticket.submitted;
  const Clock::time_point returned =
      submitted.watched.started != nullptr ? Clock::now() : Clock::time_point();
  Lock lock(state_.mutex);
  if (!ticket.observed) return state_.mode.end_unobserved_call();
  if (!ticket.shown.empty())
    state_.mapper.end_showing_scratch(lock, std::exchange(ticket.shown, {}));
  const bool was_started = !submitted.kinds.empty();
  if (!was_started) return state_.in_flight.release(submitted, work.context);

  const StreamKey stream(work.context, work.stream);
  scheduler_.note_launch(submitted.is_urgent);
  // A copy may wait for its stream without Spillway too.
  if (work.kernel != 0) state_.time.called_beside_moves(ticket.released, submitted.seconds);
  if (state_.recorder.is_on())
    state_.recorder.launched(work, ticket.reach, ticket.entered, submitted);
  note_possible_stores(work, submitted, state_.table);
  // A stream cannot be asked whether it is idle once a capture has spread to it.
  const bool ends_batch =
      state_.in_flight.ends_batch(stream, submitted) || state_.services.captures.any_or_imminent();
  state_.in_flight.track(stream, submitted);
  if (!ends_batch) return;
  const DriverScope scope(state_.driver, work.context);
  const std::shared_ptr<const GpuTools> tools = state_.tools;
  const auto observe = [&](WatchedLaunch& launch) {
    state_.observer.after(work, tools.get(), returned, launch);
  };
  const Clock::time_point began = Clock::now();
  state_.in_flight.end_batch(lock, stream, std::cref(observe));
  state_.time.called_beside_moves(began);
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

CUresult Gate::hold_in_place(Lock& lock, std::span<const PageId> pages) {
  const auto held = state_.mode.hold_call();
  state_.tensors.keep(pages);
  if (state_.mode.is_observing()) {
    share_.admit(lock);
    waits_.await_pages(lock, pages);
  }
  for (const PageId id : pages) {
    ++state_.table[id].holds;
    state_.residency.pages[id].fixed = true;
  }
  state_.mapper.await_rest(lock, pages);
  const CUresult result = state_.mapper.make_usable(lock, pages);
  for (const PageId id : pages) {
    Page& page = state_.table[id];
    if (page.device || page.host) (page.device ? page.device : page.host).lent = true;
  }
  if (result != CUDA_SUCCESS) let_go(pages);
  return result;
}

void Gate::let_go(std::span<const PageId> pages) {
  for (const PageId id : pages) state_.residency.pages[id].fixed = --state_.table[id].holds != 0;
}

}  // namespace spillway
