// The learned policy, trained online.
//
// - The launch sequence is taken to repeat (sequence.hpp), which gives each page a next use.
// - The victim is a page that the loop does not use, or else the one with the furthest next use
//   for the cost of evicting it. So the same clean pages stream through a loop each time round.
// - Pages are fetched ahead, nearest first, within a window: a share of the budget that holds
//   what has been fetched and not yet used to the end. Without that bound a launching thread far
//   ahead of the GPU would have every page evicted after every use.
// - The window is lifted while the link could not otherwise bring the coming pages in time
//   (Kimbrel et al.'s forestall). That keeps the link busy through a run of hits, and spreads the
//   streamed pages evenly around the loop.
// - A kernel too quick to have read half of an allocation reads it in place (kernel_costs.hpp),
//   until such reads within one turn of the loop add up to the cost of a move.
// - Where launches prove not to repeat (regime.hpp), the victim is the page least worth keeping by
//   its history (reuse_model.hpp), and only what has always followed the latest launch is fetched
//   ahead.
#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>
#include <utility>

#include "policy/kernel_costs.hpp"
#include "policy/policy.hpp"
#include "policy/regime.hpp"
#include "policy/reuse_model.hpp"
#include "policy/sequence.hpp"

namespace spillway {
namespace {

constexpr double kSparseShare = 0.5;
// Seconds. A display stands still while a kernel runs, and its watchdog ends one that takes a few.
constexpr double kLongestInPlace = 0.1;
// Knowing nothing, it moves: that mistake costs one copy, the other up to seventy.
constexpr double kUnknownTraffic = std::numeric_limits<double>::infinity();
// Allocators shuffle small blocks between turns of a loop, so these do not identify a step.
constexpr Bytes kSmallExtent = 2 * kMiB;
constexpr std::uint64_t kHorizon = 2048;
constexpr std::uint64_t kWholeTurn = std::numeric_limits<std::uint64_t>::max();
constexpr double kUsableShareOfLink = 0.9;
constexpr std::uint64_t kLaunchesPerJudgement = 32;
constexpr double kSecondsPerJudgement = 1e-3;
constexpr std::size_t kMaxNeeds = 8;
constexpr std::uint64_t kShortestTurn = 256;

Bytes window_of(const Residency& residency) { return std::min(residency.budget / 10, 2 * kGiB); }

bool is_missing(const PageState& page) {
  return page.tier == Tier::host && !page.moving && !page.fixed;
}

class Learned final : public Policy {
 public:
  void added(PageId page) override {
    sequence_.added(page);
    reuse_.added(page, sequence_.now());
    regime_.added(page);
    notes_.reset(page);
  }

  Advice used(const Use& use) override {
    std::uint64_t signature = use.kernel;
    Bytes significant = 0;
    for (const Use::Extent& extent : use.extents) {
      if (extent.bytes <= kSmallExtent) continue;
      signature = hash_combine(signature, extent.address);
      significant += extent.bytes;
    }

    Advice advice;
    double traffic = use.traffic ? static_cast<double>(*use.traffic) : kUnknownTraffic;
    if (!use.traffic && significant != 0) {
      const std::uint64_t key = hash_combine(hash_combine(use.kernel, use.shape), significant) | 1U;
      const KernelCosts::Estimate estimate = costs_.launched(key);
      traffic = estimate.traffic.value_or(kUnknownTraffic);
      advice.seconds = estimate.seconds;
      if (estimate.wants_timing) advice.timing_key = key;
    }

    const bool too_long = use.kernel != 0 && traffic > kLongestInPlace * link_rate_;
    auto page = use.pages.begin();
    for (const Use::Extent& extent : use.extents) {
      const double share = traffic / static_cast<double>(extent.bytes);
      for (const auto end = page + extent.pages; page != end; ++page) {
        notes_[*page].extent = extent.bytes;
        notes_[*page].bytes = extent.bytes / extent.pages;
        if (too_long || share >= kSparseShare || adds_up(*page, share))
          advice.move.push_back(*page);
      }
    }
    sequence_.record(signature, 1 + static_cast<double>(significant) / kMiB,
                     std::max(advice.seconds, use.seconds_since_last), advice.move);
    const bool foreseen = sequence_.foresaw_latest();
    for (const PageId id : advice.move) {
      reuse_.used(id, sequence_.now());
      regime_.used(id, notes_[id].bytes, foreseen);
    }
    return advice;
  }

  void timed(const Timing& timing, const Rates& rates) override {
    link_rate_ = rates.link;
    costs_.timed(timing, rates);
  }

  std::vector<Need> upcoming(const Residency& residency) override {
    const bool behind = regime_.is_loop() && is_behind(residency);
    const Bytes window = behind ? residency.budget / 2 : window_of(residency);
    std::vector<Need> needs;
    Bytes filled = residency.fetched_in_flight;
    ++walk_;
    const auto visit = [&](PageId id, std::uint64_t distance, double /*seconds*/ = 0) {
      const PageState& page = residency.pages[id];
      if ((!is_missing(page) && !page.awaiting_use) || !first_visit(id)) return true;
      if (filled >= window) return false;
      filled += page.bytes;
      if (is_missing(page)) needs.push_back({id, distance});
      return needs.size() < kMaxNeeds;
    };
    if (regime_.is_loop()) {
      sequence_.walk_ahead(behind ? kWholeTurn : kHorizon, visit);
    } else {
      sequence_.walk_habit(Sequence::Habit::sure, visit);
    }
    return needs;
  }

  Choice choose_victim(const Residency& residency, std::uint64_t distance, bool patient) override {
    const Choice choice = regime_.is_loop() ? furthest_in_loop(residency, distance, patient)
                                            : least_worth_keeping(residency, distance);
    if (choice.victim) regime_.evicted(*choice.victim, residency);
    return choice;
  }

 private:
  struct Notes {
    double debt = 0;  // read in place since turn_start, in moves of the page
    std::uint64_t turn_start = 0;
    std::uint64_t busy_until = 0;
    std::uint64_t walk = 0;
    Bytes extent = 0;  // of its last use
    Bytes bytes = 0;   // its share of that
  };

  Choice least_worth_keeping(const Residency& residency, std::uint64_t distance) {
    reuse_.refit(residency, sequence_.now());
    ++walk_;
    sequence_.walk_habit(Sequence::Habit::likely, [&](PageId id, std::uint64_t) {
      notes_[id].walk = walk_;
      return true;
    });
    std::optional<std::tuple<bool, double, PageId>> least;
    residency.pages.for_each([&](PageId id, const PageState& page) {
      const bool coming = notes_[id].walk == walk_;
      if (!residency.can_evict(page) || (coming && distance != 0)) return;
      const int copies = page.has_host_copy ? 1 : 2;
      const std::tuple candidate{coming, copies * reuse_.worth(id, sequence_.now()), id};
      if (!least || candidate < *least) least = candidate;
    });
    if (!least) return {};
    return {.victim = std::get<PageId>(*least)};
  }

  Choice furthest_in_loop(const Residency& residency, std::uint64_t distance, bool patient) {
    // Pages that the loop does not use go first.
    struct Candidate {
      bool unused = false;
      double score = std::numeric_limits<double>::lowest();
      std::optional<PageId> page;
      bool operator<(const Candidate& other) const {
        return std::tie(unused, score) < std::tie(other.unused, other.score);
      }
    };
    Candidate best;
    Candidate best_at_hand;
    residency.pages.for_each([&](PageId id, const PageState& page) {
      if (!residency.can_evict(page)) return;
      const std::optional<std::uint64_t> next = sequence_.next_use(id);
      if (next && distance != 0 && (*next <= distance || page.awaiting_use)) return;
      const Candidate candidate{!next,
                                worth_evicting(id, page, next) / eviction_cost(residency, id), id};
      best = std::max(best, candidate);
      if (!residency.needs_new_frame(page)) best_at_hand = std::max(best_at_hand, candidate);
    });

    Choice choice;
    // A fetch ahead is not worth stalling the link for. The frame is made on the side.
    if (distance != 0 && best.page != best_at_hand.page) {
      choice.wanted_frame = residency.pages[*best.page].bytes;
      best = best_at_hand;
    }
    const bool gpu_has_backlog = residency.fetched_in_flight > window_of(residency);
    if (!best.unused && patient && gpu_has_backlog && !is_behind(residency)) return choice;
    choice.victim = best.page;
    choice.returns = !best.unused;
    return choice;
  }

  bool first_visit(PageId page) { return std::exchange(notes_[page].walk, walk_) != walk_; }

  [[nodiscard]] double worth_evicting(PageId id, const PageState& page,
                                      std::optional<std::uint64_t> next_use) const {
    // Age counts for little: the first turn of a long loop has no next uses either, and there
    // the oldest page is the next one needed.
    if (!next_use) return std::sqrt(std::sqrt(static_cast<double>(sequence_.age(id))));
    const auto distance = static_cast<double>(*next_use);
    return page.awaiting_use ? -1 / (distance + 1) : distance;
  }

  // In fetches of the same bytes.
  [[nodiscard]] double eviction_cost(const Residency& residency, PageId id) const {
    const PageState& page = residency.pages[id];
    const double leaving = page.has_host_copy ? 0 : residency.needs_new_frame(page) ? 3 : 1;
    const double mapping = static_cast<double>(4 * kMiB) / static_cast<double>(page.bytes);
    // Streaming a large allocation takes room for all of it at once.
    const double bulk =
        static_cast<double>(notes_[id].extent) / static_cast<double>(window_of(residency) + 1);
    return 1 + leaving + mapping + 4 * std::min(bulk * bulk, 1.0);
  }

  // Whether some coming page would be late even if the link never rested from now on. The answer
  // takes a walk around the loop, so it is kept until launches or work in flight have changed it.
  bool is_behind(const Residency& residency) {
    if (sequence_.now() - judged_at_ < kLaunchesPerJudgement &&
        std::abs(residency.seconds_in_flight - judged_backlog_) < kSecondsPerJudgement) {
      return behind_;
    }
    judged_at_ = sequence_.now();
    judged_backlog_ = residency.seconds_in_flight;
    behind_ = false;
    Bytes missing = residency.arriving_bytes;
    ++walk_;
    sequence_.walk_ahead(kWholeTurn, [&](PageId id, std::uint64_t, double seconds) {
      if (!is_missing(residency.pages[id]) || !first_visit(id)) return true;
      missing += residency.pages[id].bytes;
      behind_ = static_cast<double>(missing) >
                kUsableShareOfLink * residency.rates.link * (judged_backlog_ + seconds);
      return !behind_;
    });
    return behind_;
  }

  bool adds_up(PageId page, double share) {
    Notes& notes = notes_[page];
    const std::uint64_t now = sequence_.now();
    const std::uint64_t turn = std::max(sequence_.period(), kShortestTurn);
    if (now - notes.turn_start >= turn) {
      notes.turn_start = now;
      notes.debt = 0;
    }
    notes.debt += share;
    if (notes.debt >= 1) notes.busy_until = now + 2 * turn;
    return now < notes.busy_until;
  }

  Sequence sequence_;
  KernelCosts costs_;
  double link_rate_ = 0;
  ReuseModel reuse_;
  Regime regime_;
  PerPage<Notes> notes_;
  std::uint64_t walk_ = 0;
  bool behind_ = false;
  std::uint64_t judged_at_ = 0;
  double judged_backlog_ = 0;
};

}  // namespace

std::unique_ptr<Policy> make_learned() { return std::make_unique<Learned>(); }

}  // namespace spillway
