#include "pager/page_table.hpp"

#include <algorithm>

namespace spillway {

std::size_t Region::page_index(DeviceAddress address) const {
  return std::min<std::size_t>(minus_or_zero(address, span.address) / page_bytes, pages.size() - 1);
}

Region& PageTable::insert(Span span, Bytes used, std::vector<Page> pages) {
  auto region = std::make_unique<Region>();
  region->span = span;
  region->used = used;
  region->page_bytes = pages.front().span.bytes;
  for (Page& page : pages) {
    if (free_ids_.empty()) free_ids_.push_back(PageId{page_count_++});
    const PageId id = free_ids_.back();
    free_ids_.pop_back();
    residency.pages.reset(id);
    residency.pages[id] = {.bytes = page.span.bytes,
                           .tier = page.device ? Tier::device : Tier::host,
                           .blank = !page.mapped};
    page.unmapped_since = Clock::now();
    set_usable(id, page.mapped);
    pages_.reset(id);
    pages_[id] = std::make_unique<Page>(std::move(page));
    region->pages.push_back(id);
  }
  return *(regions_[span.address] = std::move(region));
}

void PageTable::condemn(Region& region) {
  for (const PageId id : region.pages) residency.pages[id].fixed = true;
  condemned_.push_back(std::move(regions_.extract(region.span.address).mapped()));
}

std::vector<PageTable::Remains> PageTable::collect() {
  std::vector<Remains> collected;
  const auto is_moving = [&](PageId id) { return residency.pages[id].moving; };
  for (std::unique_ptr<Region>& region : condemned_) {
    if (region->users != 0 || std::ranges::any_of(region->pages, is_moving)) continue;
    collected.push_back({region->span, region->held_outside, {}});
    for (const PageId id : region->pages) {
      collected.back().pages.push_back(std::move(*pages_[id]));
      pages_.reset(id);
      residency.pages.reset(id);
      unusable_.erase(id);
      free_ids_.push_back(id);
    }
    region.reset();
  }
  std::erase(condemned_, nullptr);
  return collected;
}

Region* PageTable::find(DeviceAddress address) const {
  auto after = regions_.upper_bound(address + kGranule);
  if (after == regions_.begin()) return nullptr;
  Region& region = *(--after)->second;
  return address < region.span.end() + kGranule ? &region : nullptr;
}

void PageTable::set_usable(PageId id, bool usable) {
  if (usable) {
    unusable_.erase(id);
  } else {
    unusable_.insert(id);
  }
}

void PageTable::escape(Region& region) {
  region.escaped = any_escaped_ = true;
  for (const PageId id : region.pages) residency.pages[id].escaped = true;
}

bool PageTable::invariant() const {
  bool holds = true;
  Bytes on_device = 0;
  Bytes on_host = 0;
  residency.pages.for_each([&](PageId id, const PageState& state) {
    if (state.tier == Tier::none || state.moving) return;
    const Page& page = *pages_[id];
    const bool resident = state.tier == Tier::device;
    (resident ? on_device : on_host) += state.bytes;
    holds = holds && static_cast<bool>(page.device) == resident &&
            static_cast<bool>(page.host) == (!resident || state.has_host_copy) &&
            page.mapped != unusable_.contains(id) && !(state.blank && page.mapped);
  });
  return holds && on_device <= residency.device_bytes && on_host <= residency.host_bytes;
}

}  // namespace spillway
