// The pager of one device. Thread-safe, and never destroyed: hooks run until the process ends.
#pragma once

#include <atomic>
#include <span>

#include "pager/allocator.hpp"
#include "pager/gate.hpp"

namespace spillway {

class Pager {
 public:
  Pager(Services& services, CUdevice device);

  [[nodiscard]] const Card& card() const { return state_.card; }
  Gate& gate() { return gate_; }
  Allocator& allocator() { return allocator_; }

  // Loads the GPU code into `context` and runs the self-test, unless that has been done. False
  // if this device cannot be paged, which it says once.
  bool prepare(CUcontext context);
  [[nodiscard]] bool is_unpaged() const { return unpaged_; }
  // Empty before prepare().
  [[nodiscard]] Span addresses() const { return reserved_ ? state_.space.program() : Span{}; }

  // Reuses what the program has freed. Like the bare cuMemFree, it waits for work in flight.
  // During a capture it cannot, and leaves that to a later call.
  CUresult finish_frees();

  [[nodiscard]] bool serves(CUcontext context);
  CUresult add_peer(CUcontext context, CUdevice device);
  // A context may end only between these two. `ended` is null if none did.
  void pause();
  void resume(CUcontext ended);

  // These addresses were stored at `holder`, or somewhere unpaged if that is zero.
  void note_stored_pointers(std::span<const DeviceAddress> pointers, DeviceAddress holder);
  void note_device_copy(DeviceAddress to, DeviceAddress from);
  // Something outside the gate holds this allocation: it is fetched, and never moves again.
  CUresult hold_in_place(DeviceAddress address);

  // Evicts so that the driver has `bytes` more for itself. True if anything was given up. The
  // room is kept free until the same amount is reclaimed.
  bool yield_device_memory(Bytes bytes);
  void reclaim_device_memory(Bytes bytes);

  // Maps every page and never moves one again, so that work may bypass the gate.
  void freeze();
  Statistics shut_down();

 private:
  std::string start_in(CUcontext context);

  DeviceState state_;
  Scheduler scheduler_{state_};
  Scanner scanner_{state_, scheduler_};
  Gate gate_{state_, scheduler_, scanner_};
  Allocator allocator_{state_, scheduler_};

  std::mutex preparing_;  // outermost but for the process's
  std::vector<kernels::Vector> key_;
  std::atomic<bool> reserved_ = false;
  std::atomic<bool> unpaged_ = false;
};

}  // namespace spillway
