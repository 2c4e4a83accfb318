// The program's allocations: where each is placed at first, and which limit refuses one.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "pager/scheduler.hpp"

namespace spillway {

struct Allocation {
  Span span;  // as requested
  Span region;
  CUcontext context;
  CUdevice device;
  std::uint64_t serial;
};

// Thread-safe. Callers do not hold the state's lock.
class Allocator {
 public:
  Allocator(DeviceState& state, Scheduler& scheduler) : state_(state), scheduler_(scheduler) {}

  // The context must be current.
  CUresult allocate(CUcontext context, Bytes bytes, DeviceAddress& address);

  // Freeing takes two steps: the program loses the allocation at once, and its memory is reused
  // once the work that was in flight then has ended.
  bool withdraw(DeviceAddress address);
  void withdraw_all(CUcontext context);
  std::vector<Allocation> take_withdrawn();
  void release(const std::vector<Allocation>& allocations);

  [[nodiscard]] std::optional<Allocation> find(DeviceAddress address) const;

  // Nothing is allocated or released while the result is held.
  Lock exclude() { return Lock(mutex_); }

  // Free memory on the card that the program believes in. Needs a current context.
  Bytes free_bytes();

 private:
  CUresult pack(CUcontext context, Bytes bytes, Allocation& allocation);
  CUresult create_region(Bytes bytes, Span& span);
  CUresult place(Page& page);
  CUresult place_on(Tier tier, Page& page);
  [[nodiscard]] Bytes device_room() const;
  [[nodiscard]] Bytes host_room() const;
  CUresult refuse(Bytes bytes, const std::string& why);
  CUresult refuse_for_host(Bytes bytes);
  void tell_of_spill();

  DeviceState& state_;
  Scheduler& scheduler_;

  std::mutex mutex_;
  std::map<CUcontext, RangeAllocator> shared_pages_;
  Bytes allocated_ = 0;
  std::uint64_t serial_ = 0;
  bool told_of_refusal_ = false;

  // Its own lock, innermost, so that a lookup does not wait while frames are made.
  mutable std::mutex list_mutex_;
  std::map<DeviceAddress, Allocation> allocations_;
  std::vector<Allocation> withdrawn_;
};

}  // namespace spillway
