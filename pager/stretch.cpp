#include "pager/stretch.hpp"

namespace spillway {
namespace {

void add_range(Region& region, Span range, std::vector<Stretch>& stretches) {
  const std::size_t first = region.page_index(range.address);
  const std::size_t end = std::max(first + 1, region.pages_before(range.end()));
  if (!stretches.empty() && stretches.back().region == &region && first < stretches.back().end) {
    stretches.back().end = std::max(stretches.back().end, end);
  } else {
    stretches.push_back({&region, first, end});
  }
}

}  // namespace

Bytes Stretch::bytes(const Residency& residency) const {
  Bytes total = 0;
  for (const PageId id : pages()) total += residency.pages[id].bytes;
  return total;
}

void StretchFinder::add(Region& region, std::span<const DeviceAddress> pointers) {
  if (region.pages.empty()) return;
  if (!region.is_pool(budget_)) {
    likely.push_back({&region, 0, region.pages.size(), region.page_index(pointers.front())});
    return;
  }
  if (!sizes_) sizes_.emplace(integers_);
  region.ranges.note(pointers);
  for (const DeviceAddress pointer : pointers) {
    const Ranges::Guess guess =
        region.ranges.guess(pointer, region.span.address + region.used, *sizes_, budget_);
    add_range(region, {pointer, guess.likely}, likely);
    add_range(region, {pointer, guess.longest}, possible);
  }
}

void fit_to_budget(std::vector<Stretch>& stretches, const Residency& residency) {
  const auto bytes_of = [&](const Stretch& stretch) { return stretch.bytes(residency); };
  const Bytes budget = residency.expected_budget();
  Bytes total = 0;
  for (const Stretch& stretch : stretches) total += bytes_of(stretch);
  if (total <= budget) return;

  std::ranges::stable_sort(stretches, {}, bytes_of);
  Bytes left = budget - budget / 4;
  std::size_t sharers = stretches.size();
  for (Stretch& stretch : stretches) {
    const Bytes share = std::min(left / sharers--, budget / 2);
    if (bytes_of(stretch) > share) {
      const std::size_t last_end = stretch.end;
      stretch.first = stretch.end = stretch.pointed_at;
      for (Bytes taken = 0; stretch.end < last_end; ++stretch.end) {
        taken += residency.pages[stretch.region->pages[stretch.end]].bytes;
        if (taken > share) break;
      }
    }
    left -= bytes_of(stretch);
  }
}

}  // namespace spillway
