// Guesses how far a pointer into an arena will be followed. An arena is one allocation that holds
// many tensors, so a tensor's end is a place that another pointer, or the end of a copy, has led
// to. A wrong guess costs only time.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "pager/driver/address_space.hpp"

namespace spillway {

// The lengths in bytes that a kernel's integers could describe.
class ArgumentSizes {
 public:
  // As in Work::integers.
  explicit ArgumentSizes(std::span<const std::uint64_t> integers);

  // To what so many threads are likely to get through.
  [[nodiscard]] Bytes limit(Bytes bytes) const;
  [[nodiscard]] bool contains(Bytes bytes) const;
  // As a count of elements, or as rows times a stride in bytes. Neither is likely to be chance.
  [[nodiscard]] bool spans(Bytes bytes) const;

 private:
  std::span<const std::uint64_t> integers_;
  std::vector<std::uint64_t> elements_;  // in order
};

class TensorBoundsGuesser {
 public:
  void note(std::span<const DeviceAddress> boundaries);
  void forget(Span range);

  // The bytes that are likely to be used from a pointer that has been noted.
  [[nodiscard]] Bytes guess(DeviceAddress pointer, const ArgumentSizes& sizes, Bytes budget) const;

 private:
  struct Boundary {
    DeviceAddress address;
    std::uint64_t seen_at;
  };

  [[nodiscard]] bool is_in_use(const Boundary& boundary) const {
    return now_ - boundary.seen_at <= 2 * longest_absence_;
  }

  std::map<DeviceAddress, Boundary> boundaries_;  // the latest in each granule
  std::uint64_t now_ = 0;
  std::uint64_t longest_absence_ = 0;  // that a boundary has lately come back from
};

}  // namespace spillway
