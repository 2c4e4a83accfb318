// Two granules that the program never sees, and that can be mapped to frames of either tier at any
// time. See interpose/graphs/refused_copies.cpp for their use.
#pragma once

#include <array>

#include "pager/memory/scratch_frames.hpp"

namespace spillway {

class StandIn {
 public:
  static constexpr Bytes kBytes = 2 * kGranule;

  StandIn(AddressSpace& space, Frames& frames, ScratchFrames& scratch)
      : space_(space),
        frames_(frames),
        scratch_(scratch),
        start_(space.take_for_program(kBytes).value_or(0)) {}
  StandIn(const StandIn&) = delete;
  StandIn& operator=(const StandIn&) = delete;
  ~StandIn();

  // Where the second granule begins.
  [[nodiscard]] DeviceAddress middle() const { return start_ + kGranule; }
  CUresult map(const std::array<Tier, 2>& tiers);

 private:
  [[nodiscard]] Span granule(std::size_t index) const {
    return {start_ + index * kGranule, kGranule};
  }

  AddressSpace& space_;
  Frames& frames_;
  ScratchFrames& scratch_;
  const DeviceAddress start_;
  Frame host_;
  std::array<Tier, 2> tiers_{};
};

}  // namespace spillway
