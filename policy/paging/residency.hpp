// Where pages are and what holds them there: all that a policy sees of the pager.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "support/base/units.hpp"

namespace spillway {

enum class PageId : std::uint32_t {};

// A vector indexed by PageId that grows on demand.
template <typename T>
class PerPage {
 public:
  T& operator[](PageId page) { return items_[static_cast<std::size_t>(page)]; }
  const T& operator[](PageId page) const { return items_[static_cast<std::size_t>(page)]; }

  [[nodiscard]] std::size_t size() const { return items_.size(); }
  [[nodiscard]] bool contains(PageId page) const {
    return static_cast<std::size_t>(page) < items_.size();
  }

  void reset(PageId page) {
    const auto index = static_cast<std::size_t>(page);
    if (index >= items_.size()) items_.resize(index + 1);
    items_[index] = T{};
  }

  template <typename Visit>
  void for_each(Visit visit) const {
    for (std::uint32_t index = 0; index < items_.size(); ++index) {
      visit(PageId{index}, items_[index]);
    }
  }

 private:
  std::vector<T> items_;
};

enum class Tier : std::uint8_t { none, device, host };

// Where a page on the host is if it has no frame there, and so cannot be mapped.
enum class Stored : std::uint8_t { no, empty, compressed, disk };

struct PageState {
  Bytes bytes = 0;
  Tier tier = Tier::none;  // where a moving page comes from
  std::uint32_t pins = 0;  // pieces of work in flight that reach it by their arguments
  bool moving = false;
  bool blank = false;      // unmapped since it last held anything, so there is nothing to copy
  bool dead = false;       // freed into a pool or a framework's cache, and not used since
  bool droppable = false;  // while it is dead it needs no frame; see TensorTracker
  bool dying = false;      // it will be dead when the work in flight has ended
  bool has_host_copy = false;
  bool written_ahead = false;   // that copy was made for its next eviction
  bool lost_copy = false;       // it gave up a good one, and would count as rewritten_bytes
  bool changes = false;         // when it last left the device, most of it had changed there
  bool awaiting_use = false;    // fetched, and not used since
  bool leaves_unused = false;   // it was awaiting use when its move began
  bool address_stored = false;  // all kernels reach it
  bool fixed = false;
  bool demanded = false;       // the launch that is being served needs it
  double used_at = 0;          // or made; on Residency::progress_seconds
  std::uint64_t last_use = 0;  // on Residency::uses
  Stored stored = Stored::no;
  bool has_stored_copy = false;
  Bytes packed_bytes = 0;  // of RAM, for its compressed form
  Bytes saved_bytes = 0;   // by that, when it was last stored

  [[nodiscard]] bool is_stored() const { return stored != Stored::no; }
  [[nodiscard]] bool can_drop() const { return dead && droppable; }
  [[nodiscard]] bool is_dropped() const { return can_drop() && stored == Stored::empty; }
  [[nodiscard]] bool has_copy() const { return has_host_copy || has_stored_copy; }
  // As far as is known, it would save a write-back.
  [[nodiscard]] bool has_good_copy() const {
    return has_host_copy && !dead && (!changes || written_ahead);
  }
  // Waiting for it would change nothing.
  [[nodiscard]] bool is_settled() const { return fixed || (tier == Tier::device && !moving); }
};

// No launch takes less.
inline constexpr double kLaunchSeconds = 3e-6;
// What a move takes beyond its copy: a fingerprint, and a device frame's mapping.
inline constexpr double kMoveSeconds = 2e-4;
// Of a copy that runs beside kernels, the part that the program is taken to feel: all of it where
// the link is the limit, and none where the GPU is.
inline constexpr double kFeltFraction = 0.5;

struct Rates {
  double link = 0;  // bytes a second
  double device = 0;
  double frames = 3.3e9;  // of making and mapping host frames; an H200's until it is measured

  // About the most that a kernel can have read or written in the time between its two events.
  [[nodiscard]] double traffic_in(double seconds) const {
    constexpr double kReachableFraction = 0.9;
    return std::max(seconds - kLaunchSeconds, 0.0) * kReachableFraction * device;
  }
};

// What some submitted work holds of the residency, until it has ended.
struct Pins {
  std::vector<PageId> pages;      // that it reaches; the same page may be listed twice
  bool follows_addresses = true;  // it also reaches every page whose address is stored
  bool pinned = false;
  bool unknown_reach = false;
  Bytes fetched = 0;
  double expected_seconds = 0;
};

// The live pager and replay's model both change pages' states only through this.
struct Residency {
  PerPage<PageState> pages;
  std::uint32_t in_flight = 0;
  std::uint32_t followers_in_flight = 0;  // of those; see Pins::follows_addresses
  std::uint32_t unknown_in_flight = 0;
  bool any_address_stored = false;
  bool evicts_only_dead = false;  // the planner sets this while it asks for such a victim

  Bytes page_bytes = 0;  // of the largest pages
  Bytes budget = 0;
  Bytes promised = 0;         // that the budget will grow by, once other processes have yielded
  Bytes device_bytes = 0;     // a moving page counts on both tiers
  Bytes host_bytes = 0;       // without copies of resident pages, which can be dropped
  Bytes host_limit = 0;       // for host_bytes
  Bytes lower_tier_room = 0;  // by which the tiers below let host_bytes exceed that
  Bytes pinned_bytes = 0;     // in host frames, with copies and spares
  Bytes lost_copy_bytes = 0;  // given up while they were still good; see host_frames.hpp
  Bytes rewritten_bytes = 0;  // unchanged, for want of such a copy, by pages that left unforeseen
  bool ram_is_plentiful = true;
  Bytes leaving_bytes = 0;       // of device_bytes
  Bytes fetched_in_flight = 0;   // fetched pages whose first use has not finished
  Bytes arriving_bytes = 0;      // of device_bytes
  double seconds_in_flight = 0;  // the sum of Advice::seconds
  double progress_seconds = 0;   // a clock that runs while the program's work gets on
  std::uint64_t uses = 0;        // pieces of work started so far
  Rates rates;
  std::map<Bytes, int> spare_host_frames;  // how many of each size are made and unused

  [[nodiscard]] Bytes total_bytes() const {
    return device_bytes + host_bytes - arriving_bytes - leaving_bytes;
  }
  [[nodiscard]] Bytes expected_budget() const { return budget + promised; }
  [[nodiscard]] bool all_will_fit() const { return total_bytes() <= expected_budget(); }
  [[nodiscard]] bool is_over_budget() const { return device_bytes - leaving_bytes > budget; }
  // Making a host frame takes ten times as long as filling it.
  [[nodiscard]] bool needs_new_frame(const PageState& page) const {
    return !page.has_copy() && !page.can_drop() && !spare_host_frames.contains(page.bytes);
  }
  [[nodiscard]] bool can_move(const PageState& page) const {
    return unknown_in_flight == 0 && page.pins == 0 && !page.moving && !page.fixed &&
           (!page.address_stored || followers_in_flight == 0);
  }
  [[nodiscard]] bool can_evict(const PageState& page) const {
    return page.tier == Tier::device && !page.demanded && can_move(page) &&
           (page.dead || !evicts_only_dead) &&
           host_bytes + page.bytes - page.saved_bytes <= host_limit + lower_tier_room;
  }

  [[nodiscard]] Bytes bytes_on_host(std::span<const PageId> among) const {
    Bytes on_host = 0;
    for (const PageId id : among) on_host += pages[id].tier == Tier::host ? pages[id].bytes : 0;
    return on_host;
  }

  [[nodiscard]] double fraction_on_host(std::span<const PageId> among) const {
    Bytes total = 0;
    for (const PageId id : among) total += pages[id].bytes;
    return static_cast<double>(bytes_on_host(among)) /
           static_cast<double>(std::max<Bytes>(total, 1));
  }

  // Adds the wanted pages of new tensors to a launch's demand. More than half the budget would push
  // out what the launch really uses, so beyond that it takes only those that cannot wait.
  void add_new_pages(std::span<const PageId> fresh, std::vector<PageId>& demand, auto is_wanted,
                     auto cannot_wait) const {
    Bytes left = budget / 2;
    for (const PageId id : fresh) {
      if (!is_wanted(id) || std::ranges::count(demand, id) != 0) continue;
      if (pages[id].bytes > left && !cannot_wait(id)) continue;
      left = minus_or_zero(left, pages[id].bytes);
      demand.push_back(id);
    }
  }

  void charge(Tier tier, Bytes bytes) { bytes_on(tier) += bytes; }
  void refund(Tier tier, Bytes bytes) { bytes_on(tier) -= bytes; }

  void pin(Pins& work) {
    work.pinned = true;
    ++in_flight;
    followers_in_flight += work.follows_addresses ? 1 : 0;
    for (const PageId id : work.pages) ++pages[id].pins;
  }

  // For work that is pinned.
  void pin_more(Pins& work, std::span<const PageId> more) {
    work.pages.insert(work.pages.end(), more.begin(), more.end());
    for (const PageId id : more) ++pages[id].pins;
  }

  void pin_everything(Pins& work) {
    if (!work.pinned) pin(work);
    if (!std::exchange(work.unknown_reach, true)) ++unknown_in_flight;
  }

  // From now on `into` stands for both, which are pinned.
  void merge(Pins& into, Pins& work) {
    into.pages.insert(into.pages.end(), work.pages.begin(), work.pages.end());
    work.pages.clear();
    if (work.unknown_reach) pin_everything(into);
    if (work.follows_addresses && !std::exchange(into.follows_addresses, true))
      ++followers_in_flight;
    into.fetched += std::exchange(work.fetched, 0);
    into.expected_seconds += std::exchange(work.expected_seconds, 0);
    unpin(work);
  }

  // It keeps its list of pages, and can be pinned again.
  void unpin(Pins& work) {
    if (std::exchange(work.pinned, false)) {
      --in_flight;
      followers_in_flight -= work.follows_addresses ? 1 : 0;
      for (const PageId id : work.pages) --pages[id].pins;
    }
    if (std::exchange(work.unknown_reach, false)) --unknown_in_flight;
    fetched_in_flight -= std::exchange(work.fetched, 0);
    seconds_in_flight -= std::exchange(work.expected_seconds, 0);
  }

  // Pinned work has been let through the gate, and will use these pages.
  void start(Pins& work, std::span<const PageId> used, double expected_seconds) {
    ++uses;
    for (const PageId id : used) {
      PageState& page = pages[id];
      if (std::exchange(page.awaiting_use, false)) work.fetched += page.bytes;
      page.written_ahead = false;
      page.used_at = progress_seconds;
      page.last_use = uses;
    }
    fetched_in_flight += work.fetched;
    seconds_in_flight += work.expected_seconds = expected_seconds;
  }

  void set_dead(PageId id, bool dead, bool is_mapped) {
    PageState& page = pages[id];
    page.dead = dead;
    page.dying = false;
    page.lost_copy = page.lost_copy && !dead;
    if (dead && page.tier == Tier::host && !page.moving && !is_mapped) page.blank = true;
  }

  void begin_move(PageId id) {
    PageState& page = pages[id];
    page.moving = true;
    page.leaves_unused = page.awaiting_use;
    page.awaiting_use = page.tier == Tier::host;
    bytes_on(other(page.tier)) += page.bytes;
    (page.tier == Tier::device ? leaving_bytes : arriving_bytes) += page.bytes;
    if (page.tier == Tier::device && !page.has_copy() && !page.can_drop())
      take_spare_frame(page.bytes);
  }

  // A resident page is copied to the host while it stays mapped. Work may go on changing it.
  void begin_write_ahead(PageId id) {
    pages[id].moving = true;
    if (!pages[id].has_host_copy) take_spare_frame(pages[id].bytes);
  }

  void end_write_ahead(PageId id, bool has_copy) {
    pages[id].moving = false;
    pages[id].has_host_copy = has_copy;
    pages[id].written_ahead = has_copy;
  }

  bool take_spare_frame(Bytes bytes) {
    const auto spare = spare_host_frames.find(bytes);
    if (spare == spare_host_frames.end()) return false;
    if (--spare->second == 0) spare_host_frames.erase(spare);
    return true;
  }

  struct MoveEnd {
    bool arrived = true;
    bool was_dead = false;  // when the move began
    bool is_mapped = false;
    bool has_host_frame = false;
    bool was_dropped = false;  // it left the device without taking a frame
    bool changed = false;      // see PageState::changes
  };

  void end_move(PageId id, const MoveEnd& end) {
    const bool arrived = end.arrived;
    PageState& page = pages[id];
    (page.tier == Tier::device ? leaving_bytes : arriving_bytes) -= page.bytes;
    if (arrived) page.tier = other(page.tier);
    page.changes = end.changed;
    if (std::exchange(page.lost_copy, false) && arrived && !end.changed)
      rewritten_bytes += page.bytes;
    bytes_on(other(page.tier)) -= page.bytes;
    page.moving = false;
    page.awaiting_use = page.awaiting_use && arrived;
    page.has_host_copy = page.tier == Tier::device && end.has_host_frame;
    page.written_ahead = false;
    if (page.tier == Tier::device) page.stored = Stored::no;
    if (arrived && end.was_dropped) page.stored = Stored::empty;
    page.blank = (page.blank || (arrived && end.was_dead)) && !end.is_mapped;
    if (!arrived && page.tier == Tier::device) page.saved_bytes = 0;
  }

 private:
  Bytes& bytes_on(Tier tier) { return tier == Tier::device ? device_bytes : host_bytes; }
  static Tier other(Tier tier) { return tier == Tier::device ? Tier::host : Tier::device; }
};

}  // namespace spillway
