#include "pager/memory/page_table.hpp"

#include <algorithm>

namespace spillway {

PageId PageTable::add_page(Page page) {
  if (free_ids_.empty()) {
    residency.pages.reset(PageId{page_count_});
    free_ids_.push_back(PageId{page_count_++});
  }
  const PageId id = free_ids_.back();
  free_ids_.pop_back();
  set_state(id, {.bytes = page.bytes,
                 .tier = page.device ? Tier::device : Tier::host,
                 .blank = !page.mapped,
                 .used_at = residency.progress_seconds,
                 .stored = page.device || page.host ? Stored::no : Stored::empty});
  page.unmapped_since = Clock::now();
  set_usable(id, page.mapped);
  pages_.reset(id);
  pages_[id] = std::make_unique<Page>(std::move(page));
  return id;
}

// Pins go with the number, since whoever holds it will take them off again.
void PageTable::set_state(PageId id, PageState state) {
  state.pins = residency.pages[id].pins;
  residency.pages[id] = state;
}

Region& PageTable::add_region(Span span, Bytes used) {
  regions_.set(span.address, std::make_unique<Region>(
                                 Region{.span = span, .used = used, .serial = ++regions_made_}));
  return **regions_.at_or_before(span.address);
}

void PageTable::attach(Region& region, DeviceAddress address, std::span<const PageId> pages) {
  const auto at = static_cast<std::ptrdiff_t>(region.pages_before(address));
  std::vector<DeviceAddress> starts;
  for (const PageId id : pages) {
    const PageState& page = residency.pages[id];
    if (region.address_stored) note_stored_address(id);
    starts.push_back(address);
    address += page.bytes;
    region.paged_bytes += page.bytes;
  }
  region.pages.insert(region.pages.begin() + at, pages.begin(), pages.end());
  region.starts.insert(region.starts.begin() + at, starts.begin(), starts.end());
  region.stored.forget();
}

void PageTable::detach(Region& region, Span range) {
  const auto first = static_cast<std::ptrdiff_t>(region.pages_before(range.address));
  const auto end = static_cast<std::ptrdiff_t>(region.pages_before(range.end()));
  region.pages.erase(region.pages.begin() + first, region.pages.begin() + end);
  region.starts.erase(region.starts.begin() + first, region.starts.begin() + end);
  region.paged_bytes -= range.bytes;
  region.ranges.forget(range);
}

void PageTable::defer_free(Region& region) {
  for (const PageId id : region.pages) residency.pages[id].fixed = true;
  pointer_tables.forget(region.span);
  deferred_.push_back(regions_.take(region.span.address));
}

void PageTable::defer_free(std::span<const PageId> pages, Span addresses) {
  for (const PageId id : pages) residency.pages[id].fixed = true;
  deferred_.push_back(
      std::make_unique<Region>(Region{.span = addresses, .pages = {pages.begin(), pages.end()}}));
}

std::vector<PageTable::Remains> PageTable::collect() {
  std::vector<Remains> collected;
  const auto is_moving = [&](PageId id) { return residency.pages[id].moving; };
  for (std::unique_ptr<Region>& region : deferred_) {
    if (region->users != 0 || std::ranges::any_of(region->pages, is_moving)) continue;
    collected.push_back({region->span, {}});
    for (const PageId id : region->pages) {
      collected.back().pages.push_back(std::move(*pages_[id]));
      pages_.reset(id);
      set_state(id, {.fixed = true});
      set_usable(id, true);
      free_ids_.push_back(id);
    }
    region.reset();
  }
  std::erase(deferred_, nullptr);
  return collected;
}

Region* PageTable::find(DeviceAddress address) const {
  const auto* region = regions_.at_or_before(address + kGranule);
  return region != nullptr && address < (*region)->span.end() + kGranule ? region->get() : nullptr;
}

Span PageTable::page_holding(const Region& region, DeviceAddress address) const {
  if (region.pages.empty()) return {};
  const std::size_t index = region.page_index(address);
  const Span page{region.starts[index], residency.pages[region.pages[index]].bytes};
  return page.contains(address) ? page : Span{};
}

void PageTable::set_dead(const Region& region, bool dead) {
  for (const PageId id : region.pages) set_dead(id, dead);
}

void PageTable::set_dead(PageId id, bool dead) {
  const PageState& state = residency.pages[id];
  if (dead) pages_[id]->died_at = Clock::now();
  residency.set_dead(id, dead, state.moving || pages_[id]->mapped);
  // Other pages share its scratch frame.
  if (!dead && state.stored == Stored::empty) set_usable(id, false);
}

bool PageTable::knows_tensors_at(const Region& region, DeviceAddress address) const {
  return region.has_tensor_reports && !region.pages.empty() &&
         residency.pages[region.pages[region.page_index(address)]].droppable;
}

bool PageTable::has_bounds_for(const Region& region, DeviceAddress address) const {
  const std::optional<Span> tensor = tensor_at(region, address);
  return tensor ? tensor->bytes <= residency.expected_budget() : knows_tensors_at(region, address);
}

std::optional<Span> PageTable::tensor_at(const Region& region, DeviceAddress address) const {
  const auto* tensor = tensors.find(address);
  if (tensor == nullptr || !(tensor->value.lasts || knows_tensors_at(region, address)))
    return std::nullopt;
  return tensor->span;
}

void PageTable::set_usable(PageId id, bool usable) {
  if (usable) {
    unusable_.erase(id);
    unusable_with_stored_address_.erase(id);
  } else {
    unusable_.insert(id);
    if (residency.pages[id].address_stored) unusable_with_stored_address_.insert(id);
  }
}

void PageTable::note_stored_address(Region& region) {
  region.address_stored = residency.any_address_stored = true;
  for (const PageId id : region.pages) note_stored_address(id);
}

void PageTable::note_stored_address(PageId id) {
  residency.pages[id].address_stored = true;
  if (unusable_.contains(id)) unusable_with_stored_address_.insert(id);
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
    holds =
        holds && static_cast<bool>(page.device) == resident &&
        static_cast<bool>(page.host) == (resident ? state.has_host_copy : !state.is_stored()) &&
        !(state.is_stored() && (resident || page.mapped_addresses != 0)) &&
        (page.mapped != unusable_.contains(id) || (state.is_dropped() && !page.scratch.empty())) &&
        !(state.blank && page.mapped);
  });
  return holds && on_device <= residency.device_bytes && on_host <= residency.host_bytes;
}

}  // namespace spillway
