#include "pager/alloc/placer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "pager/state/telemetry.hpp"

namespace spillway {

CUresult Placer::check_limit(Bytes bytes) {
  const Bytes total = allocated_ + std::min(bytes, kUnlimited);
  if (std::string problem = quotas_.reserve(total); !problem.empty())
    return refuse(std::move(problem));
  return bytes > state_.space.program().bytes ? refuse_for_host() : CUDA_SUCCESS;
}

CUresult Placer::take_addresses(Bytes bytes, DeviceAddress& address) {
  address = state_.space.take_for_program(bytes).value_or(0);
  return address != 0 ? CUDA_SUCCESS : refuse("the address range is used up; check `ulimit -v`");
}

CUresult Placer::make_pages(DeviceAddress address, Bytes bytes,
                            const std::function<void(std::span<const PageId>)>& adopt) {
  const bool is_for_cache =
      state_.services.is_for_cache != nullptr && state_.services.is_for_cache();
  Lock lock(state_.mutex);
  state_.mapper.destroy_deferred(lock);
  state_.budget.refresh();
  // A moving page takes room on both tiers, which near the limit would refuse what fits.
  std::optional<Counted<std::atomic<int>>> moves_held;
  const Bytes in_transit = kMovers * state_.card.page_bytes;
  if (scheduler_.follows_work() && !state_.lower_tier->is_on() &&
      bytes + in_transit > device_room() + host_room()) {
    const DriverScope relaxed(state_.driver, nullptr);
    moves_held.emplace(scheduler_.move_holds());
    const auto have_ended = [&] {
      return !scheduler_.is_moving() && !scheduler_.frame_maker().is_busy();
    };
    scheduler_.await_briefly(lock, have_ended, state_.stall_timeout.current());
    state_.mapper.destroy_deferred(lock);
  }
  const bool is_promised = bytes > device_room() &&
                           state_.lower_tier->promise(
                               lock, bytes - round_down(device_room(), state_.card.page_bytes), 0);
  const auto lacking = [&] {
    return is_promised || bytes <= device_room()
               ? 0
               : minus_or_zero(bytes, device_room() + host_room());
  };
  if (const Bytes missing = lacking()) {
    moves_held.reset();
    share_.await_room_for(lock, bytes, missing);
  }
  const bool fits = lacking() == 0;
  const Clock::time_point began = state_.time.begin_allocation();
  const bool needs_frames = !is_for_cache || !state_.tensors.allows_dropping();
  lock.unlock();

  std::vector<Page> pages;
  CUresult result = fits ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
  for (Bytes at = 0; at < bytes && result == CUDA_SUCCESS; at += state_.card.page_bytes) {
    Page page{.bytes = std::min(state_.card.page_bytes, bytes - at)};
    if (address != 0) page.addresses = {address + at};
    result = place(page, is_promised, needs_frames);
    if (result == CUDA_SUCCESS) pages.push_back(std::move(page));
  }
  const bool spills = std::ranges::any_of(pages, [](const Page& page) { return !page.device; });

  lock.lock();
  moves_held.reset();
  std::vector<PageId> ids;
  for (Page& page : pages) {
    ids.push_back(state_.table.add_page(std::move(page)));
    state_.policy->added(ids.back());
  }
  if (result == CUDA_SUCCESS && is_for_cache) state_.tensors.make_droppable(ids);
  if (result == CUDA_SUCCESS && spills) {
    scheduler_.note_pressure();
    if (address != 0 && !state_.mode.may_leave_unmapped()) {
      std::vector<PageId> framed = ids;
      std::erase_if(framed, [&](PageId id) {
        return state_.residency.pages[id].is_stored() && !state_.mode.is_stopped();
      });
      result = state_.mapper.make_usable(lock, framed);
    }
  }
  if (result == CUDA_SUCCESS) {
    adopt(ids);
    share_.note_allocation(spills);
    if (spills && address != 0) note_pages_on_host(state_, address, ids);
  } else {
    state_.table.defer_free(ids, {address, address != 0 ? bytes : 0});
    state_.mapper.destroy_deferred(lock);
  }
  state_.time.end_allocation(began, spills);
  lock.unlock();
  return result == CUDA_ERROR_OUT_OF_MEMORY || result == kNoRoomForReach ? refuse_for_host()
                                                                         : result;
}

// What does not fit starts on the host, so an allocation never waits for work in flight. Its
// first use fetches it without a copy. A cache may have dead pages that can make way for it then,
// so its pages start without frames.
CUresult Placer::place(Page& page, bool is_promised, bool needs_frame) {
  CUresult result = place_on(Tier::device, page);
  if (result == CUDA_ERROR_OUT_OF_MEMORY && needs_frame) result = place_on(Tier::host, page);
  if (result != CUDA_ERROR_OUT_OF_MEMORY) return result;
  Lock lock(state_.mutex);
  // Moves that began meanwhile can take the room that was counted on.
  const bool has_room = is_promised || (!needs_frame && page.bytes <= host_room());
  if (!has_room && !state_.lower_tier->promise(lock, page.bytes, page.bytes)) return result;
  state_.residency.charge(Tier::host, page.bytes);
  return CUDA_SUCCESS;
}

CUresult Placer::place_on(Tier tier, Page& page) {
  const Bytes bytes = page.bytes;
  Lock lock(state_.mutex);
  if (bytes > (tier == Tier::device ? device_room() : host_room())) return CUDA_ERROR_OUT_OF_MEMORY;
  state_.residency.charge(tier, bytes);
  lock.unlock();

  CUresult result =
      tier == Tier::host ? take_host_frame(page) : state_.frames.take(tier, bytes, page.device);
  if (result == CUDA_SUCCESS && tier == Tier::device) result = page.map(state_.space, page.device);
  if (result != CUDA_SUCCESS) {
    state_.frames.destroy(page.device);
    lock.lock();
    state_.residency.refund(tier, bytes);
  }
  return result;
}

// It can take so long that the process would pass for idle.
CUresult Placer::take_host_frame(Page& page) {
  const auto counted = share_.count_allocation();
  return state_.host_copies.obtain_frame(page.bytes, page.host);
}

Bytes Placer::device_room() const {
  return minus_or_zero(state_.residency.budget, state_.residency.device_bytes);
}

Bytes Placer::host_room() const {
  const Residency& residency = state_.residency;
  const Bytes obtainable = state_.frames.held(Tier::host) + state_.services.host.obtainable();
  return minus_or_zero(std::min(residency.host_limit, obtainable),
                       residency.host_bytes + state_.card.spare_host);
}

Bytes Placer::room_below_device() const {
  // What is left on the device may be too little for a page.
  const Bytes taken = state_.residency.host_bytes + state_.card.spare_host + state_.card.page_bytes;
  return std::max(host_room(), minus_or_zero(state_.lower_tier->capacity(), taken));
}

std::uint64_t Placer::note_allocation(Span span, Field kind) {
  allocated_ += span.bytes;
  size_hint_.note_allocated(allocated_);
  refusal_notice_.granted(span.bytes);
  gauge_.set(allocated_);
  share_.declare_allocated(allocated_);
  state_.services.log.record("alloc", {{"address", Hex{span.address}},
                                       {"bytes", span.bytes},
                                       {"device", state_.card.device},
                                       kind,
                                       state_.services.stacks.here()});
  const std::lock_guard lock(state_.mutex);
  Statistics& totals = state_.statistics;
  ++totals.allocations;
  totals.peak_allocated_bytes = std::max(totals.peak_allocated_bytes, allocated_);
  return ++serial_;
}

void Placer::note_free(Span span, Field detail) {
  allocated_ -= span.bytes;
  gauge_.set(allocated_);
  share_.declare_allocated(allocated_);
  state_.services.log.record("free",
                             {{"address", Hex{span.address}}, {"bytes", span.bytes}, detail});
}

Usage Placer::usage() {
  const Bytes obtainable = state_.frames.held(Tier::host) + state_.services.host.obtainable();
  Usage usage;
  std::tie(usage.allocated, usage.swing) = gauge_.read();
  const std::lock_guard lock(state_.mutex);
  const Residency& residency = state_.residency;
  usage.resident = minus_or_zero(residency.device_bytes, residency.arriving_bytes);
  usage.on_host = minus_or_zero(residency.host_bytes, residency.leaving_bytes);
  usage.pinned = state_.frames.held(Tier::host);
  usage.has_work = residency.in_flight != 0;
  usage.unpaged = state_.budget.unpaged_bytes();
  usage.budget = residency.budget;
  usage.stored = state_.lower_tier->recount();
  const Bytes all_tiers =
      residency.budget + state_.lower_tier->promisable() +
      minus_or_zero(std::min(residency.host_limit, obtainable), state_.card.spare_host);
  usage.limit = std::min(state_.budget.quota().limit.value_or(all_tiers), all_tiers);
  usage.totals = state_.statistics;
  usage.totals.peak_host_bytes = state_.frames.peak(Tier::host);
  return usage;
}

Bytes Placer::room_below() {
  const std::lock_guard lock(state_.mutex);
  return room_below_device();
}

Bytes Placer::free_bytes() {
  const std::lock_guard guard(mutex_);
  Lock lock(state_.mutex);
  share_.refresh(lock);
  const Card& card = state_.card;
  const Residency& residency = state_.residency;
  state_.budget.refresh();
  Bytes free = card.told_size
                   ? minus_or_zero(*card.told_size, allocated_ + state_.budget.unpaged_bytes())
                   : minus_or_zero(state_.budget.within_reach() + share_.lent(),
                                   residency.device_bytes + residency.host_bytes);
  size_hint_.note_free(free);
  if (free > device_room()) {
    free = std::min(free, round_down(device_room() + room_below_device(), kGranule));
  }
  const std::optional<Bytes>& limit = state_.budget.quota().limit;
  return limit ? std::min(free, minus_or_zero(*limit, allocated_ + share_.allocated_by_group()))
               : free;
}

CUresult Placer::refuse_for_host() {
  if (std::string why = state_.lower_tier->take_refusal(); !why.empty()) {
    return refuse(std::move(why));
  }
  const HostAccount& host = state_.services.host;
  const bool by_setting = host.limit_was_set() && host.limit() <= host.held() + host.obtainable();
  return refuse(by_setting ? fmt::format("device memory is full and host memory is limited to {}; "
                                         "raise SPILLWAY_HOST",
                                         format_bytes(host.limit()))
                           : "device memory and the RAM available are both full; free some RAM, "
                             "or raise SPILLWAY_VRAM, SPILLWAY_HOST or the cgroup's memory limit");
}

CUresult Placer::refuse(std::string why) {
  refusal_ = std::move(why);
  return CUDA_ERROR_OUT_OF_MEMORY;
}

void Placer::report_refusal(Bytes bytes) {
  const std::lock_guard guard(mutex_);
  share_.declare_allocated(allocated_);
  const std::string why = std::exchange(refusal_, {});
  if (why.empty()) return;  // the limit was the program's own
  size_hint_.note_refusal();
  EventLog& log = state_.services.log;
  log.record("out_of_memory", {{"bytes", bytes},
                               {"allocated_bytes", allocated_},
                               {"device", state_.card.device},
                               {"launches", state_.services.bypass.launches.load()},
                               {"reason", log.keep(why)}});
  log.flush();  // a program that aborts now is never told
  refusal_notice_.refused(
      bytes,
      fmt::format("out of memory for {} with {} allocated on GPU {}: {}", format_bytes(bytes),
                  format_bytes(allocated_), state_.card.device, why),
      Clock::now());
}

}  // namespace spillway
