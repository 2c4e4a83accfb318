#include "pager/allocator.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "support/message.hpp"

namespace spillway {
namespace {

constexpr Bytes kAlignment = 512;  // the bare driver's
constexpr Bytes kLargestPacked = kGranule / 2;
constexpr auto kLongestWaitToDestroy = std::chrono::milliseconds(100);

bool is_packed(Bytes bytes) { return bytes <= kLargestPacked; }

}  // namespace

CUresult Allocator::allocate(CUcontext context, Bytes bytes, DeviceAddress& address) {
  const std::lock_guard guard(mutex_);
  const std::optional<Bytes>& limit = state_.card.limit;
  if (limit && bytes > minus_or_zero(*limit, allocated_)) {
    return refuse(bytes, fmt::format("the program may allocate {} in all; raise SPILLWAY_LIMIT",
                                     format_bytes(*limit)));
  }
  if (bytes > state_.space.program().bytes) return refuse_for_host(bytes);

  Allocation allocation{.span = {0, bytes},
                        .region = {},
                        .context = context,
                        .device = state_.card.device,
                        .serial = ++serial_};
  if (is_packed(bytes)) {
    SPILLWAY_TRY(pack(context, bytes, allocation));
  } else {
    SPILLWAY_TRY(create_region(bytes, allocation.region));
    allocation.span.address = allocation.region.address;
  }
  address = allocation.span.address;
  allocated_ += bytes;
  state_.services.log.record(
      "alloc", {{"address", Hex{address}}, {"bytes", bytes}, {"device", state_.card.device}});
  {
    const std::lock_guard lock(state_.mutex);
    Statistics& totals = state_.statistics;
    ++totals.allocations;
    totals.peak_allocated_bytes = std::max(totals.peak_allocated_bytes, allocated_);
    // A shared page has a new tenant, which may be a table of pointers.
    state_.table.find(address)->holds_pointers.clear();
  }
  const std::lock_guard lock(list_mutex_);
  allocations_.emplace(address, allocation);
  return CUDA_SUCCESS;
}

CUresult Allocator::pack(CUcontext context, Bytes bytes, Allocation& allocation) {
  RangeAllocator& gaps = shared_pages_[context];
  std::optional<DeviceAddress> address;
  while (!(address = gaps.take(round_up(bytes, kAlignment)))) {
    Span page;
    SPILLWAY_TRY(create_region(kGranule, page));
    gaps.add(page.address, page.bytes);
  }
  allocation.span.address = *address;
  allocation.region = {round_down(*address, kGranule), kGranule};
  return CUDA_SUCCESS;
}

CUresult Allocator::create_region(Bytes bytes, Span& span) {
  span.bytes = round_up(bytes, kGranule);
  Lock lock(state_.mutex);
  state_.destroy_condemned(lock);
  state_.refresh_budget();
  const bool fits = span.bytes <= device_room() || span.bytes <= device_room() + host_room();
  lock.unlock();
  if (!fits) return refuse_for_host(bytes);
  const std::optional<DeviceAddress> address = state_.space.take_for_program(span.bytes);
  if (!address) return refuse(bytes, "the address range is used up; check `ulimit -v`");
  span.address = *address;

  std::vector<Page> pages;
  CUresult result = CUDA_SUCCESS;
  for (DeviceAddress at = span.address; at < span.end() && result == CUDA_SUCCESS;) {
    Page page;
    page.span = {at, std::min(state_.card.page_bytes, span.end() - at)};
    at = page.span.end();
    result = place(page);
    if (result == CUDA_SUCCESS) pages.push_back(std::move(page));
  }
  const bool spills = std::ranges::any_of(pages, [](const Page& page) { return !page.device; });

  lock.lock();
  if (pages.empty()) {
    state_.space.return_from_program(span);
  } else {
    Region& region = state_.table.insert(span, bytes, std::move(pages));
    for (const PageId id : region.pages) state_.policy->added(id);
    if (result == CUDA_SUCCESS && spills) {
      scheduler_.begin_observing();
      if (!state_.may_leave_unmapped()) result = state_.make_usable(lock, region.pages);
    }
    if (result != CUDA_SUCCESS) {
      state_.table.condemn(region);
      state_.destroy_condemned(lock);
    }
  }
  lock.unlock();
  if (result == CUDA_ERROR_OUT_OF_MEMORY) return refuse_for_host(bytes);
  if (result == CUDA_SUCCESS && spills) tell_of_spill();
  return result;
}

// What does not fit starts on the host, so an allocation never waits for work in flight. Its
// first use fetches it without a copy.
CUresult Allocator::place(Page& page) {
  const CUresult result = place_on(Tier::device, page);
  return result == CUDA_ERROR_OUT_OF_MEMORY ? place_on(Tier::host, page) : result;
}

CUresult Allocator::place_on(Tier tier, Page& page) {
  const Bytes bytes = page.span.bytes;
  Lock lock(state_.mutex);
  if (bytes > (tier == Tier::device ? device_room() : host_room())) return CUDA_ERROR_OUT_OF_MEMORY;
  state_.residency.bytes_on(tier) += bytes;
  lock.unlock();

  CUresult result = tier == Tier::host ? state_.take_host_frame(bytes, page.host)
                                       : state_.frames.take(tier, bytes, page.device);
  if (result == CUDA_SUCCESS && tier == Tier::device) {
    result = state_.space.map(page.span, page.device.handle);
    page.mapped = result == CUDA_SUCCESS;
  }
  if (result != CUDA_SUCCESS) {
    state_.frames.destroy(page.device);
    lock.lock();
    state_.residency.bytes_on(tier) -= bytes;
  }
  return result;
}

Bytes Allocator::device_room() const {
  return minus_or_zero(state_.residency.budget, state_.residency.device_bytes);
}

Bytes Allocator::host_room() const {
  const Residency& residency = state_.residency;
  const Bytes obtainable = state_.frames.held(Tier::host) + state_.services.host.obtainable();
  return minus_or_zero(std::min(residency.host_limit, obtainable),
                       residency.host_bytes + state_.card.spare_host);
}

Bytes Allocator::free_bytes() {
  const std::lock_guard guard(mutex_);
  const std::lock_guard lock(state_.mutex);
  const Card& card = state_.card;
  const Residency& residency = state_.residency;
  state_.refresh_budget();
  Bytes free = 0;
  if (card.told_size) {
    free = minus_or_zero(*card.told_size, allocated_);
  } else {
    state_.frames.measure_device(free);
    free = minus_or_zero(free, residency.device_bytes + residency.host_bytes);
  }
  if (free > device_room())
    free = std::min(free, round_down(device_room() + host_room(), kGranule));
  return card.limit ? std::min(free, minus_or_zero(*card.limit, allocated_)) : free;
}

CUresult Allocator::refuse_for_host(Bytes bytes) {
  const HostAccount& host = state_.services.host;
  const bool by_setting = host.limit_was_set() && host.limit() <= host.held() + host.obtainable();
  return refuse(bytes, by_setting
                           ? fmt::format("device memory is full and host memory is limited to {}; "
                                         "raise SPILLWAY_HOST",
                                         format_bytes(host.limit()))
                           : "device memory and the RAM available are both full; free some RAM, "
                             "or raise SPILLWAY_VRAM, SPILLWAY_HOST or the cgroup's memory limit");
}

CUresult Allocator::refuse(Bytes bytes, const std::string& why) {
  state_.services.log.record("out_of_memory", {{"bytes", bytes}, {"allocated_bytes", allocated_}});
  if (!std::exchange(told_of_refusal_, true)) {
    print_line(fmt::format("out of memory for {} with {} allocated on GPU {}: {}",
                           format_bytes(bytes), format_bytes(allocated_), state_.card.device, why));
  }
  return CUDA_ERROR_OUT_OF_MEMORY;
}

void Allocator::tell_of_spill() {
  if (state_.services.settings.quiet || state_.services.told_of_spill.exchange(true)) return;
  Lock lock(state_.mutex);
  const Bytes budget = state_.residency.budget;
  lock.unlock();
  print_line(fmt::format("GPU {} is past its {} of device memory; spilling to host RAM",
                         state_.card.device, format_bytes(budget)));
}

bool Allocator::withdraw(DeviceAddress address) {
  const std::lock_guard lock(list_mutex_);
  const auto node = allocations_.extract(address);
  if (node) withdrawn_.push_back(node.mapped());
  return !node.empty();
}

void Allocator::withdraw_all(CUcontext context) {
  const std::lock_guard lock(list_mutex_);
  std::erase_if(allocations_, [&](const auto& entry) {
    if (entry.second.context == context) withdrawn_.push_back(entry.second);
    return entry.second.context == context;
  });
}

std::vector<Allocation> Allocator::take_withdrawn() {
  const std::lock_guard lock(list_mutex_);
  return std::exchange(withdrawn_, {});
}

void Allocator::release(const std::vector<Allocation>& allocations) {
  const std::lock_guard guard(mutex_);
  Lock lock(state_.mutex);
  for (const Allocation& allocation : allocations) {
    const auto [address, bytes] = allocation.span;
    allocated_ -= bytes;
    state_.services.log.record("free", {{"address", Hex{address}}, {"bytes", bytes}});
    if (is_packed(bytes)) {
      RangeAllocator& gaps = shared_pages_[allocation.context];
      gaps.add(address, round_up(bytes, kAlignment));
      if (!gaps.withdraw(allocation.region.address, kGranule)) continue;
    }
    state_.table.condemn(*state_.table.find(address));
  }

  // A move, or a stray pointer in another thread's launch, can hold a region a little longer.
  const Clock::time_point deadline = Clock::now() + kLongestWaitToDestroy;
  while (true) {
    scheduler_.retire();
    state_.destroy_condemned(lock);
    if (!state_.table.has_condemned() || Clock::now() > deadline) break;
    state_.changed.wait_for(lock, std::chrono::milliseconds(1));
  }
}

std::optional<Allocation> Allocator::find(DeviceAddress address) const {
  const std::lock_guard lock(list_mutex_);
  auto after = allocations_.upper_bound(address);
  if (after == allocations_.begin() || !(--after)->second.span.contains(address)) {
    return std::nullopt;
  }
  return after->second;
}

}  // namespace spillway
