// Guesses which pages of a region some pointers will be used for.
#pragma once

#include "pager/memory/region.hpp"
#include "pager/work/work.hpp"

namespace spillway {

// Pages [first, end) of a region.
struct PageRange {
  Region* region;
  std::size_t first;
  std::size_t end;
  std::size_t pointed_at = first;     // where to start if only a part can be had
  std::optional<Bytes> last_pointer;  // see Use::Extent

  [[nodiscard]] std::span<const PageId> pages() const {
    return std::span(region->pages).subspan(first, end - first);
  }
  [[nodiscard]] Bytes bytes(const Residency& residency) const;
};

// For one piece of work at a time.
class PageRangeFinder {
 public:
  void start(const Work& work, Bytes budget);
  // The pointers are in order, and all lead to the region.
  void add(Region& region, std::span<const DeviceAddress> pointers);
  // For bytes that an adapter knows to be a tensor's. Those of one region come in order.
  void add_tensor(Region& region, Span bytes);

  std::vector<PageRange> likely;
  std::vector<PageId> uncut;  // the likely pages, if fit_to_budget() has cut them

 private:
  const Work* work_ = nullptr;
  Bytes budget_ = 0;
  // Worked out only for a pointer into an arena.
  std::vector<std::uint64_t> integers_;
  std::optional<ArgumentSizes> sizes_;
};

// If they do not fit together, each gets a part, and `uncut` gets all their pages.
void fit_to_budget(std::vector<PageRange>& page_ranges, const Residency& residency,
                   std::vector<PageId>& uncut);

}  // namespace spillway
