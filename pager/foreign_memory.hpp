// Memory that kernels can read but that is not paged: pinned host memory, managed memory, pools,
// module variables. It cannot be scanned once and trusted, so a kernel that is given some is
// opaque.
#pragma once

#include <map>
#include <mutex>
#include <span>

#include "pager/address_space.hpp"

namespace spillway {

class ForeignMemory {
 public:
  void add(Span span) {
    const std::lock_guard lock(mutex_);
    // Whatever was there before has gone unnoticed, as a module's variables do.
    ends_.erase(ends_.lower_bound(span.address), ends_.lower_bound(span.end()));
    ends_[span.address] = span.end();
  }

  void remove(DeviceAddress address) {
    const std::lock_guard lock(mutex_);
    ends_.erase(address);
  }

  [[nodiscard]] bool contains_any(std::span<const DeviceAddress> addresses) const {
    const std::lock_guard lock(mutex_);
    for (const DeviceAddress address : addresses) {
      const DeviceAddress* end = at_or_before(ends_, address);
      if (end != nullptr && address < *end) return true;
    }
    return false;
  }

 private:
  mutable std::mutex mutex_;
  std::map<DeviceAddress, DeviceAddress> ends_;
};

}  // namespace spillway
