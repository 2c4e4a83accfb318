#include "pager/reach.hpp"

#include <algorithm>
#include <array>
#include <span>

#include "pager/stretch.hpp"

namespace spillway {
namespace {

// Calls visit(region, its pointers) once for each region that some pointers lead to.
template <typename Visit>
void for_each_pointee(const PageTable& table, std::vector<DeviceAddress>& pointers, Visit visit) {
  std::ranges::sort(pointers);
  for (auto first = pointers.begin(); first != pointers.end();) {
    auto end = std::next(first);
    if (Region* region = table.find(*first)) {
      end = std::lower_bound(end, pointers.end(), region->span.end() + kGranule);
      visit(*region, std::span<const DeviceAddress>(first, end));
    }
    first = end;
  }
}

class ReachFinder {
 public:
  ReachFinder(PageTable& table, const Work& work, Overlap overlap, Flight& flight)
      : table_(table),
        work_(work),
        by_extents_(overlap == Overlap::extents && work.kernel != 0),
        flight_(flight) {}

  Reach find() && {
    std::vector<DeviceAddress> pointers = work_.pointers;
    Region& variables = table_.variables.holder;
    if (work_.kernel != 0 && !table_.variables.empty()) {
      // What a variable leads to is as good as an argument.
      pointers.insert(pointers.end(), variables.stored.targets.begin(),
                      variables.stored.targets.end());
      if (!variables.stored.seen_by(work_.kernel)) reach_.unscanned.push_back(&variables);
    }
    for_each_pointee(table_, pointers, [&](Region& region, auto own) {
      use(region, own);
      reach_into(region);
      if (work_.kernel != 0) look_behind(region);
    });
    if (by_extents_) {
      for (const Stretch& stretch : stretches_.possible) reach_pages(stretch.pages());
    }
    flight_.arguments = flight_.regions.size();
    for_each_pointee(table_, behind_, [&](Region& region, auto own) {
      if (std::ranges::count(flight_.regions, &region) == 0) use(region, own);
    });
    fit_to_budget(stretches_.likely, table_.residency);
    for (const Span& span : work_.spans) add_span(span);
    describe_use();
    return std::move(reach_);
  }

 private:
  void refer_to(Region& region) {
    ++region.users;
    flight_.regions.push_back(&region);
  }

  void use(Region& region, std::span<const DeviceAddress> pointers) {
    refer_to(region);
    stretches_.add(region, pointers);
  }

  [[nodiscard]] bool is_pool(const Region& region) const {
    return region.is_pool(table_.residency.expected_budget());
  }

  void reach_into(const Region& region) {
    if (by_extents_ && is_pool(region)) {
      reach_.guessed.push_back(&region);
    } else if (region.whole) {
      reach_pages(region.pages);
    } else {
      make_opaque("memory that the program maps piece by piece");
    }
  }

  void reach_pages(std::span<const PageId> pages) {
    flight_.pages.insert(flight_.pages.end(), pages.begin(), pages.end());
  }

  void make_opaque(const char* reason) {
    if (reach_.opaque == nullptr) reach_.opaque = reason;
  }

  void look_behind(Region& region) {
    if (region.given_to.size() >= kMostKernelsKept) region.given_to.clear();
    if (region.given_to.insert(work_.kernel).second) flight_.has_new_argument = true;
    const std::optional<bool> holds_pointers = region.stored.seen_by(work_.kernel);
    if (!by_extents_ && region.paged_bytes > table_.residency.expected_budget()) {
      // Most of it would be scanned over the link, to let little else move.
      make_opaque("allocation larger than the budget");
    } else if (!holds_pointers) {
      reach_.unscanned.push_back(&region);
    } else if (*holds_pointers) {
      make_opaque(kLeadsToPointers);
      behind_.insert(behind_.end(), region.stored.targets.begin(), region.stored.targets.end());
    }
  }

  void add_span(Span span) {
    Region* region = span.bytes == 0 ? nullptr : table_.find(span.address);
    if (region == nullptr || region->pages.empty()) return;
    refer_to(*region);
    if (is_pool(*region) && span.bytes >= kGranule) {
      region->ranges.note(std::array{span.address, std::min(span.end(), region->span.end())});
    }
    const DeviceAddress last = span.address + std::min(span.bytes - 1, region->span.bytes);
    const Stretch stretch{region, region->page_index(span.address), region->page_index(last) + 1};
    reach_pages(stretch.pages());
    if (stretch.bytes(table_.residency) <= table_.residency.expected_budget() / 2) {
      stretches_.likely.push_back(stretch);
    }
  }

  void describe_use() {
    Use& use = reach_.use = {.kernel = work_.kernel,
                             .shape = work_.shape,
                             .traffic = work_.traffic,
                             .drains = reach_.opaque != nullptr};
    for (const Stretch& stretch : stretches_.likely) {
      const std::span<const PageId> pages = stretch.pages();
      if (pages.empty()) continue;
      use.extents.push_back({stretch.region->starts[stretch.first], stretch.bytes(table_.residency),
                             static_cast<std::uint32_t>(pages.size())});
      use.pages.insert(use.pages.end(), pages.begin(), pages.end());
    }
  }

  PageTable& table_;
  const Work& work_;
  bool by_extents_;
  Flight& flight_;
  Reach reach_{.opaque = work_.opaque};
  StretchFinder stretches_{work_.integers, table_.residency.expected_budget()};
  std::vector<DeviceAddress> behind_;  // where the pointers stored in its arguments lead
};

}  // namespace

Reach find_reach(PageTable& table, const Work& work, Overlap overlap, Flight& flight) {
  return ReachFinder(table, work, overlap, flight).find();
}

void note_possible_stores(PageTable& table, const StreamKey& stream, const Flight& flight) {
  if (!flight.has_new_argument) return;
  table.variables.holder.stored.may_be_written(stream);
  if (flight.arguments < 2) return;
  for (Region* region : std::span(flight.regions).first(flight.arguments)) {
    region->stored.may_be_written(stream);
  }
}

}  // namespace spillway
