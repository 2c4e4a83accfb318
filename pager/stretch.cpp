#include "pager/stretch.hpp"

namespace spillway {
namespace {

// A boundary may be left over from a tensor that is gone, so a near one is not believed.
constexpr Bytes kShortestShareOfBudget = 16;

// In a pool, a tensor runs from its pointer to the next address that any pointer has led to. The
// last is taken to be as long as the one before it.
Bytes length_from(const std::set<DeviceAddress>& boundaries, DeviceAddress start, Bytes budget) {
  const auto at = boundaries.find(start);
  Bytes length = budget;
  if (std::next(at) != boundaries.end()) {
    length = *std::next(at) - start;
  } else if (at != boundaries.begin()) {
    length = start - *std::prev(at);
  }
  return std::clamp(length, budget / kShortestShareOfBudget, budget / 2);
}

}  // namespace

Bytes Stretch::bytes(const Residency& residency) const {
  Bytes total = 0;
  for (const PageId id : pages()) total += residency.pages[id].bytes;
  return total;
}

void add_stretches(Region& region, std::span<const DeviceAddress> pointers, Bytes budget,
                   std::vector<Stretch>& stretches) {
  if (region.pages.empty()) return;
  if (region.whole && region.paged_bytes <= budget) {
    stretches.push_back({&region, 0, region.pages.size(), region.page_index(pointers.front())});
    return;
  }
  for (const DeviceAddress pointer : pointers) {
    region.boundaries.insert(round_down(pointer, kGranule));
  }
  for (const DeviceAddress pointer : pointers) {
    const DeviceAddress start = round_down(pointer, kGranule);
    const std::size_t first = region.page_index(pointer);
    const std::size_t end = std::max(
        first + 1, region.pages_before(start + length_from(region.boundaries, start, budget)));
    if (!stretches.empty() && stretches.back().region == &region && first < stretches.back().end) {
      stretches.back().end = std::max(stretches.back().end, end);
    } else {
      stretches.push_back({&region, first, end});
    }
  }
}

void fit_to_budget(std::vector<Stretch>& stretches, const Residency& residency) {
  const auto bytes_of = [&](const Stretch& stretch) { return stretch.bytes(residency); };
  const Bytes budget = residency.budget;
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
