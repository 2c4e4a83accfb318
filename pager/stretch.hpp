// Guesses which pages of a region some pointers will be used for.
#pragma once

#include "pager/region.hpp"

namespace spillway {

// Pages [first, end) of a region.
struct Stretch {
  Region* region;
  std::size_t first;
  std::size_t end;
  std::size_t pointed_at = first;  // where to start if only a part can be had

  [[nodiscard]] std::span<const PageId> pages() const {
    return std::span(region->pages).subspan(first, end - first);
  }
  [[nodiscard]] Bytes bytes(const Residency& residency) const;
};

// The pointers are in order, and all lead to the region.
void add_stretches(Region& region, std::span<const DeviceAddress> pointers, Bytes budget,
                   std::vector<Stretch>& stretches);

// If they do not fit together, each gets a share.
void fit_to_budget(std::vector<Stretch>& stretches, const Residency& residency);

}  // namespace spillway
