// Values by address, for the look-ups that every launch makes. The program's own work empties the
// processor's cache between launches, so the addresses lie side by side and not in a tree's nodes.
// A change invalidates all pointers into the map.
#pragma once

#include <algorithm>
#include <bit>
#include <iterator>
#include <utility>
#include <vector>

#include "pager/driver/address_space.hpp"

namespace spillway {

template <typename Value>
class AddressMap {
 public:
  // The value at the address or else the nearest before it. Null if there is none.
  [[nodiscard]] const Value* at_or_before(DeviceAddress address) const {
    if (firsts_.empty() || address < firsts_.front()) return nullptr;
    const Run& run = runs_[index_in(firsts_, address)];
    return &run.values[index_in(run.addresses, address)];
  }

  // Null if there is none.
  [[nodiscard]] const Value* after(DeviceAddress address) const {
    if (firsts_.empty()) return nullptr;
    const std::size_t number = index_in(firsts_, address);
    const Run& run = runs_[number];
    const std::size_t index = count_up_to(run.addresses, address);
    if (index < run.values.size()) return &run.values[index];
    return number + 1 < runs_.size() ? &runs_[number + 1].values.front() : nullptr;
  }

  // Replaces any value at that address. If it throws, nothing has changed.
  void set(DeviceAddress address, Value value) {
    if (firsts_.empty() || runs_[index_in(firsts_, address)].values.size() == kLongestRun)
      add_run_for(address);
    const std::size_t number = index_in(firsts_, address);
    Run& run = runs_[number];
    const std::size_t index = count_up_to(run.addresses, address);
    if (index != 0 && run.addresses[index - 1] == address) {
      run.values[index - 1] = std::move(value);
      return;
    }
    run.addresses.insert(nth(run.addresses, index), address);
    run.values.insert(nth(run.values, index), std::move(value));
    firsts_[number] = run.addresses.front();
    ++size_;
  }

  // Removes the value at this address, which must have one.
  Value take(DeviceAddress address) {
    const std::size_t number = index_in(firsts_, address);
    Run& run = runs_[number];
    const std::size_t index = index_in(run.addresses, address);
    Value value = std::move(run.values[index]);
    run.addresses.erase(nth(run.addresses, index));
    run.values.erase(nth(run.values, index));
    --size_;
    if (run.values.empty()) {
      spare_ = std::move(run);
      runs_.erase(nth(runs_, number));
      firsts_.erase(nth(firsts_, number));
    } else {
      firsts_[number] = run.addresses.front();
    }
    return value;
  }

  // In order of address. `visit` must not change the map.
  void for_each(auto visit) const {
    for (const Run& run : runs_) std::ranges::for_each(run.values, visit);
  }

  [[nodiscard]] std::size_t size() const { return size_; }

 private:
  // A change shifts the values of one run.
  static constexpr std::size_t kLongestRun = 64;

  struct Run {
    std::vector<DeviceAddress> addresses;
    std::vector<Value> values;
  };

  static auto nth(auto& items, std::size_t index) {
    return items.begin() + static_cast<std::ptrdiff_t>(index);
  }

  // Of the last one that is not past `address`, or else the first. Unlike std::upper_bound, this
  // has no branch to mispredict.
  static std::size_t index_in(const std::vector<DeviceAddress>& sorted, DeviceAddress address) {
    std::size_t index = 0;
    for (std::size_t left = sorted.size(); left > 1; left -= left / 2)
      index += sorted[index + left / 2] <= address ? left / 2 : 0;
    return index;
  }

  static std::size_t count_up_to(const std::vector<DeviceAddress>& sorted, DeviceAddress address) {
    return sorted.empty() || address < sorted.front() ? 0 : index_in(sorted, address) + 1;
  }

  // The first run, or else one for the later half of the full run in which the address belongs.
  void add_run_for(DeviceAddress address) {
    spare_.addresses.reserve(kLongestRun);
    spare_.values.reserve(kLongestRun);
    runs_.reserve(std::bit_ceil(runs_.size() + 1));
    firsts_.reserve(runs_.capacity());
    std::size_t number = 0;
    if (!runs_.empty()) {
      number = index_in(firsts_, address);
      Run& full = runs_[number++];
      const auto move_half = [](auto& from, auto& to) {
        std::move(nth(from, kLongestRun / 2), from.end(), std::back_inserter(to));
        from.resize(kLongestRun / 2);
      };
      move_half(full.addresses, spare_.addresses);
      move_half(full.values, spare_.values);
      address = spare_.addresses.front();
    }
    runs_.insert(nth(runs_, number), std::exchange(spare_, {}));
    firsts_.insert(nth(firsts_, number), address);
  }

  std::vector<DeviceAddress> firsts_;  // of each run
  std::vector<Run> runs_;              // none is empty
  Run spare_;                          // a map that is often empty takes no new memory each time
  std::size_t size_ = 0;
};

}  // namespace spillway
