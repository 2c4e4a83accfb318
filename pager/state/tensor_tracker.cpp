#include "pager/state/tensor_tracker.hpp"

#include "pager/state/device_state.hpp"

namespace spillway {
namespace {

using ReportKind = TensorReport::Kind;

// A thread that stops launching can leave thousands of graces open.
constexpr std::size_t kGracesCheckedPerLaunch = 64;
// Longer than a step of most loops, in which a dead page comes back for its next tensor.
constexpr auto kLongestDeadOnHost = std::chrono::seconds(2);
// Unmapping a host frame can take a millisecond, for which the supervisor does nothing else.
constexpr int kMostDropsAtOnce = 4;

}  // namespace

void TensorTracker::catch_up() {
  reports.take(taken_);
  if (stopped_) return;
  try {
    if (!state_.mode.is_observing()) cancel_short_lived();
    for (const TensorReport& report : taken_) apply(report);
    if (++postponed_ * kGracesCheckedPerLaunch + taken_.size() >= freed_.size()) end_graces();
  } catch (const std::bad_alloc&) {
    stop();  // a tensor may be missing
  }
}

// Empties each pair of reports whose tensor came and went, which spares a job that fits most of the
// work on the map.
void TensorTracker::cancel_short_lived() {
  constexpr std::size_t kSlots = 509;  // a prime, since addresses are multiples of powers of two
  if (taken_.size() < kSlots) return;
  std::array<TensorReport*, kSlots> latest{};
  const Region* marked = nullptr;
  for (TensorReport& report : taken_) {
    TensorReport*& earlier = latest[report.span.address % kSlots];
    if (report.kind == ReportKind::freed && earlier != nullptr &&
        earlier->kind == ReportKind::allocated && earlier->span.address == report.span.address &&
        earlier->span.bytes == report.span.bytes && report.grace.is_over()) {
      if (marked == nullptr || !marked->span.contains(report.span.address)) {
        Region* region = state_.table.find(report.span.address);
        if (region != nullptr) region->has_tensor_reports = true;
        marked = region;
      }
      earlier->span.bytes = report.span.bytes = 0;
    }
    earlier = &report;
  }
}

void TensorTracker::apply(const TensorReport& report) {
  if (report.span.bytes == 0) return;
  if (report.kind != ReportKind::freed) return add(report.span, report.kind);
  if (report.grace.is_over()) return remove(report.span);
  freed_.assign(report.span, report.grace);
}

void TensorTracker::add(Span span, ReportKind kind) {
  Region* region = state_.table.find(span.address);
  if (region == nullptr) return;
  const bool is_placed = kind == ReportKind::placed;
  if (is_placed) span = state_.table.tensors.widened(span);  // the older ones are still there
  freed_.erase(span);
  state_.table.tensors.assign(span, {.lasts = is_placed});
  const bool is_first = !is_placed && !std::exchange(region->has_tensor_reports, true);
  const std::span<const PageId> pages = region->pages_in(span);
  if (kind == ReportKind::captured) end_droppability(pages);
  if (!state_.mode.is_observing() || pages.empty()) return;
  const bool is_droppable = state_.residency.pages[pages.front()].droppable;
  if (is_placed || is_droppable) {
    state_.recorder.write(is_placed ? trace::Kind::place_tensor : trace::Kind::allocate_tensor,
                          {span.address, span.bytes});
  }
  for (const PageId id : pages) state_.residency.pages[id].dying = false;
  expect_use(pages);
  if (is_first) review(*region);
}

void TensorTracker::end_graces() {
  postponed_ = 0;
  freed_.for_each_in(state_.space.program(), [&](const auto& freed) {
    if (!freed.value.is_over()) return;
    freed_.erase(freed.span);
    remove(freed.span);
  });
}

void TensorTracker::remove(Span span) {
  state_.table.tensors.erase(span);
  const Region* region = state_.mode.is_observing() ? state_.table.find(span.address) : nullptr;
  if (region == nullptr) return;
  state_.recorder.write(trace::Kind::free_tensor, {span.address, span.bytes});
  for (const PageId id : region->pages_in(span)) review(id);
}

bool TensorTracker::is_vacant(PageId id) const {
  const Span span{state_.table[id].address(), state_.residency.pages[id].bytes};
  const Region* region = state_.table.find(span.address);
  return region != nullptr && region->has_tensor_reports && !state_.table.tensors.overlaps(span);
}

// A page without tensors begins to die.
void TensorTracker::review(PageId id) {
  PageState& page = state_.residency.pages[id];
  if (!page.droppable || page.dead || page.dying || !is_vacant(id)) return;
  if (page.blank && !page.moving)
    return state_.table.set_dead(id, true);  // no work can be using it
  dying_.emplace_back(state_.in_flight.latest_batch(), id);
  page.dying = true;
  state_.table[id].dying_after = state_.in_flight.latest_batch();
}

void TensorTracker::review(const Region& region) {
  for (const PageId id : region.pages) review(id);
}

void TensorTracker::begin_observing() {
  watching_ = false;
  reports.watch({});
  catch_up();
  state_.table.for_each_region([&](const Region& region) {
    if (!region.has_tensor_reports) return;
    for (const PageId id : region.pages) {
      if (!state_.residency.pages[id].is_dropped()) {
        state_.table.set_dead(id, false);
      } else if (!is_vacant(id)) {
        expect_use({&id, 1});
      }
    }
    review(region);
  });
}

std::vector<Span> TensorTracker::vacant_dropped_pages() const {
  std::vector<Span> spans;
  state_.table.for_each_region([&](const Region& region) {
    for (std::size_t i = 0; i < region.pages.size(); ++i) {
      const PageState& page = state_.residency.pages[region.pages[i]];
      if (page.is_dropped() && !page.moving && is_vacant(region.pages[i]))
        spans.push_back({region.starts[i], page.bytes});
    }
  });
  return spans;
}

bool TensorTracker::can_watch_dropped_pages() const {
  if (!has_had_droppable_ || !allows_dropping() || saw_late_use_) return false;
  Bytes bytes = 0;
  for (const Span& page : vacant_dropped_pages()) bytes += page.bytes;
  return bytes != 0 && bytes == state_.residency.host_bytes;
}

void TensorTracker::watch_dropped_pages() {
  // In this order, a tensor is either in these reports or ends the watch.
  reports.watch(vacant_dropped_pages());
  catch_up();
  if (!can_watch_dropped_pages()) return reports.watch({});
  watching_ = true;
  state_.mode.stop_observing();
}

void TensorTracker::end_watch() {
  if (watching_) state_.mode.begin_observing();
}

void TensorTracker::note_retired_work() {
  if (dying_.empty() || state_.mode.has_unobserved_work()) return;
  const std::uint64_t oldest = state_.in_flight.oldest_batch();
  for (; !dying_.empty() && dying_.front().first < oldest; dying_.pop_front()) {
    const auto [batch, id] = dying_.front();
    // It may have been revived since, and have begun to die again.
    if (state_.residency.pages[id].dying && state_.table[id].dying_after == batch)
      state_.table.set_dead(id, true);
  }
}

bool TensorTracker::allows_dropping() const {
  return !stopped_ && state_.policy->moves_pages() && !state_.mode.is_stopped() &&
         !state_.services.captures.any_or_imminent();
}

void TensorTracker::make_droppable(std::span<const PageId> pages) {
  has_had_droppable_ = true;
  if (!allows_dropping()) return;
  for (const PageId id : pages) state_.residency.pages[id].droppable = true;
  expect_use(pages);
}

void TensorTracker::expect_use(std::span<const PageId> pages) {
  for (const PageId id : pages) {
    const PageState& page = state_.residency.pages[id];
    if (page.droppable && (page.dead || page.stored == Stored::empty)) new_.push_back(id);
  }
}

void TensorTracker::note_pointers(const Work& work) {
  catch_up();
  if (!has_had_droppable_ || stopped_) return;
  for (const Span& span : work.spans) note_late_use(span, true);
  // A library's arguments hold old pointers in their padding, so those only extend a grace.
  const bool is_library_code = work.function && !work.is_unknown_code();
  for (const DeviceAddress pointer : work.pointers) {
    if (const auto* freed = freed_.find(pointer)) {
      if (!is_library_code && freed->value.is_over_unless_renewed()) saw_late_use_ = true;
      freed_.assign(freed->span, freed->value.renewed());
    } else if (!is_library_code) {
      note_late_use({pointer, 1}, false);
    }
  }
  note_retired_work();
}

// Free memory in the range becomes a tensor that has just been freed. Unless the range is exact,
// that runs on to the next tensor.
void TensorTracker::note_late_use(Span range, bool is_exact) {
  const Region* region = state_.table.find(range.address);
  if (region == nullptr || !region->has_tensor_reports || !region->span.contains(range.address))
    return;
  if (!is_exact && !state_.table.knows_tensors_at(*region, range.address)) return;
  const Span rest{range.address, region->span.end() - range.address};
  range.bytes = std::min(range.bytes, rest.bytes);
  freed_.for_each_in(range, [&](const auto& freed) {
    if (freed.value.is_over_unless_renewed()) saw_late_use_ = true;
    freed_.assign(freed.span, freed.value.renewed());
  });
  for (Span gap; (gap = state_.table.tensors.first_gap_in(range)).bytes != 0;) {
    if (!is_exact) gap = state_.table.tensors.first_gap_in(rest);
    add(gap, ReportKind::allocated);
    // Unlike a new tensor's, its bytes matter if they are still there.
    for (const PageId id : region->pages_in(gap)) state_.table.set_dead(id, false);
    freed_.assign(gap, Grace::from_now());
    saw_late_use_ = true;
  }
}

void TensorTracker::add_to_demand(std::vector<PageId>& demand) const {
  const Residency& residency = state_.residency;
  // The launch has to wait in any case until a page that leads to a scratch frame can move.
  residency.add_new_pages(
      new_, demand, [&](PageId id) { return residency.pages[id].droppable && !is_vacant(id); },
      [&](PageId id) { return state_.table.is_on_scratch(id); });
}

void TensorTracker::revive_new(std::uint64_t so_far, Pins& pins) {
  const std::uint64_t count = minus_or_zero(so_far, revived_);
  for (const PageId id : std::span(new_).first(count)) {
    if (!state_.residency.pages[id].droppable || is_vacant(id)) continue;
    state_.table.set_dead(id, false);
    if (state_.table.is_on_scratch(id)) state_.residency.pin_more(pins, {&id, 1});
  }
  new_.erase(new_.begin(), new_.begin() + static_cast<std::ptrdiff_t>(count));
  revived_ += count;
}

void TensorTracker::keep(std::span<const PageId> pages) {
  const auto is_dropped = [&](PageId id) { return state_.residency.pages[id].is_dropped(); };
  if (std::ranges::any_of(pages, is_dropped)) end_watch();
  end_droppability(pages);
}

void TensorTracker::end_droppability(std::span<const PageId> pages) {
  for (const PageId id : pages) {
    if (std::exchange(state_.residency.pages[id].droppable, false))
      state_.table.set_dead(id, false);
  }
}

void TensorTracker::keep_occupied() {
  catch_up();
  state_.table.for_each_region([&](const Region& region) {
    for (std::size_t i = 0; region.has_tensor_reports && i < region.pages.size(); ++i) {
      const PageId id = region.pages[i];
      if (state_.table.tensors.overlaps({region.starts[i], state_.residency.pages[id].bytes}))
        keep({&id, 1});
    }
  });
}

void TensorTracker::stop() {
  stopped_ = true;
  state_.table.tensors = {};
  freed_ = {};
  state_.residency.pages.for_each([&](PageId id, const PageState& /*page*/) { keep({&id, 1}); });
}

void TensorTracker::forget(Span range) {
  catch_up();
  freed_.erase(range);
  state_.table.tensors.erase(range);
}

void TensorTracker::drop_long_dead(Lock& lock) {
  const Residency& residency = state_.residency;
  const Clock::time_point died_before = Clock::now() - kLongestDeadOnHost;
  for (int drops = 0; has_had_droppable_ && drops < kMostDropsAtOnce; ++drops) {
    std::optional<PageId> found;
    residency.pages.for_each([&](PageId id, const PageState& page) {
      if (page.tier == Tier::host && page.can_drop() && !page.is_dropped() && !page.demanded &&
          residency.can_move(page) && state_.table[id].died_at < died_before) {
        found = id;
      }
    });
    if (!found || !state_.mapper.drop(lock, *found)) return;
  }
}

}  // namespace spillway
