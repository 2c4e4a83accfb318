// Which pages exist, the frames that they own, and the regions that they make up.
#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <set>
#include <unordered_map>
#include <vector>

#include "pager/frames.hpp"

namespace spillway {

using Clock = std::chrono::steady_clock;

// While PageState::moving is set, the thread that set it owns everything here.
struct Page {
  Span span;
  Frame device;
  Frame host;           // its home, or a copy while it is resident
  bool mapped = false;  // to the frame of its tier
  Clock::time_point unmapped_since;
  // Of its contents when it last crossed the link. Empty if unknown.
  std::vector<kernels::Fingerprint> fingerprints;
  int rewrites = 0;  // evictions in a row that found it mostly changed
};

// The unit of reach: a large allocation, or a shared page of small ones.
struct Region {
  Span span;
  Bytes used = 0;
  Bytes page_bytes = 0;  // of every page but the last
  std::vector<PageId> pages;
  int users = 0;  // callers and flights that refer to it, and keep it from being destroyed
  bool escaped = false;
  bool held_outside = false;
  // By kernel: whether a scan before that kernel found pointers here.
  std::unordered_map<std::uint64_t, bool> holds_pointers;
  std::set<DeviceAddress> targets;  // regions that those pointers led to

  [[nodiscard]] std::size_t page_index(DeviceAddress address) const;
};

class PageTable {
 public:
  Residency residency;

  Page& operator[](PageId id) { return *pages_[id]; }

  // The pages' bytes are already counted on their tiers.
  Region& insert(Span span, Bytes used, std::vector<Page> pages);
  // Hides the region from lookups and stops its pages from moving.
  void condemn(Region& region);
  // Removes the condemned regions that nothing refers to any more. Their bytes stay counted.
  struct Remains {
    Span span;
    bool held_outside;
    std::vector<Page> pages;
  };
  std::vector<Remains> collect();
  [[nodiscard]] bool has_condemned() const { return !condemned_.empty(); }

  // An address in the spare granule on either side counts.
  [[nodiscard]] Region* find(DeviceAddress address) const;

  template <typename Visit>
  void for_each_region(Visit visit) const {
    for (const auto& entry : regions_) visit(*entry.second);
  }

  // Usable pages are mapped, and stay so while they are pinned.
  [[nodiscard]] const std::set<PageId>& unusable() const { return unusable_; }
  void set_usable(PageId id, bool usable);

  void escape(Region& region);
  [[nodiscard]] bool any_escaped() const { return any_escaped_; }

  [[nodiscard]] bool invariant() const;

 private:
  PerPage<std::unique_ptr<Page>> pages_;
  std::uint32_t page_count_ = 0;
  std::vector<PageId> free_ids_;
  std::map<DeviceAddress, std::unique_ptr<Region>> regions_;
  std::vector<std::unique_ptr<Region>> condemned_;
  std::set<PageId> unusable_;
  bool any_escaped_ = false;
};

}  // namespace spillway
