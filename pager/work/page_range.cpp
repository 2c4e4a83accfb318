#include "pager/work/page_range.hpp"

namespace spillway {
namespace {

constexpr int kLaunchesToForgetInnerPointers = 8;

void add_range(Region& region, Span range, std::vector<PageRange>& page_ranges) {
  const std::size_t first = region.page_index(range.address);
  const std::size_t end = std::max(first + 1, region.pages_before(range.end()));
  if (!page_ranges.empty() && page_ranges.back().region == &region &&
      first < page_ranges.back().end) {
    page_ranges.back().end = std::max(page_ranges.back().end, end);
  } else {
    page_ranges.push_back({&region, first, end});
  }
}

}  // namespace

Bytes PageRange::bytes(const Residency& residency) const {
  Bytes total = 0;
  for (const PageId id : pages()) total += residency.pages[id].bytes;
  return total;
}

void PageRangeFinder::start(const Work& work, Bytes budget) {
  work_ = &work;
  budget_ = budget;
  sizes_.reset();
  likely.clear();
  uncut.clear();
}

void PageRangeFinder::add(Region& region, std::span<const DeviceAddress> pointers) {
  if (region.pages.empty()) return;
  if (!region.is_arena(budget_)) {
    likely.push_back({&region, 0, region.pages.size(), region.page_index(pointers.front())});
    // A table is given by its start and read anywhere, even if it was filled in slices.
    const Bytes last = minus_or_zero(pointers.back(), region.span.address);
    region.inner_pointers =
        std::clamp(region.inner_pointers + (last != 0 ? 1 : -1), 0, kLaunchesToForgetInnerPointers);
    if (region.inner_pointers != 0) likely.back().last_pointer = last;
    return;
  }
  if (!sizes_) sizes_.emplace(integers_ = work_->sizes());
  region.ranges.note(pointers);
  for (const DeviceAddress pointer : pointers) {
    add_range(region, {pointer, region.ranges.guess(pointer, *sizes_, budget_)}, likely);
  }
}

void PageRangeFinder::add_tensor(Region& region, Span bytes) { add_range(region, bytes, likely); }

void fit_to_budget(std::vector<PageRange>& page_ranges, const Residency& residency,
                   std::vector<PageId>& uncut) {
  const auto bytes_of = [&](const PageRange& page_range) { return page_range.bytes(residency); };
  const Bytes budget = residency.expected_budget();
  Bytes total = 0;
  for (const PageRange& page_range : page_ranges) total += bytes_of(page_range);
  if (total <= budget) return;

  std::ranges::stable_sort(page_ranges, {}, bytes_of);
  Bytes left = budget - budget / 4;
  std::size_t waiting = page_ranges.size();
  for (PageRange& page_range : page_ranges) {
    uncut.insert(uncut.end(), page_range.pages().begin(), page_range.pages().end());
    const Bytes part = std::min(left / waiting--, budget / 2);
    if (bytes_of(page_range) > part) {
      page_range.last_pointer.reset();
      const std::size_t last_end = page_range.end;
      page_range.first = page_range.end = page_range.pointed_at;
      for (Bytes taken = 0; page_range.end < last_end; ++page_range.end) {
        taken += residency.pages[page_range.region->pages[page_range.end]].bytes;
        if (taken > part) break;
      }
    }
    left -= bytes_of(page_range);
  }
}

}  // namespace spillway
