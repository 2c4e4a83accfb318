// Scratch memory as llama.cpp keeps it: a stack in one address reservation, backed on demand by
// handles that are released as soon as they are mapped.
#pragma once

#include "tests/programs/cuda/mapping.hpp"

class GrowingPool {
 public:
  GrowingPool() { MUST(cuMemAddressReserve(&base_, kReservedBytes, 0, 0, 0)); }
  GrowingPool(const GrowingPool&) = delete;
  GrowingPool& operator=(const GrowingPool&) = delete;
  ~GrowingPool() {
    MUST(cuMemUnmap(base_, mapped_));
    MUST(cuMemAddressFree(base_, kReservedBytes));
  }

  template <typename Element>
  Element* push(std::size_t count) {
    const CUdeviceptr address = base_ + used_;
    used_ += round_up(count * sizeof(Element), kAlignment);
    if (used_ > mapped_) {
      const std::size_t more = round_up(used_ - mapped_, mapping_granularity());
      map_new_memory(base_ + mapped_, more);
      mapped_ += more;
    }
    return reinterpret_cast<Element*>(address);
  }

  void pop_all() { used_ = 0; }

 private:
  static constexpr std::size_t kReservedBytes = std::size_t{32} << 30;
  static constexpr std::size_t kAlignment = 128;

  CUdeviceptr base_ = 0;
  std::size_t mapped_ = 0;
  std::size_t used_ = 0;
};
