#include "pager/alloc/allocator.hpp"

#include <utility>

namespace spillway {
namespace {

constexpr Bytes kAlignment = 512;  // the bare driver's

bool is_packed(Bytes bytes) { return bytes <= kLargestPacked; }

}  // namespace

CUresult Allocator::allocate(CUcontext context, CUmemoryPool pool, Bytes bytes,
                             DeviceAddress& address) {
  const Lock guard = placer_.exclude();
  SPILLWAY_TRY(placer_.check_limit(bytes));
  Allocation allocation{.span = {0, bytes},
                        .capacity = bytes,
                        .context = context,
                        .pool = pool,
                        .device = state_.card.device};
  if (is_packed(bytes)) {
    SPILLWAY_TRY(pack(allocation));
  } else {
    SPILLWAY_TRY(create_region(bytes, allocation.region));
    allocation.span.address = allocation.region.address;
  }
  allocation.serial = placer_.note_allocation(allocation.span);
  restore(allocation);
  address = allocation.span.address;
  return CUDA_SUCCESS;
}

CUresult Allocator::pack(Allocation& allocation) {
  RangeAllocator& gaps = shared_pages_[allocation.context];
  std::optional<DeviceAddress> address;
  while (!(address = gaps.take(round_up(allocation.capacity, kAlignment)))) {
    Span page;
    SPILLWAY_TRY(create_region(kGranule, page));
    gaps.add(page.address, page.bytes);
  }
  allocation.span.address = *address;
  allocation.region = {round_down(*address, kGranule), kGranule};
  // The page has a new tenant, which may be a table of pointers.
  const std::lock_guard lock(state_.mutex);
  state_.table.find(*address)->stored.forget();
  return CUDA_SUCCESS;
}

CUresult Allocator::create_region(Bytes bytes, Span& span) {
  span.bytes = round_up(bytes, kGranule);
  SPILLWAY_TRY(placer_.take_addresses(span.bytes, span.address));
  return placer_.make_pages(span.address, span.bytes, [&](std::span<const PageId> pages) {
    state_.table.attach(state_.table.add_region(span, bytes), span.address, pages);
    state_.recorder.write(trace::Kind::allocate, {span.address, span.bytes});
  });
}

std::optional<Allocation> Allocator::withdraw(DeviceAddress address) {
  const std::lock_guard lock(list_mutex_);
  const auto node = allocations_.extract(address);
  return node ? std::optional(node.mapped()) : std::nullopt;
}

void Allocator::restore(const Allocation& allocation) {
  const std::lock_guard lock(list_mutex_);
  allocations_.emplace(allocation.span.address, allocation);
}

void Allocator::discard_contents(const Allocation& allocation, const StreamKey& stream) {
  if (is_packed(allocation.capacity)) return;
  const std::lock_guard lock(state_.mutex);
  if (!state_.mode.is_observing() || state_.mode.is_stopped() ||
      !state_.contexts.contains(stream.context))
    return;
  const DriverScope scope(state_.driver, stream.context);
  Region& region = *state_.table.find(allocation.span.address);
  ++region.users;
  InFlightWork submitted{.pins = {.follows_addresses = false},
                         .regions = {&region},
                         .ends_generation = region.generation};
  if (state_.in_flight.take_event(stream.context, false, submitted.done) != CUDA_SUCCESS ||
      state_.driver.event_record(submitted.done, stream.stream) != CUDA_SUCCESS) {
    state_.in_flight.release(submitted, stream.context);
    return;
  }
  state_.in_flight.track(stream, submitted);
  state_.recorder.write(trace::Kind::discard, {region.span.address});
  scheduler_.note_launch(true);
}

void Allocator::keep_contents(const Allocation& allocation) {
  if (is_packed(allocation.capacity)) return;
  const std::lock_guard lock(state_.mutex);
  Region& region = *state_.table.find(allocation.span.address);
  ++region.generation;
  state_.table.set_dead(region, false);
  state_.tensors.expect_use(region.pages);
  state_.recorder.write(trace::Kind::reuse, {region.span.address});
}

void Allocator::set_aside(const Allocation& allocation) {
  const std::lock_guard lock(list_mutex_);
  set_aside_.push_back(allocation);
}

void Allocator::set_aside_all(CUcontext context) {
  const std::lock_guard lock(list_mutex_);
  std::erase_if(allocations_, [&](const auto& entry) {
    if (entry.second.context != context) return false;
    set_aside_.emplace_back(entry.second).outlived_context = true;
    return true;
  });
}

std::vector<Allocation> Allocator::take_set_aside() {
  const std::lock_guard lock(list_mutex_);
  return std::exchange(set_aside_, {});
}

void Allocator::release(const std::vector<Allocation>& allocations) {
  const Lock guard = placer_.exclude();
  Lock lock(state_.mutex);
  // A sample of a finished kernel's memory must be read while the addresses in it lead somewhere.
  scheduler_.retire();
  for (const Allocation& allocation : allocations) {
    const DeviceAddress address = allocation.span.address;
    placer_.note_free({address, allocation.capacity}, reason_for_free(allocation.outlived_context));
    state_.tensors.forget({address, allocation.capacity});
    if (is_packed(allocation.capacity)) {
      RangeAllocator& gaps = shared_pages_[allocation.context];
      gaps.add(address, round_up(allocation.capacity, kAlignment));
      if (!gaps.withdraw(allocation.region.address, kGranule)) continue;
    }
    state_.table.defer_free(*state_.table.find(address));
    state_.recorder.write(trace::Kind::free, {allocation.region.address});
  }
  scheduler_.await_briefly(lock, [&] { return !state_.table.has_deferred(); });
}

std::optional<Allocation> Allocator::find(DeviceAddress address) const {
  const std::lock_guard lock(list_mutex_);
  const Allocation* allocation = at_or_before(allocations_, address);
  if (allocation == nullptr || !allocation->span.contains(address)) return std::nullopt;
  return *allocation;
}

}  // namespace spillway
