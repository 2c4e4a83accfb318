#include "tools/replay/model_machine.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

namespace spillway {
namespace {

// Measured on an H100 with driver 580.
constexpr double kGateSeconds = 2e-6;
constexpr double kHostMappingRate = 67e9;
constexpr double kHostUnmappingRate = 150e9;
// The driver takes one mapping call at a time, so a host frame's also waits for a device frame's.
constexpr double kMappingCallSeconds = 2e-4;
constexpr double kDuplexGain = 1.6;  // both directions over one: 1.25 on an H100, 1.85 on an H200

double occupy(double& free_at, double from, double seconds) {
  return free_at = std::max(free_at, from) + seconds;
}

// When the interval that is under way at `time` ends, of some that are listed by end and start.
double after_current(const std::map<double, double>& intervals, double time) {
  const auto current = intervals.upper_bound(time);
  return current != intervals.end() && current->second < time ? current->first : time;
}

double size_of(const PageState& page) { return static_cast<double>(page.bytes); }

}  // namespace

ModelMachine::Totals ModelMachine::Totals::operator-(const Totals& earlier) const {
  return {seconds - earlier.seconds,
          fetched - earlier.fetched,
          prefetched - earlier.prefetched,
          written_back - earlier.written_back,
          read_in_place - earlier.read_in_place,
          peak_pinned,
          written_ahead - earlier.written_ahead};
}

ModelMachine::ModelMachine(PolicyKind kind, Residency& residency)
    : residency_(residency),
      policy_(make_policy(kind)),
      request_{.fetch_slots = kFetchers, .evict_slots = kEvictors} {
  residency_.host_limit = ~Bytes{0} / 2;
}

ModelMachine::Totals ModelMachine::totals() const {
  Totals totals = totals_;
  totals.seconds = std::max(now_, gpu_free_);
  return totals;
}

void ModelMachine::add(PageId id, bool is_for_cache) {
  PageState& page = residency_.pages[id];
  residency_.page_bytes = std::max(residency_.page_bytes, page.bytes);
  page.blank = residency_.device_bytes + page.bytes > residency_.budget;
  page.tier = page.blank ? Tier::host : Tier::device;
  page.droppable = is_for_cache && policy_->moves_pages();
  page.stored = Stored::no;
  residency_.charge(page.tier, page.bytes);
  peak_ = std::max(peak_, residency_.device_bytes);
  notes_.reset(id);
  policy_->added(id);
  if (!page.blank) return;
  paging_ = policy_->moves_pages();
  has_spilled_ = true;
  if (page.droppable) {
    page.stored = Stored::empty;
    set_dead(id, true);
  } else if (!residency_.take_spare_frame(page.bytes)) {
    pass_time(make_frame(now_, page.bytes));
  }
}

double ModelMachine::make_frame(double from, Bytes bytes) {
  residency_.pinned_bytes += bytes;
  totals_.peak_pinned = std::max(totals_.peak_pinned, residency_.pinned_bytes);
  const double start = std::max(frames_free_, from);
  frames_.erase(frames_.begin(), frames_.upper_bound(now_));
  frames_.emplace(occupy(frames_free_, from, static_cast<double>(bytes) / residency_.rates.frames),
                  start);
  return frames_free_;
}

// A move ends with a mapping call, which the driver does not take while it makes a host frame.
void ModelMachine::end_move_at(double time, const std::function<void()>& conclude) {
  events_.emplace(time,
                  [this, conclude] { events_.emplace(after_current(frames_, now_), conclude); });
}

void ModelMachine::remove(PageId id) {
  PageState& page = residency_.pages[id];
  page.fixed = true;
  while (page.moving || page.pins != 0) next_event();
  residency_.refund(page.tier, page.bytes);
  if ((page.tier == Tier::host && !page.is_stored()) || page.has_host_copy)
    ++residency_.spare_host_frames[page.bytes];
  page.tier = Tier::none;
  std::erase(expected_, id);
}

void ModelMachine::set_dead(PageId id, bool dead) {
  residency_.set_dead(id, dead, notes_[id].mapped);
  if (dead) std::erase(expected_, id);
}

void ModelMachine::expect_use(PageId id) {
  if (residency_.pages[id].dead && std::ranges::count(expected_, id) == 0) expected_.push_back(id);
}

void ModelMachine::think(double seconds) {
  if (std::exchange(has_spilled_, false) && paging_) plan();
  pass_time(now_ + seconds);
}

void ModelMachine::submit(Launch launch) {
  think(kLaunchSeconds + (paging_ ? kGateSeconds : 0));
  Advice advice;
  if (paging_) {
    Use& use = launch.use;
    use.unknown_reach = launch.unknown_reach;
    holds_window_ = use.unknown_reach && windows_.is_open(residency_) && !windows_.needs_gaps();
    windows_.describe(use);
    policy_->used(use, residency_, advice);
    windows_.launched(use, launch.seconds, residency_);
    residency_.add_new_pages(
        expected_, advice.move, [](PageId /*id*/) { return true; },
        [](PageId /*id*/) { return false; });
    await(advice.move);
  }
  for (const PageId id : std::exchange(expected_, {})) set_dead(id, false);
  Pins pins{.pages = launch.reached};
  residency_.pin(pins);
  if (launch.unknown_reach) residency_.pin_more(pins, advice.move);
  if (holds_window_) {
    plan();
    pass_time(gpu_free_ - Windows::kReleaseAheadSeconds);
    holds_window_ = false;
  }
  if (launch.unknown_reach) residency_.pin_everything(pins);
  for (const PageId id : launch.reached) make_usable(id);
  if (residency_.host_bytes != 0 && (launch.unknown_reach || residency_.any_address_stored)) {
    residency_.pages.for_each([&](PageId id, const PageState& page) {
      if (launch.unknown_reach || page.address_stored) make_usable(id);
    });
  }
  run(launch, advice, std::move(pins));
}

void ModelMachine::await(const std::vector<PageId>& pages) {
  const auto done = [&] {
    return std::ranges::all_of(pages, [&](PageId id) { return residency_.pages[id].is_settled(); });
  };
  if (done()) return;
  request_.demand = pages;
  for (const PageId id : pages) residency_.pages[id].demanded = true;
  plan();
  const auto gap_is_in_use = [&] {
    return windows_.needs_gaps() && residency_.in_flight == 0 &&
           residency_.arriving_bytes + residency_.leaving_bytes != 0;
  };
  while ((!done() || gap_is_in_use()) && !events_.empty()) next_event();
  for (const PageId id : pages) residency_.pages[id].demanded = false;
  request_.demand = {};
}

void ModelMachine::make_usable(PageId id) {
  PageState& page = residency_.pages[id];
  while (page.moving && writing_ahead_ != id) next_event();
  // A scratch frame is the device's, which is quick to map.
  if (page.tier != Tier::host || page.is_dropped()) return;
  if (std::exchange(page.stored, Stored::no) == Stored::empty &&
      !residency_.take_spare_frame(page.bytes)) {
    pass_time(make_frame(now_, page.bytes));
    return make_usable(id);
  }
  if (!notes_[id].mapped) map_on_host(id);
  pass_time(notes_[id].mapped_at);
}

void ModelMachine::map_on_host(PageId id) {
  PageState& page = residency_.pages[id];
  page.blank = false;
  notes_[id].mapped = true;
  notes_[id].mapped_at =
      occupy(mapping_free_, now_, kMappingCallSeconds + size_of(page) / kHostMappingRate);
}

void ModelMachine::run(const Launch& launch, const Advice& advice, Pins pins) {
  residency_.start(pins, launch.use.pages, advice.seconds);
  for (const PageId id : launch.written) notes_[id].changed = true;

  const double start = std::max(gpu_free_, now_);
  std::vector<PageId> read = launch.use.pages;
  std::ranges::copy_if(launch.scattered, std::back_inserter(read),
                       [&](PageId id) { return std::ranges::count(launch.use.pages, id) == 0; });
  const double in_place = residency_.fraction_on_host(read) * launch.in_place_bytes;
  gpu_free_ = start + std::max(launch.seconds, in_place / residency_.rates.link);
  if (launch.unknown_reach) unknown_ends_ = gpu_free_;
  kernels_.erase(kernels_.begin(), kernels_.upper_bound(now_));
  kernels_.emplace(gpu_free_, start);
  // It takes its share of the link from whatever is fetched next.
  if (in_place > 0) occupy(inbound_free_, now_, in_place / residency_.rates.link);
  totals_.read_in_place += static_cast<Bytes>(in_place);

  Timing timing =
      advice.timing_key != 0 ? Timing::of(advice.timing_key, launch.use, residency_) : Timing();
  timing.seconds = gpu_free_ - start;
  events_.emplace(gpu_free_, [this, timing, pins = std::move(pins)]() mutable {
    residency_.unpin(pins);
    if (timing.key != 0) policy_->timed(timing, residency_.rates);
  });
}

void ModelMachine::pass_time(double until) {
  while (!events_.empty() && events_.begin()->first <= until) next_event();
  now_ = std::max(now_, until);
}

void ModelMachine::next_event() {
  const auto event = events_.extract(events_.begin());
  now_ = std::max(now_, event.key());
  event.mapped()();
  if (paging_) plan();
}

void ModelMachine::plan() {
  std::map<Bytes, int> spares = residency_.spare_host_frames;
  const std::optional<double> unsubmitted = holds_window_ ? 0 : windows_.expected_rest();
  const double submitted = std::max(gpu_free_ - std::max(now_, unknown_ends_), 0.0);
  const Bytes capacity =
      unsubmitted ? Windows::capacity(submitted + *unsubmitted, residency_) : kUnlimited;
  const auto unmapped = static_cast<Bytes>(std::max(mapping_free_ - now_, 0.0) * kHostMappingRate);
  request_.fetch_bytes = minus_or_zero(capacity, residency_.arriving_bytes);
  request_.evict_bytes = minus_or_zero(capacity, residency_.leaving_bytes + unmapped);
  request_.may_write_ahead = !writing_ahead_;
  request_.moves_in_gaps = windows_.needs_gaps();
  const Plan planned = plan_moves(*policy_, residency_, request_);
  peak_ = std::max(peak_, residency_.device_bytes);
  for (const Move& move : planned.moves) {
    const PageState& page = residency_.pages[move.page];
    if (move.reason == Reason::write_ahead) {
      write_ahead(move.page);
    } else if (move.to == Tier::device) {
      fetch(move);
    } else {
      evict(move,
            page.has_host_copy || page.can_drop() || move.frame_from || spares[page.bytes]-- > 0);
    }
  }
  // One that is being made absorbs the order.
  if (frames_free_ > now_ || planned.frames.count == 0) return;
  const Bytes bytes = planned.frames.bytes;
  events_.emplace(make_frame(now_, bytes),
                  [this, bytes] { ++residency_.spare_host_frames[bytes]; });
}

double ModelMachine::copy(double& free_at, double from, Bytes bytes) {
  const double rate = residency_.rates.link;
  const auto size = static_cast<double>(bytes);
  const double start = std::max(free_at, from);
  return free_at =
             std::max(start + size / rate, occupy(duplex_free_, from, size / (kDuplexGain * rate)));
}

void ModelMachine::fetch(const Move& move) {
  const PageState& page = residency_.pages[move.page];
  const Notes& notes = notes_[move.page];
  double end = now_;
  if (notes.mapped) {
    // It goes ahead of the mappings that wait, which end that much later.
    const double seconds = kMappingCallSeconds + size_of(page) / kHostUnmappingRate;
    end = std::max(end, notes.mapped_at);
    // In a gap the copy runs beside it.
    if (residency_.in_flight != 0 || !windows_.needs_gaps()) end += seconds;
    occupy(mapping_free_, now_, seconds);
  }
  const bool empty = page.blank || page.dead;
  if (!empty) {
    end = copy(inbound_free_, end, page.bytes);
    totals_.fetched += page.bytes;
    if (move.reason != Reason::demand) totals_.prefetched += page.bytes;
  }
  --request_.fetch_slots;
  end_move_at(end + kMoveSeconds, [this, empty, id = move.page] {
    ++request_.fetch_slots;
    const bool keeps_copy = !empty && notes_[id].rewrites < kRewritesToBeUsual;
    const bool had_frame = !residency_.pages[id].is_stored();
    residency_.end_move(
        id, {.is_mapped = true, .has_host_frame = keeps_copy, .changed = notes_[id].rewrites != 0});
    if (had_frame && !keeps_copy) ++residency_.spare_host_frames[residency_.pages[id].bytes];
    notes_[id].changed = notes_[id].mapped = false;
    notes_[id].was_copied_in = !empty;
  });
}

void ModelMachine::write_ahead(PageId id) {
  const Bytes bytes = residency_.pages[id].bytes;
  writing_ahead_ = id;
  Notes& notes = notes_[id];
  if (notes.was_copied_in) notes.rewrites = notes.changed ? notes.rewrites + 1 : 0;
  notes.changed = false;
  notes.written_ahead = true;
  totals_.written_back += bytes;
  totals_.written_ahead += bytes;
  events_.emplace(copy(outbound_free_, now_ + kMoveSeconds, bytes), [this, id] {
    residency_.end_write_ahead(id, true);
    writing_ahead_.reset();
  });
}

void ModelMachine::evict(const Move& move, bool has_frame) {
  const PageState& page = residency_.pages[move.page];
  Notes& notes = notes_[move.page];
  // Its fingerprint has to wait for a kernel that fills the GPU.
  double end = (page.dead ? now_ : after_current(kernels_, now_)) + kMoveSeconds;
  if (!has_frame) end = make_frame(end, page.bytes);
  if (!page.dead && (notes.changed || !page.has_host_copy)) {
    end = copy(outbound_free_, end, page.bytes);
    totals_.written_back += page.bytes;
  }
  if (!std::exchange(notes.written_ahead, false) && notes.was_copied_in && !page.dead)
    notes.rewrites = notes.changed ? notes.rewrites + 1 : 0;
  --request_.evict_slots;
  end_move_at(end, [this, move, dead = page.dead, drops = page.can_drop()] {
    ++request_.evict_slots;
    const PageState& left = residency_.pages[move.page];
    if (drops && left.has_host_copy) ++residency_.spare_host_frames[left.bytes];
    residency_.end_move(
        move.page,
        {.was_dead = dead, .was_dropped = drops, .changed = notes_[move.page].rewrites != 0});
    if (!move.returns && !dead) map_on_host(move.page);
  });
}

}  // namespace spillway
