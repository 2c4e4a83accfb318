// The learned policy: one model, whose costs are seconds.
//
// - Timings say how often a kernel reads a page (kernel_costs.hpp), and the program's past says
//   when the page will be used next (use_history.hpp).
// - A page's *worth* is what evicting it would cost, for each of its bytes and each second until
//   that use: reading it in place or fetching it again, writing it back, and making frames. The
//   page of least worth leaves. So the same clean pages stream through a loop each time round.
// - A page that is read often enough in one visit to repay a move is fetched, as late as the link
//   allows (Kimbrel et al.'s forestall), since room that stands ready takes other pages' places.
// - Any other page is read in place, until that has cost a move more than its place would have been
//   worth to the page that has to leave.
// - A page that had to be written back after this use last time is written ahead of its eviction.
#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>
#include <utility>

#include "policy/paging/host_frames.hpp"
#include "policy/paging/kernel_costs.hpp"
#include "policy/paging/policy.hpp"
#include "policy/paging/use_history.hpp"

namespace spillway {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// A display stands still while a kernel runs, and its watchdog ends one that takes a few seconds.
constexpr double kLongestInPlaceSeconds = 0.1;
// What it takes to give one page's place to another, beyond the copies: an unmapping, a mapping and
// the threads' waits for each other. A gap costs as much, and so does replacing a device frame.
constexpr double kExchangeSeconds = 7e-4;
// How early a fetch should end. Its eviction waits for a running kernel, and its mapping calls for
// those of other moves.
constexpr double kLeadSeconds = 4e-3;

double backlog_of(const Residency& residency) { return std::max(residency.seconds_in_flight, 0.0); }

// What to fetch in one gap. Each batch costs a gap, and takes room from pages that then have to be
// fetched again in every iteration. This size makes the sum of the two least.
Bytes batch_of(const Residency& residency) {
  const double gap_bytes = kExchangeSeconds * residency.rates.link;
  const double best = std::sqrt(gap_bytes * static_cast<double>(residency.host_bytes));
  return std::min(static_cast<Bytes>(best), residency.budget / 4);
}

// Small allocations share pages, and allocators shuffle them, so they say nothing about a launch.
Bytes large_bytes_of(const Use& use) {
  Bytes bytes = 0;
  for (const Use::Extent& extent : use.extents) bytes += extent.bytes > 2 * kMiB ? extent.bytes : 0;
  return bytes;
}

// A tensor begins at its pointer, and a kernel gets through only so many bytes. Without this, a few
// small tensors would hold all of a buffer that was sized for large ones.
void shorten(Use& use, double bytes, const Residency& residency) {
  for (const Use::Extent& extent : use.extents) {
    if (!extent.last_pointer) bytes -= static_cast<double>(extent.bytes);
  }
  auto end = use.pages.begin();
  for (Use::Extent& extent : use.extents) {
    end += extent.pages;
    if (!extent.last_pointer) continue;
    const Bytes reached = *extent.last_pointer + static_cast<Bytes>(std::max(bytes, 0.0));
    auto new_end = end;
    for (; extent.bytes - residency.pages[new_end[-1]].bytes > reached; --extent.pages)
      extent.bytes -= residency.pages[*--new_end].bytes;
    end = use.pages.erase(new_end, end);
  }
}

class Learned final : public Policy {
 public:
  [[nodiscard]] bool rations_frames() const override { return true; }

  void added(PageId page) override {
    history_.added(page);
    accounts_.reset(page);
    nothing_due_until_ = 0;
  }

  void used(Use& use, const Residency& residency, Advice& advice) override {
    drains_ = use.drains;
    link_fraction_ = use.link_fraction;
    if (use.unknown_reach) unknown_at_ = history_.now();

    const Rates& rates = residency.rates;
    const Bytes large_bytes = large_bytes_of(use);
    const std::uint64_t key = hash_combine(hash_combine(use.kernel, use.shape), large_bytes) | 1U;
    KernelCost* cost = nullptr;  // only once it has been timed
    if (!use.traffic && large_bytes != 0) {
      KernelCost& own = costs_[key];
      if (own.launched()) advice.timing_key = key;
      advice.seconds = own.seconds().value_or(0);
      if (own.seconds()) cost = &own;
    }
    if (cost != nullptr) shorten(use, rates.traffic_in(advice.seconds), residency);

    const double seconds =
        cost != nullptr ? advice.seconds : static_cast<double>(large_bytes) / rates.device;
    if (history_.record(use.kernel, use.pages, std::max(seconds, use.seconds_since_last),
                        residency))
      nothing_due_until_ = 0;
    if (choose_pages(use, cost, residency, advice.move)) advice.timing_key = key;
    advice.thrashing = forgone_bytes_ > residency.budget;
  }

  void timed(const Timing& timing, const Rates& rates) override {
    costs_[timing.key].timed(timing, rates);
  }

  std::vector<Need> upcoming(const Residency& residency) override {
    if (history_.now() - backlog_of(residency) < nothing_due_until_) return {};
    return due_fetches(residency);
  }

  std::vector<PageId> likely_victims(const Residency& residency) override {
    std::vector<std::pair<double, PageId>> ranked;
    residency.pages.for_each([&](PageId id, const PageState& page) {
      if (is_resident(page) && page.pins == 0 && !page.demanded && !page.awaiting_use)
        ranked.emplace_back(worth_of(id, history_.forecast(id), residency), id);
    });
    std::ranges::sort(ranked);
    std::vector<PageId> victims;
    for (Bytes bytes = 0; victims.size() < ranked.size() && bytes < batch_of(residency);)
      bytes += residency.pages[victims.emplace_back(ranked[victims.size()].second)].bytes;
    return victims;
  }

  std::optional<PageId> page_to_clean(const Residency& residency) override {
    // A window has no time to spare for a copy that may be in vain.
    if (link_fraction_ < 1) return {};
    std::optional<std::pair<double, PageId>> least;
    residency.pages.for_each([&](PageId id, const PageState& page) {
      if (!is_resident(page) || page.pins != 0 || page.demanded || page.dead || page.dying ||
          page.has_good_copy() || residency.needs_new_frame(page) ||
          !history_.expects_write_back(id)) {
        return;
      }
      const std::pair candidate{worth_of(id, history_.forecast(id), residency), id};
      if (!least || candidate < *least) least = candidate;
    });
    return least ? std::optional(least->second) : std::nullopt;
  }

  Choice choose_victim(const Residency& residency, const Room& room) override {
    const double seconds_ahead = room.seconds_ahead;
    const std::map<Bytes, PageId> donors = copies_to_give_up(residency);
    const double backlog = backlog_of(residency);
    std::optional<std::tuple<bool, double, PageId>> least;
    double least_pinned = kInfinity;  // of the pages that work in flight reaches but does not use
    residency.pages.for_each([&](PageId id, const PageState& page) {
      if (is_resident(page) && page.pins != 0 && history_.idle(id) > backlog + kLeadSeconds)
        least_pinned = std::min(least_pinned, worth_of(id, history_.forecast(id), residency));
      if (!residency.can_evict(page)) return;
      const UseHistory::Forecast next = history_.forecast(id);
      if (next.rate(backlog) * seconds_ahead >= 1) return;
      // Fetches ahead keep to one order, or two pages could take each other's place for ever.
      if (seconds_ahead > 0 && next.is_likely() && backlog + next.seconds <= seconds_ahead) return;
      const bool needs_frame = residency.needs_new_frame(page) && !donors.contains(page.bytes);
      double making_frames =
          needs_frame ? static_cast<double>(page.bytes) / residency.rates.frames : 0;
      if (room.bytes != 0 && room.bytes != page.bytes) making_frames += kExchangeSeconds;
      // Whoever lowered the budget is waiting, and would wait for the frame.
      const std::tuple candidate{needs_frame && residency.is_over_budget(),
                                 worth_of(id, next, residency, making_frames), id};
      if (!least || candidate < *least) least = candidate;
    });
    if (!least) return {};

    const auto [delays, worth, victim] = *least;
    const PageState& page = residency.pages[victim];
    const UseHistory::Forecast next = history_.forecast(victim);
    if (!drains_) {
      // Taking the room this early would cost more than waiting for the fetch, which looks the
      // more urgent the less of the link is counted on.
      if (seconds_ahead * worth * residency.rates.link > kFeltFraction * link_fraction_) return {};
      // Work that ends will free a better page, and the GPU has enough to do until then.
      const auto can_put_off = [&] {
        return backlog > kLeadSeconds && std::isfinite(next.seconds) &&
               due_fetches(residency).empty();
      };
      if (seconds_ahead == 0 && room.may_wait &&
          (kNoiseFactor * least_pinned < worth || can_put_off()))
        return {};
    }
    nothing_due_until_ = 0;
    Account& account = accounts_[victim];
    account = {.reads = 0, .reads_of_stay = page.has_good_copy() ? account.reads : kInfinity};
    if (!page.dead && (!page.has_good_copy() || page.written_ahead))
      history_.note_write_back(victim);
    const bool sees_unknown_work = history_.now() - unknown_at_ <= 1 / next.rate(0);
    return {.victim = victim,
            .returns = next.times_read >= price_of(victim, residency) && !sees_unknown_work,
            .is_foreseen = next.is_likely()};
  }

 private:
  struct Account {
    // What reading the page in place has cost beyond the rent of a place on the device, and when.
    double excess_reads = 0;
    double at = 0;
    double reads = kInfinity;          // since it last left the device
    double reads_of_stay = kInfinity;  // before that, if it left as it had come
  };

  static bool is_resident(const PageState& page) {
    return page.tier == Tier::device && !page.moving && !page.fixed;
  }

  // The times that a page can be read in place for the cost of bringing it in and sending it out
  // again. In a gap the GPU stands idle for the copy, and about as long for the mapping calls.
  // Otherwise those calls limit a stream of small pages, but are nothing to a page that stays.
  [[nodiscard]] double price_of(PageId id, const Residency& residency) const {
    if (drains_) return 2;
    const PageState& page = residency.pages[id];
    const double copies = kFeltFraction * (page.changes ? 2 : 1);
    const double calls = kExchangeSeconds * residency.rates.link / static_cast<double>(page.bytes);
    const bool streams = accounts_[id].reads_of_stay < calls && !page.is_stored();
    return streams ? std::max(copies, calls) : copies;
  }

  [[nodiscard]] double worth_of(PageId id, const UseHistory::Forecast& next,
                                const Residency& residency, double making_frames = 0) const {
    const PageState& page = residency.pages[id];
    const auto bytes = static_cast<double>(page.bytes);
    const double copy = bytes / residency.rates.link;
    double seconds = kMoveSeconds;
    if (!page.dead) {
      const double fetch = copy * (drains_ ? 2 : 1) + kMoveSeconds;
      seconds = next.times_read >= price_of(id, residency) ? fetch : next.times_read * copy;
      if (!page.has_copy() || page.changes) seconds += copy;
    }
    return (seconds + making_frames) * next.rate(backlog_of(residency) + kLaunchSeconds) / bytes;
  }

  // Returns whether it leaves something on the host on a guess, which a timing would settle.
  bool choose_pages(const Use& use, KernelCost* cost, const Residency& residency,
                    std::vector<PageId>& moved) {
    bool guesses = false;
    auto first = use.pages.begin();
    for (const Use::Extent& extent : use.extents) {
      const std::span pages(std::exchange(first, first + extent.pages), extent.pages);
      const auto bytes = static_cast<double>(extent.bytes);
      // Knowing nothing, it moves: that mistake costs one copy, and the other up to ninety.
      KernelCost::Reads reads{.times = kFeltFraction};
      bool must_move = !use.traffic;
      if (use.traffic) reads.times = static_cast<double>(*use.traffic) / bytes;
      if (cost != nullptr) {
        reads = cost->reads(extent.bytes, residency.rates);
        must_move = reads.times * bytes > kLongestInPlaceSeconds * residency.rates.link;
      }
      // If it cannot read all of the extent, a run in place costs less than a copy and tells the
      // truth. So it is guessed to read too little for a move, even with two tensors on a page.
      if (reads.is_bound && reads.times < 1) reads.times *= kFeltFraction / 2;
      const bool is_trial = reads.is_bound && !must_move && reads.times >= 1 &&
                            2 * residency.bytes_on_host(pages) > extent.bytes &&
                            cost->has_earned_trial(reads.times);
      for (const PageId id : pages) {
        if ((pays_to_move(id, reads.times, residency) && !is_trial) || must_move) {
          moved.push_back(id);
        } else if (residency.pages[id].tier == Tier::host) {
          guesses = guesses || reads.wants_timing;
        }
      }
    }
    return guesses;
  }

  bool pays_to_move(PageId id, double times_read, const Residency& residency) {
    const PageState& page = residency.pages[id];
    Account& account = accounts_[id];
    account.reads += times_read;
    const double in_visit = history_.add_reads(id, times_read);
    const bool pays = in_visit >= price_of(id, residency);
    if (page.is_settled()) return pays;
    if (pays) {
      forgone_bytes_ = minus_or_zero(forgone_bytes_, page.bytes);
      return true;
    }
    if (!drains_ && times_read >= kFeltFraction) forgone_bytes_ += page.bytes;

    const double since = history_.now() - std::exchange(account.at, history_.now());
    const double rent = kNoiseFactor * least_worth(residency) * residency.rates.link * since;
    account.excess_reads = std::max(account.excess_reads - rent, 0.0) + times_read;
    if (account.excess_reads < std::max(price_of(id, residency), 1.0)) return false;
    uses_until_ranking_ = 0;
    return true;
  }

  // Of a place on the device. It is worked out once in as many uses as there are pages.
  double least_worth(const Residency& residency) {
    if (uses_until_ranking_-- > 0) return least_worth_;
    const bool has_room = residency.device_bytes + residency.page_bytes <= residency.budget;
    least_worth_ = has_room ? 0 : 1 / (kLaunchSeconds * residency.rates.link);
    residency.pages.for_each([&](PageId id, const PageState& page) {
      ++uses_until_ranking_;
      if (is_resident(page))
        least_worth_ = std::min(least_worth_, worth_of(id, history_.forecast(id), residency));
    });
    return least_worth_;
  }

  // The pages whose fetches should begin now, nearest first.
  std::vector<Need> due_fetches(const Residency& residency) {
    const double backlog = backlog_of(residency);
    std::vector<Need> needs;
    Bytes ready = 0;  // fetched for uses that are still to come
    bool launch_waits = false;
    residency.pages.for_each([&](PageId id, const PageState& page) {
      launch_waits = launch_waits || page.demanded;
      const bool is_missing = page.tier == Tier::host && !page.moving;
      if (page.fixed || (!is_missing && !page.awaiting_use)) return;
      const UseHistory::Forecast next = history_.forecast(id);
      if (!page.demanded && !next.is_likely()) return;
      if (!is_missing) {
        ready += page.bytes;
      } else if (page.demanded) {
        needs.push_back({id, backlog});
      } else if (next.times_read >= price_of(id, residency)) {
        needs.push_back({id, backlog + next.seconds + kLaunchSeconds});
      }
    });
    std::ranges::stable_sort(needs, {}, &Need::seconds);

    std::size_t due = 0;
    if (!drains_) {
      due = count_due(needs, residency);
    } else if (launch_waits) {
      while (due < needs.size() && ready < batch_of(residency))
        ready += residency.pages[needs[due++].page].bytes;
    }
    needs.resize(due);
    return needs;
  }

  // Up to the last that would be late even if the link never rested from now on.
  std::size_t count_due(std::span<const Need> needs, const Residency& residency) {
    std::size_t due = 0;
    double least_slack = kInfinity;
    Bytes bytes = residency.arriving_bytes;
    for (std::size_t i = 0; i < needs.size(); ++i) {
      bytes += residency.pages[needs[i].page].bytes;
      const double copies = static_cast<double>(bytes) / (residency.rates.link * link_fraction_);
      const double slack = needs[i].seconds - copies - kLeadSeconds;
      if (slack < 0) due = i + 1;
      least_slack = std::min(least_slack, slack);
    }
    nothing_due_until_ = history_.now() - backlog_of(residency) + least_slack;
    return due;
  }

  UseHistory history_;
  KernelCosts costs_;
  PerPage<Account> accounts_;
  // Of the latest use.
  bool drains_ = false;
  double link_fraction_ = 1;
  // Times are on the history's clock.
  double unknown_at_ = -kInfinity;
  double nothing_due_until_ = 0;
  double least_worth_ = 0;
  std::int64_t uses_until_ranking_ = 0;
  Bytes forgone_bytes_ = 0;  // read in place only to save their write-back, less the bytes moved
};

}  // namespace

std::unique_ptr<Policy> make_learned() { return std::make_unique<Learned>(); }

}  // namespace spillway
