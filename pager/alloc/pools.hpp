// Stream-ordered allocation. The driver's pools stay empty and only lend their identities; the
// memory is the allocator's. A freed block is idle: its own stream may reuse it at once, and any
// other when the free has been reached.
#pragma once

#include <atomic>
#include <limits>
#include <map>
#include <tuple>

#include "pager/alloc/allocator.hpp"

namespace spillway {

// Thread-safe. Callers do not hold the state's lock.
class Pools {
 public:
  Pools(DeviceState& state, Allocator& allocator) : state_(state), allocator_(allocator) {}

  struct Usage {
    Bytes used = 0;
    Bytes used_high = 0;
    Bytes reserved = 0;
    Bytes reserved_high = 0;
  };

  // A `most` of zero is no limit.
  void add(CUmemoryPool pool, Bytes most);
  // Its live allocations last until they are freed.
  void destroy(CUmemoryPool pool);
  [[nodiscard]] bool contains(CUmemoryPool pool) const;

  // The stream must not be capturing.
  CUresult allocate(CUmemoryPool pool, CUstream stream, Bytes bytes, DeviceAddress& address);
  // For an allocation that has been withdrawn. It need not be from a pool.
  CUresult free(const Allocation& allocation, CUstream stream);
  // The allocator is about to release this itself.
  void note_freed(const Allocation& allocation);

  void trim(CUmemoryPool pool, Bytes keep);
  // As the driver does whenever the program synchronises.
  void trim_to_thresholds();
  // From now on idle blocks go only when their room is needed, or at a trim.
  void ignore_thresholds() { ignores_thresholds_ = true; }
  // Waits for every free, and releases what is idle. False if nothing was.
  bool release_idle();
  void forget(CUcontext ended);

  [[nodiscard]] Usage usage(CUmemoryPool pool) const;
  // For a value that the driver has accepted.
  void set_attribute(CUmemoryPool pool, CUmemPool_attribute attribute, const void* value);

 private:
  struct Idle {
    Allocation allocation;
    CUcontext context;  // the event's; null once that has ended
    CUevent freed;
  };
  // The stream's id, the capacity, the address. So a loop gets the same addresses each time.
  using IdleKey = std::tuple<std::uint64_t, Bytes, DeviceAddress>;
  using IdleBlocks = std::map<IdleKey, Idle>;
  struct Pool : Usage {
    Bytes most = std::numeric_limits<Bytes>::max();
    Bytes threshold = 0;
    bool destroyed = false;
    IdleBlocks idle;
  };

  // These need the lock. release() drops it for a while.
  std::optional<Allocation> reuse(Pool& pool, std::uint64_t stream, Bytes bytes);
  [[nodiscard]] bool is_reached(const Idle& block) const;
  Allocation take(Pool& pool, IdleBlocks::iterator block);
  void take_reached(Pool& pool, Bytes keep, std::vector<Allocation>& taken);
  void release(Lock& lock, const std::vector<Allocation>& allocations);
  Bytes idle_worth_keeping(Bytes used_high, Bytes wanted);

  DeviceState& state_;
  Allocator& allocator_;

  mutable Mutex mutex_{LockRank::pools};
  std::map<CUmemoryPool, Pool> pools_;  // under null, other memory that is freed on a stream
  std::map<CUcontext, std::vector<CUevent>> spare_events_;
  std::atomic<bool> ignores_thresholds_ = false;
  std::atomic<bool> over_threshold_ = false;
};

}  // namespace spillway
