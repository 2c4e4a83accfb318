// Which pages exist, the frames that they own, and the regions that they make up.
#pragma once

#include <memory>
#include <set>
#include <span>
#include <vector>

#include "pager/memory/address_map.hpp"
#include "pager/memory/page.hpp"
#include "pager/memory/pointer_tables.hpp"
#include "pager/memory/span_map.hpp"
#include "pager/memory/variables.hpp"

namespace spillway {

struct Tensor {
  // Its place is its own for good. Otherwise a graph may still use that for an earlier tensor.
  bool lasts = false;
};

// A launch may still hold the number of a page whose handle has been released. It then pins and
// waits for nothing, or for whichever page has the number by now.
class PageTable {
 public:
  Residency residency;
  Variables variables;
  PointerTables pointer_tables;
  SpanMap<Tensor> tensors;  // that adapters have reported

  Page& operator[](PageId id) { return *pages_[id]; }

  // The page's bytes are already counted on its tier.
  PageId add_page(Page page);
  Region& add_region(Span span, Bytes used);
  // The pages lie side by side from `address` on.
  void attach(Region& region, DeviceAddress address, std::span<const PageId> pages);
  void detach(Region& region, Span range);

  // Hides the region from lookups and stops its pages from moving.
  void defer_free(Region& region);
  // The same for pages that are in no region, and any addresses that go with them.
  void defer_free(std::span<const PageId> pages, Span addresses = {});
  // Removes what is deferred and that nothing refers to any more. Its bytes stay counted.
  struct Remains {
    Span span;
    std::vector<Page> pages;
  };
  std::vector<Remains> collect();
  [[nodiscard]] bool has_deferred() const { return !deferred_.empty(); }

  // An address in the spare granule on either side counts.
  [[nodiscard]] Region* find(DeviceAddress address) const;

  // Empty if the address is in a gap, or outside the region.
  [[nodiscard]] Span page_holding(const Region& region, DeviceAddress address) const;

  // The same as find(), or what stands for the variables if the address is in one.
  Region* find_holder(DeviceAddress address) {
    return variables.contains(address) ? &variables.holder : find(address);
  }

  template <typename Visit>
  void for_each_region(Visit visit) const {
    regions_.for_each([&](const auto& region) { visit(*region); });
  }

  template <typename Visit>
  void for_each_region_in(Span range, Visit visit) const {
    const auto* region = regions_.at_or_before(range.address);
    if (region == nullptr || !(*region)->span.contains(range.address))
      region = regions_.after(range.address);
    for (; region != nullptr && (*region)->span.address < range.end();
         region = regions_.after((*region)->span.address)) {
      visit(**region);
    }
  }

  // Usable pages are mapped, and stay so while they are pinned.
  [[nodiscard]] const std::set<PageId>& unusable() const { return unusable_; }
  // Those of them whose address is stored.
  [[nodiscard]] const std::set<PageId>& unusable_with_stored_address() const {
    return unusable_with_stored_address_;
  }
  void set_usable(PageId id, bool usable);

  void note_stored_address(Region& region);
  void set_dead(const Region& region, bool dead);
  void set_dead(PageId id, bool dead);
  [[nodiscard]] bool is_on_scratch(PageId id) const {
    return !residency.pages[id].moving && !pages_[id]->scratch.empty();
  }
  // The tensor that holds the address, if work that points there can be meant for no other.
  [[nodiscard]] std::optional<Span> tensor_at(const Region& region, DeviceAddress address) const;
  // Whether the address is known to be in free memory, or in a tensor that is no arena itself.
  [[nodiscard]] bool has_bounds_for(const Region& region, DeviceAddress address) const;
  // Whether every tensor near the address is known, so that one which is in none is in free memory.
  [[nodiscard]] bool knows_tensors_at(const Region& region, DeviceAddress address) const;

  [[nodiscard]] bool invariant() const;

 private:
  void note_stored_address(PageId id);
  void set_state(PageId id, PageState state);

  PerPage<std::unique_ptr<Page>> pages_;
  std::uint32_t page_count_ = 0;
  std::uint64_t regions_made_ = 0;
  std::vector<PageId> free_ids_;
  AddressMap<std::unique_ptr<Region>> regions_;
  std::vector<std::unique_ptr<Region>> deferred_;
  std::set<PageId> unusable_;
  std::set<PageId> unusable_with_stored_address_;
};

}  // namespace spillway
