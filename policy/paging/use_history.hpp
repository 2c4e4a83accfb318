// Predicts each page's next use from the place in the past that is most like the present.
//
// - A *visit* is a run of uses of a page, between which the program turns to few other pages. Only
//   visits are remembered, so the small launches between them may vary freely. Until its first use,
//   a page's allocation stands for a visit: programs tend to use memory in the order they got it.
// - A *step* is a launch that begins a visit.
// - A *cursor* is a past step that moves along with the present. It misses when a page is visited
//   now and was not near the cursor. The cursor with the fewest misses predicts. When that one
//   misses, new ones start from the page's earlier visits.
//
// So a loop is a cursor one iteration back. A program that returns to an earlier phase gets a
// cursor into that phase, which also shows when it will end and what will follow. Where nothing
// repeats, the cursors earn no confidence, and each page's own past takes their place: a weighted
// geometric mean of its time between visits and its present absence. The weight is fitted as the
// program runs.
#pragma once

#include <cmath>
#include <cstdint>
#include <list>
#include <optional>
#include <random>
#include <span>
#include <vector>

#include "policy/paging/residency.hpp"

namespace spillway {

// Its clock runs as the program would with everything resident.
class UseHistory {
 public:
  struct Forecast {
    double seconds;        // until the next use, by the cursor; infinite if it shows none
    double confidence;     // in that, from 0 to 1
    double usual_seconds;  // the same, by the page's own past
    double times_read;     // in that visit, over the link if the page were on the host

    [[nodiscard]] bool is_likely() const { return 2 * confidence >= 1 && std::isfinite(seconds); }
    // Expected uses a second, as seen from a GPU that is so many seconds behind.
    [[nodiscard]] double rate(double behind) const {
      return confidence / (seconds + behind) + (1 - confidence) / (usual_seconds + behind);
    }
  };

  void added(PageId page);
  // A launch uses these pages and takes so long. Returns whether it is a step.
  bool record(std::uint64_t kernel, std::span<const PageId> pages, double seconds,
              const Residency& residency);
  // Adds to the page's visit. Returns the total that the visit is expected to reach.
  double add_reads(PageId page, double times_read);
  void note_write_back(PageId page) { pages_[page].visits.back().written_back = true; }

  // Whether its visit is over, and repeats one after which it was written back.
  [[nodiscard]] bool expects_write_back(PageId page) const;
  [[nodiscard]] Forecast forecast(PageId page) const;
  [[nodiscard]] double idle(PageId page) const { return now_ - pages_[page].used_at; }
  [[nodiscard]] double now() const { return now_; }

 private:
  struct Visit {
    double at = 0;
    std::int64_t step = 0;
    std::uint32_t kernel = 0;  // a hash of the first one's
    std::uint32_t uses = 0;    // none for an allocation
    float times_read = 0;
    bool written_back = false;  // for an eviction between this visit and the next
  };
  // A page whose visit may still go on.
  struct Open {
    PageId page;
    Bytes bytes;
    Bytes visited_before;  // visited_bytes_ at its last use
  };
  struct Page {
    std::vector<Visit> visits;  // oldest first; never empty
    Visit repeated;             // the one that the latest is taken to repeat
    double used_at = 0;
    double hits = 0;  // of the cursor, on this many of the page's recent visits
    double judged = 0;
    std::optional<std::list<Open>::iterator> open;
    // Several threads take turns to forecast, and each write to these costs the others a cache
    // miss.
    mutable std::size_t next = 0;  // where the last search of `visits` ended
    mutable double usual_seconds = 0;
    mutable double usual_until = 0;  // when that has to be worked out again
  };
  struct Cursor {
    std::int64_t step = 0;
    double misses = 0;
    // Its latest match: when that was the first time, and when it came again.
    double then = 0;
    double again = 0;
    std::int64_t unmatched_steps = 0;
  };

  [[nodiscard]] static const Visit* visit_near(const Page& page, std::int64_t step);
  [[nodiscard]] double mean_gap(const Page& page) const;
  [[nodiscard]] double absence_in_gaps(const Page& page) const;
  [[nodiscard]] double usual_seconds(const Page& page) const;
  [[nodiscard]] double recent_usual_seconds(const Page& page) const;
  void learn_from_surprise(const Page& page);
  void take_step(std::uint32_t kernel);
  void begin_visit(Page& page, std::uint32_t kernel);
  void end_visit(Page& page);
  void follow(const Page& key, std::uint32_t kernel);
  void start_cursors(const Page& page, std::uint32_t kernel, double misses);

  PerPage<Page> pages_;
  std::list<Open> open_;   // by their last use
  std::list<Open> spare_;  // nodes for that, so that a visit takes no heap memory
  Bytes open_bytes_ = 0;
  Bytes visited_bytes_ = 0;      // of all visits so far
  std::vector<Cursor> cursors_;  // the best first
  std::vector<PageId> visited_;  // by the latest step
  std::int64_t step_ = 0;
  double now_ = 0;
  // 1 is `lru`, 0 keeps the most popular, and -1 expects each page back after its usual time.
  double weight_of_absence_ = 0;
  std::minstd_rand random_;
  double hit_rate_ = 1;   // of the best cursor, over all pages
  double jumped_at_ = 0;  // when another cursor last became the best
  double jumps_ = 0;
  double usual_run_ = 0;  // seconds between such jumps
};

}  // namespace spillway
