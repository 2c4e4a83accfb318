#include "pager/memory/stand_in.hpp"

#include "pager/driver/scopes.hpp"

namespace spillway {

StandIn::~StandIn() {
  bool is_unmapped = true;
  for (std::size_t i = 0; i < tiers_.size(); ++i) {
    if (tiers_[i] != Tier::none) is_unmapped = space_.unmap_for_good(granule(i)) && is_unmapped;
  }
  frames_.destroy(host_);
  if (start_ != 0 && is_unmapped) space_.return_from_program({start_, kBytes});
}

CUresult StandIn::map(const std::array<Tier, 2>& tiers) {
  if (start_ == 0) return CUDA_ERROR_OUT_OF_MEMORY;
  for (std::size_t i = 0; i < tiers.size(); ++i) {
    if (tiers_[i] == tiers[i]) continue;
    if (tiers_[i] != Tier::none) SPILLWAY_TRY(space_.unmap(granule(i)));
    tiers_[i] = Tier::none;
    if (tiers[i] == Tier::host && !host_) SPILLWAY_TRY(frames_.take(Tier::host, kGranule, host_));
    CUmemGenericAllocationHandle handle = host_.handle;
    if (tiers[i] == Tier::device) SPILLWAY_TRY(scratch_.frame_of(kGranule, handle));
    SPILLWAY_TRY(space_.map(granule(i), handle));
    tiers_[i] = tiers[i];
  }
  return CUDA_SUCCESS;
}

}  // namespace spillway
