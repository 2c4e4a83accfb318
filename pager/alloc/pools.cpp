#include "pager/alloc/pools.hpp"

#include <algorithm>
#include <cstring>

namespace spillway {
namespace {

constexpr Bytes kSmallestBlock = 512;

Bytes largest_block_for(Bytes bytes) { return bytes + std::max(bytes / 4, kSmallestBlock); }

void add_to(Bytes& current, Bytes& high, Bytes bytes) { high = std::max(high, current += bytes); }

// Tells the time account of a call that was slow. No lock may be held when it ends.
class AccountedCall {
 public:
  explicit AccountedCall(DeviceState& state) : state_(state) {}
  AccountedCall(const AccountedCall&) = delete;
  AccountedCall& operator=(const AccountedCall&) = delete;
  ~AccountedCall() {
    if (Clock::now() - began_ <= kShortestStall) return;
    const std::lock_guard lock(state_.mutex);
    state_.time.called_beside_moves(began_);
  }

 private:
  DeviceState& state_;
  const Clock::time_point began_ = Clock::now();
};

}  // namespace

void Pools::add(CUmemoryPool pool, Bytes most) {
  const std::lock_guard lock(mutex_);
  // The driver may reuse a destroyed pool's handle while memory from it is still live.
  Pool& added = pools_[pool];
  added.destroyed = false;
  added.most = most != 0 ? most : std::numeric_limits<Bytes>::max();
  added.used_high = added.used;
  added.reserved_high = added.reserved;
}

void Pools::destroy(CUmemoryPool pool) {
  {
    const std::lock_guard lock(mutex_);
    pools_[pool].destroyed = true;
    pools_[pool].threshold = 0;
  }
  over_threshold_ = true;
  trim_to_thresholds();
}

bool Pools::contains(CUmemoryPool pool) const {
  const std::lock_guard lock(mutex_);
  const auto found = pools_.find(pool);
  return pool != nullptr && found != pools_.end() && !found->second.destroyed;
}

CUresult Pools::allocate(CUmemoryPool pool, CUstream stream, Bytes bytes, DeviceAddress& address) {
  const AccountedCall accounted(state_);
  unsigned long long stream_id = 0;
  SPILLWAY_TRY(state_.driver.stream_get_id(stream, &stream_id));
  Lock lock(mutex_);
  Pool& from = pools_[pool];
  if (std::optional<Allocation> block = reuse(from, stream_id, bytes)) {
    add_to(from.used, from.used_high, bytes);
    block->span.bytes = bytes;
    lock.unlock();
    allocator_.keep_contents(*block);
    allocator_.restore(*block);
    address = block->span.address;
    return CUDA_SUCCESS;
  }
  if (bytes > minus_or_zero(from.most, from.used)) return CUDA_ERROR_OUT_OF_MEMORY;

  const Bytes used_high = from.used_high;
  lock.unlock();
  const Bytes idle = idle_worth_keeping(used_high, bytes);
  lock.lock();
  std::vector<Allocation> surplus;
  take_reached(from, std::min(from.used + idle, from.most - bytes), surplus);
  release(lock, surplus);
  {
    const Unlocked unlocked(lock);
    SPILLWAY_TRY(allocator_.allocate(nullptr, pool, bytes, address));
  }
  add_to(from.used, from.used_high, bytes);
  add_to(from.reserved, from.reserved_high, bytes);
  return CUDA_SUCCESS;
}

// Idle blocks must not be what makes a job spill. Once it does, a few keep its addresses steady,
// and those that can be dropped cost nothing.
Bytes Pools::idle_worth_keeping(Bytes used_high, Bytes wanted) {
  const std::lock_guard lock(state_.mutex);
  const Residency& residency = state_.residency;
  const bool can_drop = state_.tensors.has_had_droppable() && state_.tensors.allows_dropping();
  if (residency.host_bytes != 0) return can_drop ? used_high : used_high / 4;
  return residency.device_bytes + round_up(wanted, kGranule) > residency.budget ? 0 : used_high;
}

std::optional<Allocation> Pools::reuse(Pool& pool, std::uint64_t stream, Bytes bytes) {
  const auto best_fit_of = [&](std::uint64_t owner) {
    const auto block = pool.idle.lower_bound({owner, bytes, 0});
    const bool fits = block != pool.idle.end() && std::get<0>(block->first) == owner &&
                      block->second.allocation.capacity <= largest_block_for(bytes);
    return fits ? block : pool.idle.end();
  };
  if (const auto own = best_fit_of(stream); own != pool.idle.end()) return take(pool, own);
  for (auto next = pool.idle.begin(); next != pool.idle.end();) {
    const std::uint64_t other = std::get<0>(next->first);
    const auto block = best_fit_of(other);
    if (block != pool.idle.end() && is_reached(block->second)) return take(pool, block);
    next = pool.idle.lower_bound({other + 1, 0, 0});
  }
  return std::nullopt;
}

bool Pools::is_reached(const Idle& block) const {
  if (block.context == nullptr) return true;
  const DriverScope scope(state_.driver, block.context);
  return state_.driver.event_query(block.freed) == CUDA_SUCCESS;
}

Allocation Pools::take(Pool& pool, IdleBlocks::iterator block) {
  const Idle taken = pool.idle.extract(block).mapped();
  if (taken.context != nullptr) spare_events_[taken.context].push_back(taken.freed);
  return taken.allocation;
}

CUresult Pools::free(const Allocation& allocation, CUstream stream) {
  const AccountedCall accounted(state_);
  const Driver& driver = state_.driver;
  Idle block{allocation};
  unsigned long long stream_id = 0;
  SPILLWAY_TRY(driver.stream_get_id(stream, &stream_id));
  SPILLWAY_TRY(driver.stream_get_ctx(stream, &block.context));
  const DriverScope scope(driver, block.context);
  Lock lock(mutex_);
  std::vector<CUevent>& events = spare_events_[block.context];
  if (events.empty()) {
    SPILLWAY_TRY(driver.event_create(&block.freed, CU_EVENT_DISABLE_TIMING));
    events.push_back(block.freed);
  }
  SPILLWAY_TRY(driver.event_record(block.freed = events.back(), stream));
  events.pop_back();
  {
    // Only now can the free not fail, and only later can the block be handed out again.
    const Unlocked unlocked(lock);
    allocator_.discard_contents(allocation, {block.context, stream});
  }

  Pool& pool = pools_[allocation.pool];
  if (allocation.pool == nullptr) {
    pool.reserved += allocation.capacity;
  } else {
    pool.used -= allocation.span.bytes;
  }
  pool.idle.emplace(IdleKey{stream_id, allocation.capacity, allocation.span.address}, block);
  if (pool.reserved > pool.threshold) over_threshold_ = true;
  return CUDA_SUCCESS;
}

void Pools::note_freed(const Allocation& allocation) {
  if (allocation.pool == nullptr) return;
  const std::lock_guard lock(mutex_);
  Pool& pool = pools_[allocation.pool];
  pool.used -= allocation.span.bytes;
  pool.reserved -= allocation.capacity;
}

// Leaves at least `keep` bytes reserved, if there are as many.
void Pools::take_reached(Pool& pool, Bytes keep, std::vector<Allocation>& taken) {
  for (auto next = pool.idle.begin(); next != pool.idle.end() && pool.reserved > keep;) {
    const auto block = next++;
    const Bytes capacity = block->second.allocation.capacity;
    if (pool.reserved - capacity < keep || !is_reached(block->second)) continue;
    pool.reserved -= capacity;
    taken.push_back(take(pool, block));
  }
}

void Pools::release(Lock& lock, const std::vector<Allocation>& allocations) {
  if (allocations.empty()) return;
  const Unlocked unlocked(lock);
  const DriverScope relaxed(state_.driver, nullptr);
  allocator_.release(allocations);
}

void Pools::trim(CUmemoryPool pool, Bytes keep) {
  Lock lock(mutex_);
  std::vector<Allocation> taken;
  take_reached(pools_[pool], keep, taken);
  release(lock, taken);
}

void Pools::trim_to_thresholds() {
  if (!over_threshold_.load(std::memory_order_relaxed)) return;
  Lock lock(mutex_);
  std::vector<Allocation> taken;
  bool over = false;
  for (auto& [handle, pool] : pools_) {
    if (ignores_thresholds_ && !pool.destroyed) continue;
    take_reached(pool, pool.threshold, taken);
    over = over || (!pool.idle.empty() && pool.reserved > pool.threshold);
  }
  over_threshold_ = over;
  release(lock, taken);
}

bool Pools::release_idle() {
  Lock lock(mutex_);
  std::vector<Idle> awaited;
  for (const auto& [handle, pool] : pools_) {
    for (const auto& [key, block] : pool.idle) awaited.push_back(block);
  }
  {
    const Unlocked unlocked(lock);
    for (const Idle& block : awaited) {
      const DriverScope scope(state_.driver, block.context);
      if (block.context != nullptr) state_.driver.event_synchronize(block.freed);
    }
  }
  std::vector<Allocation> taken;
  for (auto& [handle, pool] : pools_) take_reached(pool, 0, taken);
  release(lock, taken);
  return !awaited.empty();
}

void Pools::forget(CUcontext ended) {
  Lock lock(mutex_);
  spare_events_.erase(ended);
  std::vector<Allocation> taken;
  for (auto& [handle, pool] : pools_) {
    for (auto& [key, block] : pool.idle) {
      if (block.context == ended) block.context = nullptr;
    }
    take_reached(pool, 0, taken);
  }
  release(lock, taken);
}

Pools::Usage Pools::usage(CUmemoryPool pool) const {
  const std::lock_guard lock(mutex_);
  return pools_.at(pool);
}

void Pools::set_attribute(CUmemoryPool pool, CUmemPool_attribute attribute, const void* value) {
  const std::lock_guard lock(mutex_);
  Pool& changed = pools_[pool];
  if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) {
    std::memcpy(&changed.threshold, value, sizeof changed.threshold);
  }
  if (attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH) changed.used_high = changed.used;
  if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH) changed.reserved_high = changed.reserved;
  over_threshold_ = true;
}

}  // namespace spillway
