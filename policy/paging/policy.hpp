// A policy hears of uses and answers what to evict, what to fetch ahead and what to read in place.
// Nothing that it answers can affect a result.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "policy/paging/residency.hpp"
#include "support/base/hash.hpp"
#include "support/settings/settings.hpp"

namespace spillway {

// A longer pause is more likely one of a kind, such as loading code, than part of the loop.
inline constexpr double kLongestSecondsSinceLast = 5e-3;

// What one launch or copy will probably touch.
struct Use {
  // Adjacent pages of one allocation.
  struct Extent {
    DeviceAddress address;
    Bytes bytes;
    std::uint32_t pages;  // how many of Use::pages are its own, in order
    // If the allocation holds many tensors of unknown size: the offset of the last one's pointer.
    std::optional<Bytes> last_pointer;
  };

  std::uint64_t kernel = 0;
  std::uint64_t shape = 0;        // differs where the same kernel is likely to do other work
  std::optional<Bytes> traffic;   // extra link traffic if it ran in place, where that is known
  double seconds_since_last = 0;  // that the program took, without its waits at the gate
  bool unknown_reach = false;     // no page can move while it runs
  bool drains = false;            // the GPU has to stand idle for moves; see Windows
  double link_fraction = 1;       // of the link's rate, that can be had between unknown launches
  std::vector<Extent> extents;
  std::vector<PageId> pages;
};

struct Advice {
  std::vector<PageId> move;      // wanted on the device; the rest are read where they are
  std::uint64_t timing_key = 0;  // if not zero, time the work and report it under this key
  double seconds = 0;            // that it is expected to take on the GPU
  bool thrashing = false;

  // The vector keeps its memory.
  void clear() {
    move.clear();
    *this = {.move = std::move(move)};
  }
};

struct Timing {
  struct Part {
    Bytes extent;
    Bytes host_bytes;
  };

  std::uint64_t key = 0;
  double seconds = 0;
  double host_fraction = 0;   // of the bytes of its use
  std::vector<Part> on_host;  // the extents that it reads in place
  bool shares_link = false;   // with fetches

  // All but the seconds, for work that is about to start.
  static Timing of(std::uint64_t key, const Use& use, const Residency& residency) {
    Timing timing{.key = key,
                  .host_fraction = residency.fraction_on_host(use.pages),
                  .shares_link = residency.arriving_bytes != 0};
    auto first = use.pages.begin();
    for (const Use::Extent& extent : use.extents) {
      if (const Bytes on_host = residency.bytes_on_host({first, extent.pages}))
        timing.on_host.push_back({extent.bytes, on_host});
      first += extent.pages;
    }
    return timing;
  }
};

// A page to fetch, and how soon the GPU could use it.
struct Need {
  PageId page;
  double seconds;
};

// What a victim is wanted for.
struct Room {
  Bytes bytes = 0;           // of the page that will take its place, if any
  double seconds_ahead = 0;  // until that is needed; zero if a launch waits for it
  bool may_wait = false;     // for work in flight to offer a better victim
};

struct Choice {
  std::optional<PageId> victim;
  bool returns = false;  // the victim is expected to be fetched again before anything touches it
  bool is_foreseen = false;  // its next use is part of a pattern that the program repeats
};

class Policy {
 public:
  virtual ~Policy() = default;

  [[nodiscard]] virtual bool moves_pages() const { return true; }
  // As in host_frames.hpp. Otherwise a page gets a frame when it first leaves, and keeps it.
  [[nodiscard]] virtual bool rations_frames() const { return false; }

  // The page's number may have belonged to a freed page.
  virtual void added(PageId page) = 0;
  // Fills in `advice`, which is empty. It may take out of `use` what the work is too short to get
  // to.
  virtual void used(Use& use, const Residency& residency, Advice& advice) = 0;
  virtual void timed(const Timing& /*timing*/, const Rates& /*rates*/) {}

  // Pages on the host to fetch ahead, nearest first.
  virtual std::vector<Need> upcoming(const Residency& /*residency*/) { return {}; }

  // The pages that it would evict in the next gap, of those that no work in flight was given.
  virtual std::vector<PageId> likely_victims(const Residency& /*residency*/) { return {}; }

  // A page without a good copy that is expected to leave before its next use.
  virtual std::optional<PageId> page_to_clean(const Residency& /*residency*/) { return {}; }

  // The evictable page to give up.
  virtual Choice choose_victim(const Residency& residency, const Room& room) = 0;
};

std::unique_ptr<Policy> make_first_fit();
std::unique_ptr<Policy> make_lru();
std::unique_ptr<Policy> make_learned();

inline std::unique_ptr<Policy> make_policy(PolicyKind kind) {
  if (kind == PolicyKind::first_fit) return make_first_fit();
  return kind == PolicyKind::lru ? make_lru() : make_learned();
}

}  // namespace spillway
