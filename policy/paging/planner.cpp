#include "policy/paging/planner.hpp"

#include <utility>

namespace spillway {
namespace {

class Planner {
 public:
  Planner(Policy& policy, Residency& residency, const PlanRequest& request)
      : policy_(policy), residency_(residency), request_(request) {}

  Plan plan() && {
    if (make_room(0, 0, Reason::budget) && serve_demand() && residency_.host_bytes != 0) {
      fetch_ahead();
      if (residency_.all_will_fit()) bring_everything_back();
    }
    if (request_.may_write_ahead && request_.evict_slots > 0) write_ahead();
    if (policy_.rations_frames()) plan_.frames = frames_to_make(residency_, run_out_);
    return std::move(plan_);
  }

 private:
  bool serve_demand() {
    bool served = true;
    for (const PageId id : request_.demand) {
      const PageState& page = residency_.pages[id];
      if (page.tier != Tier::host || page.moving || page.fixed) continue;
      if (!residency_.can_move(page)) {
        served = false;
      } else if (!fetch({id, 0}, Reason::demand)) {
        return false;
      }
    }
    return served;
  }

  void fetch_ahead() {
    if (residency_.unknown_in_flight != 0) return;
    for (const Need& need : policy_.upcoming(residency_)) {
      const PageState& page = residency_.pages[need.page];
      if (page.demanded || !residency_.can_move(page)) continue;
      if (!fetch(need, Reason::predicted)) return;
    }
  }

  // One page at a time fills the link, and an eviction may need it at any moment.
  void write_ahead() {
    const std::optional<PageId> id = request_.moves_in_gaps ? victim_of_gap() : page_to_clean();
    if (!id) return;
    plan_.moves.push_back({*id, Tier::host, Reason::write_ahead});
    residency_.begin_write_ahead(*id);
  }

  std::optional<PageId> victim_of_gap() {
    if (request_.demand.empty() || residency_.unknown_in_flight == 0) return {};
    for (const PageId id : policy_.likely_victims(residency_)) {
      const PageState& page = residency_.pages[id];
      if (!page.moving && !page.dead && !page.has_copy() && !residency_.needs_new_frame(page))
        return id;
    }
    return {};
  }

  // Only while nothing else is written back.
  std::optional<PageId> page_to_clean() {
    if (residency_.host_bytes == 0 || residency_.all_will_fit()) return {};
    bool is_writing = false;
    residency_.pages.for_each([&](PageId /*id*/, const PageState& page) {
      is_writing = is_writing || (page.moving && page.tier == Tier::device && !page.dead &&
                                  !page.has_good_copy());
    });
    return is_writing ? std::nullopt : policy_.page_to_clean(residency_);
  }

  // Moves for later launches must end with the window.
  static bool take_from_window(Bytes& left, Bytes bytes, Reason reason) {
    if (bytes > left && (reason == Reason::predicted || reason == Reason::room)) return false;
    left = minus_or_zero(left, bytes);
    return true;
  }

  void bring_everything_back() {
    residency_.pages.for_each([&](PageId id, const PageState& page) {
      if (request_.fetch_slots > 0 && waiting_ == 0 && page.tier == Tier::host &&
          residency_.can_move(page)) {
        fetch({id, 0}, Reason::room);
      }
    });
  }

  // Starts the fetch or sets room aside for it. False if later needs must wait as well.
  bool fetch(const Need& need, Reason reason) {
    const Bytes bytes = residency_.pages[need.page].bytes;
    if (!make_room(bytes, need.seconds, reason)) return false;
    const bool fits_now = residency_.device_bytes + bytes <= residency_.budget;
    if (waiting_ == 0 && fits_now && request_.fetch_slots > 0 &&
        take_from_window(request_.fetch_bytes, bytes, reason)) {
      --request_.fetch_slots;
      begin({need.page, Tier::device, reason});
      return true;
    }
    set_aside_ += bytes;
    // Room for one more than can run keeps the link fed. Any more would only stand empty.
    return ++waiting_ <= request_.fetch_slots;
  }

  bool make_room(Bytes bytes, double seconds_ahead, Reason reason) {
    while (residency_.device_bytes - residency_.leaving_bytes + set_aside_ + bytes >
           residency_.expected_budget()) {
      if (request_.evict_slots == 0 || residency_.unknown_in_flight != 0 ||
          !take_from_window(request_.evict_bytes, residency_.page_bytes, reason)) {
        return false;
      }
      const bool may_wait = request_.waits_for_better_victim && reason != Reason::budget;
      const Choice choice = choose_victim({bytes, seconds_ahead, may_wait}, reason);
      if (!choice.victim) return false;
      --request_.evict_slots;
      // The victim may be smaller than the page that was allowed for.
      request_.evict_bytes +=
          minus_or_zero(residency_.page_bytes, residency_.pages[*choice.victim].bytes);
      // A loop evicts the same pages each time round, so a few copies are enough for it.
      if (choice.is_foreseen) residency_.pages[*choice.victim].lost_copy = false;
      evict({*choice.victim, Tier::host, reason, choice.returns});
    }
    return true;
  }

  // While the live pages fit, only dead ones should leave. Then no byte moves and no RAM is pinned.
  Choice choose_victim(const Room& room, Reason reason) {
    if (!live_pages_fit_) live_pages_fit_ = live_pages_fit();
    if (*live_pages_fit_) {
      residency_.evicts_only_dead = true;
      const Choice dead = policy_.choose_victim(residency_, {room.bytes, room.seconds_ahead});
      residency_.evicts_only_dead = false;
      const bool can_wait =
          reason == Reason::predicted || (room.may_wait && residency_.in_flight != 0);
      if (dead.victim || can_wait) return dead;
    }
    return policy_.choose_victim(residency_, room);
  }

  // False if no page is droppable.
  [[nodiscard]] bool live_pages_fit() const {
    Bytes live = 0;
    bool any_droppable = false;
    residency_.pages.for_each([&](PageId /*id*/, const PageState& page) {
      any_droppable = any_droppable || page.droppable;
      if (page.demanded || !(page.can_drop() || page.dying)) live += page.bytes;
    });
    return any_droppable && live <= residency_.expected_budget();
  }

  void evict(Move move) {
    const PageState& page = residency_.pages[move.page];
    const bool takes_frame = !page.has_copy() && !page.can_drop();
    if (policy_.rations_frames() && residency_.needs_new_frame(page)) {
      const std::map<Bytes, PageId> donors = copies_to_give_up(residency_);
      if (const auto donor = donors.find(page.bytes); donor != donors.end()) {
        move.frame_from = donor->second;
        PageState& giver = residency_.pages[donor->second];
        giver.lost_copy = giver.has_good_copy();
        if (giver.lost_copy) residency_.lost_copy_bytes += giver.bytes;
        giver.has_host_copy = false;
      }
    }
    begin(move);
    if (takes_frame && !residency_.spare_host_frames.contains(page.bytes)) run_out_ = page.bytes;
  }

  void begin(const Move& move) {
    plan_.moves.push_back(move);
    residency_.begin_move(move.page);
  }

  Policy& policy_;
  Residency& residency_;
  PlanRequest request_;
  Plan plan_;
  Bytes set_aside_ = 0;
  int waiting_ = 0;
  Bytes run_out_ = 0;                   // a size of host frame that has no spare left
  std::optional<bool> live_pages_fit_;  // worked out for the first eviction
};

}  // namespace

const char* name_of(Reason reason) {
  switch (reason) {
    case Reason::demand:
      return "demand";
    case Reason::predicted:
      return "predicted";
    case Reason::budget:
      return "budget";
    case Reason::write_ahead:
      return "ahead";
    case Reason::room:
      break;
  }
  return "room";
}

Plan plan_moves(Policy& policy, Residency& residency, const PlanRequest& request) {
  return Planner(policy, residency, request).plan();
}

}  // namespace spillway
