// The learned policy, trained online.
//
// - The launch sequence is taken to repeat (sequence.hpp), which gives each page a next use.
// - The victim is a page that the loop does not use, or else the one with the furthest next use
//   for the cost of evicting it. So the same clean pages stream through a loop each time round.
// - Pages are fetched ahead, nearest first, within a window: a share of the budget that holds
//   what has been fetched and not yet used to the end. Without that bound a launching thread far
//   ahead of the GPU would have every page evicted after every use.
// - A kernel too quick to have read half of an allocation reads it in place (kernel_costs.hpp),
//   until such reads within one turn of the loop add up to the cost of a move.
#include <algorithm>
#include <cmath>
#include <limits>

#include "policy/kernel_costs.hpp"
#include "policy/policy.hpp"
#include "policy/sequence.hpp"

namespace spillway {
namespace {

constexpr double kSparseShare = 0.5;
// Knowing nothing, it moves: that mistake costs one copy, the other up to seventy.
constexpr double kUnknownTraffic = std::numeric_limits<double>::infinity();
// Allocators shuffle small blocks between turns of a loop, so these do not identify a step.
constexpr Bytes kSmallExtent = 2 * kMiB;
constexpr std::uint64_t kHorizon = 2048;
constexpr std::size_t kMaxNeeds = 8;
constexpr std::uint64_t kShortestTurn = 256;

Bytes window_of(const Residency& residency) { return std::min(residency.budget / 10, 2 * kGiB); }

// In fetches of the same bytes. A first write-back also has to make a host frame.
double eviction_cost(const PageState& page) {
  const double fixed_part = static_cast<double>(4 * kMiB) / static_cast<double>(page.bytes);
  if (page.usually_written) return 2 + fixed_part;
  return (page.has_host_copy ? 1 : 4) + fixed_part;
}

class Learned final : public Policy {
 public:
  void added(PageId page) override {
    sequence_.added(page);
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
      if (estimate.wants_timing) advice.timing_key = key;
    }

    auto page = use.pages.begin();
    for (const Use::Extent& extent : use.extents) {
      const double share = traffic / static_cast<double>(extent.bytes);
      for (const auto end = page + extent.pages; page != end; ++page) {
        if (share >= kSparseShare || adds_up(*page, share)) advice.move.push_back(*page);
      }
    }
    sequence_.record(signature, 1 + static_cast<double>(significant) / kMiB, advice.move);
    return advice;
  }

  void timed(const Timing& timing, const Rates& rates) override { costs_.timed(timing, rates); }

  std::vector<Need> upcoming(const Residency& residency) override {
    std::vector<Need> needs;
    const Bytes window = window_of(residency);
    Bytes filled = residency.fetched_in_flight;
    ++walk_;
    sequence_.walk_ahead(kHorizon, [&](PageId id, std::uint64_t distance) {
      const PageState& page = residency.pages[id];
      const bool missing = page.tier == Tier::host && !page.moving && !page.fixed;
      if ((!missing && !page.awaiting_use) || notes_[id].walk == walk_) return true;
      if (filled >= window) return false;
      notes_[id].walk = walk_;
      filled += page.bytes;
      if (missing) needs.push_back({id, distance});
      return needs.size() < kMaxNeeds;
    });
    return needs;
  }

  std::optional<Victim> victim(const Residency& residency, std::uint64_t distance,
                               bool patient) override {
    Best unused;
    Best furthest;
    residency.pages.for_each([&](PageId id, const PageState& page) {
      if (!residency.can_evict(page)) return;
      const std::optional<std::uint64_t> next = sequence_.next_use(id);
      if (!next) {
        // Age counts for little: the first turn of a long loop looks like this too, and there
        // the oldest page is the next one needed.
        const double staleness = std::sqrt(std::sqrt(static_cast<double>(sequence_.age(id))));
        unused.offer(id, staleness / eviction_cost(page));
      } else if (distance == 0 || (*next > distance && !page.awaiting_use)) {
        furthest.offer(id, page.awaiting_use ? -1 / static_cast<double>(*next + 1)
                                             : static_cast<double>(*next) / eviction_cost(page));
      }
    });
    if (unused.page) return Victim{.page = *unused.page, .returns = false};
    const bool window_full = residency.fetched_in_flight > window_of(residency);
    if (!furthest.page || (patient && window_full)) return std::nullopt;
    return Victim{.page = *furthest.page, .returns = true};
  }

 private:
  struct Notes {
    double debt = 0;  // read in place since turn_start, in moves of the page
    std::uint64_t turn_start = 0;
    std::uint64_t busy_until = 0;
    std::uint64_t walk = 0;
  };

  struct Best {
    std::optional<PageId> page;
    double score = 0;

    void offer(PageId candidate, double candidate_score) {
      if (page && candidate_score <= score) return;
      page = candidate;
      score = candidate_score;
    }
  };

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
  PerPage<Notes> notes_;
  std::uint64_t walk_ = 0;
};

}  // namespace

std::unique_ptr<Policy> make_learned() { return std::make_unique<Learned>(); }

}  // namespace spillway
