#include "pager/reach.hpp"

#include <algorithm>
#include <span>

namespace spillway {
namespace {

// Pages [first, end) of a region.
struct Stretch {
  Region* region;
  std::size_t first;
  std::size_t end;

  [[nodiscard]] DeviceAddress address() const {
    return region->span.address + first * region->page_bytes;
  }
  [[nodiscard]] Bytes bytes() const {
    return std::min<Bytes>(end * region->page_bytes, region->span.bytes) -
           first * region->page_bytes;
  }
  [[nodiscard]] std::span<const PageId> pages() const {
    return std::span(region->pages).subspan(first, end - first);
  }
};

// One stretch for each region, from its lowest pointer to its end.
void add_pointer(const PageTable& table, DeviceAddress pointer, std::vector<Stretch>& stretches) {
  Region* region = table.find(pointer);
  if (region == nullptr) return;
  const std::size_t first = region->page_index(pointer);
  const auto known = std::ranges::find(stretches, region, &Stretch::region);
  if (known == stretches.end()) {
    stretches.push_back({region, first, region->pages.size()});
  } else {
    known->first = std::min(known->first, first);
  }
}

// Whole allocations are used if they fit. If not, each gets a part that starts at its pointer.
void fit_to_budget(std::vector<Stretch>& stretches, Bytes budget) {
  const auto whole_bytes = [](const Stretch& stretch) { return stretch.region->span.bytes; };
  Bytes total = 0;
  for (const Stretch& stretch : stretches) total += whole_bytes(stretch);
  if (total <= budget) {
    for (Stretch& stretch : stretches) stretch.first = 0;
    return;
  }
  std::ranges::stable_sort(stretches, {}, whole_bytes);
  Bytes left = budget - budget / 4;
  std::size_t sharers = stretches.size();
  for (Stretch& stretch : stretches) {
    const Bytes share = std::min(left / sharers--, budget / 2);
    if (whole_bytes(stretch) <= share) {
      stretch.first = 0;
    } else {
      stretch.end = std::min(stretch.end, stretch.first + share / stretch.region->page_bytes);
    }
    left -= stretch.bytes();
  }
}

}  // namespace

Reach find_reach(const PageTable& table, const Work& work, Flight& flight) {
  Reach reach;
  reach.opaque = work.opaque;
  const auto reaches = [&](std::span<const PageId> pages) {
    flight.pages.insert(flight.pages.end(), pages.begin(), pages.end());
  };

  std::vector<Stretch> used;
  for (const DeviceAddress pointer : work.pointers) add_pointer(table, pointer, used);
  const std::size_t direct = used.size();
  for (std::size_t i = 0; i < direct; ++i) {
    Region& region = *used[i].region;
    reaches(region.pages);
    if (work.kernel == 0) continue;
    const auto verdict = region.holds_pointers.find(work.kernel);
    if (verdict == region.holds_pointers.end()) {
      reach.unscanned.push_back(&region);
    } else if (verdict->second) {
      reach.opaque = kLeadsToPointers;
      for (const DeviceAddress target : region.targets) add_pointer(table, target, used);
    }
  }
  fit_to_budget(used, table.residency.budget);

  for (const Span& span : work.spans) {
    Region* region = span.bytes == 0 ? nullptr : table.find(span.address);
    if (region == nullptr) continue;
    const DeviceAddress last = span.address + std::min(span.bytes - 1, region->span.bytes);
    used.push_back({region, region->page_index(span.address), region->page_index(last) + 1});
    reaches(used.back().pages());
    if (used.back().bytes() > table.residency.budget / 2) used.back().end = used.back().first;
  }

  reach.use = {.kernel = work.kernel, .shape = work.shape, .traffic = work.traffic};
  for (const Stretch& stretch : used) {
    ++stretch.region->users;
    flight.regions.push_back(stretch.region);
    const std::span<const PageId> pages = stretch.pages();
    if (pages.empty()) continue;
    reach.use.extents.push_back(
        {stretch.address(), stretch.bytes(), static_cast<std::uint32_t>(pages.size())});
    reach.use.pages.insert(reach.use.pages.end(), pages.begin(), pages.end());
  }
  return reach;
}

}  // namespace spillway
