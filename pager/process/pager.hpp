// The pager of one device. Thread-safe, and never destroyed: hooks run until the process ends.
#pragma once

#include <atomic>
#include <span>

#include "pager/alloc/pools.hpp"
#include "pager/alloc/reservations.hpp"
#include "pager/memory/stand_in.hpp"

namespace spillway {

class Pager {
 public:
  Pager(Services& services, CUdevice device);

  [[nodiscard]] const Card& card() const { return state_.card; }
  Gate& gate() { return gate_; }
  DeviceShare& share() { return share_; }
  Quotas& quotas() { return quotas_; }
  Placer& placer() { return placer_; }
  Allocator& allocator() { return allocator_; }
  Pools& pools() { return pools_; }
  Handles& handles() { return handles_; }
  Reservations& reservations() { return reservations_; }

  // Loads the GPU code into `context` and runs the self-test, unless that has been done. False
  // if this device cannot be paged, which it says once.
  bool prepare(CUcontext context);
  [[nodiscard]] bool is_unpaged() const { return unpaged_; }
  [[nodiscard]] bool is_ready() const { return reserved_; }
  [[nodiscard]] Bytes held_on_device() const { return state_.frames.held(Tier::device); }
  // Empty until it is ready.
  [[nodiscard]] Span addresses() const { return reserved_ ? state_.space.program() : Span{}; }

  // Runs a call that allocates. If it runs out of memory, the pools give up what is idle; if it
  // still does, the refusal is reported.
  CUresult allocating(Bytes bytes, const std::function<CUresult()>& call);
  // Reuses what the program has freed. Like the bare cuMemFree, it waits for work in flight.
  // During a capture it cannot, and leaves that to a later call.
  CUresult finish_frees();
  void note_synchronisation();

  [[nodiscard]] bool serves(CUcontext context);
  [[nodiscard]] std::set<CUcontext> contexts();
  // Work in this context, on another device, can reach our pages.
  void serve(CUcontext context);
  CUresult open_to(CUdevice peer);
  [[nodiscard]] bool is_open_to(CUdevice device) const { return state_.space.is_open_to(device); }
  // A context may end only between these two. `ended` is null if none did.
  void pause();
  void resume(CUcontext ended);

  // Comes before a stream is destroyed or captured. A capture can spread to all streams.
  void end_open_batches(CUstream stream, bool of_all_streams);

  // How long the link takes for what the budget cannot hold of the allocations behind these sorted
  // addresses. An arena counts from the first address in it to the page of the last.
  [[nodiscard]] double link_seconds_beyond_budget(std::span<const DeviceAddress> addresses);
  [[nodiscard]] bool has_stored_pages();

  void note_uploaded_pointers(std::span<const DeviceAddress> pointers, Span upload);
  // Any kernel may sample a texture, so all reach the memory behind it from now on.
  void note_texture(DeviceAddress address);
  void note_device_copy(DeviceAddress to, DeviceAddress from);
  void add_variable(const Variable& variable);
  // Comes before the module or library is unloaded.
  void forget_variables(const void* code);

  void report(const TensorReport& report);
  // Comes before a graph is captured, made or changed. It may use any tensor that exists now, for
  // as long as it likes.
  void prepare_for_graph();
  std::unique_ptr<StandIn> make_stand_in() {
    return std::make_unique<StandIn>(state_.space, state_.frames, state_.scratch);
  }
  // Forgets all tensors, and takes all memory to be live from now on.
  void stop_tracking_tensors();

  // For memory that something outside the gate will reach; see Gate::hold_in_place.
  struct Hold {
    DeviceAddress address = 0;
    std::uint64_t region = 0;  // its serial
    std::vector<PageId> pages;
  };
  CUresult hold_in_place(Span span, Hold& hold);
  // Both allow for an allocation that has been freed since.
  CUresult with_frame(const Hold& hold, DeviceAddress address,
                      const std::function<CUresult(const Frame&)>& use);
  void let_go(const Hold& hold);

  // After the driver has taken device memory that we do not page.
  void follow_budget();
  // Evicts, or has other processes evict, so that the driver has `bytes` more for itself. True if
  // anything may have been given up. The room is kept free until the same amount is reclaimed.
  bool yield_device_memory(Bytes bytes);
  void reclaim_device_memory(Bytes bytes);

  // Maps every page and never moves one again, so that work may bypass the gate. False if some
  // stay stored.
  bool freeze();
  Statistics shut_down();

 private:
  std::string start_in(CUcontext context);
  [[nodiscard]] Region* region_of(const Hold& hold) const;

  DeviceState state_;
  Scheduler scheduler_{state_};

  Scanner scanner_{state_, scheduler_};
  DeviceShare share_{state_, scheduler_};

  Quotas quotas_{state_, scheduler_, share_};
  Gate gate_{state_, scheduler_, scanner_, share_};
  Placer placer_{state_, scheduler_, share_, quotas_};
  Allocator allocator_{state_, scheduler_, placer_};
  Pools pools_{state_, allocator_};
  Handles handles_{state_, scheduler_, gate_, placer_};
  Reservations reservations_{state_, scheduler_, placer_, handles_};

  Mutex preparing_{LockRank::preparing};
  std::vector<kernels::Vector> key_;
  std::atomic<bool> reserved_ = false;
  std::atomic<bool> unpaged_ = false;
};

}  // namespace spillway
