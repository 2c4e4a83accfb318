#include "pager/pager.hpp"

#include <fmt/format.h>

#include "pager/self_test.hpp"
#include "support/message.hpp"

namespace spillway {
namespace {

constexpr auto kLongestWaitAtExit = std::chrono::seconds(2);

}  // namespace

Pager::Pager(Services& services, CUdevice device) : state_(services, device) {}

bool Pager::prepare(CUcontext context) {
  const std::lock_guard guard(preparing_);
  if (unpaged_) return false;
  {
    const std::lock_guard lock(state_.mutex);
    state_.contexts.insert(context);
    if (state_.tools) return true;
  }
  const DriverScope scope(state_.driver, context);
  const std::string problem = start_in(context);
  // Pages that exist stay ours, though none can move without the tools.
  if (problem.empty() || reserved_) return true;
  unpaged_ = true;
  print_line(fmt::format("GPU {} runs unpaged: {}", state_.card.device, problem));
  state_.services.log.record("unpaged", {{"device", state_.card.device}});
  return false;
}

std::string Pager::start_in(CUcontext context) {
  const Driver& driver = state_.driver;
  if (!reserved_) {
    if (std::string problem = check_driver_support(driver, card().device); !problem.empty()) {
      return problem;
    }
    key_ = random_fingerprint_key();
    if (key_.empty()) return "the system gives no random numbers";
    if (const CUresult error = state_.space.reserve()) {
      return fmt::format("cannot reserve addresses ({})", driver.error_name(error));
    }
  }
  auto tools = std::make_shared<GpuTools>(GpuTools{.driver = driver, .context = context});
  std::string problem;
  if (const CUresult error = tools->load(key_, card().page_bytes, state_.space.program())) {
    problem = fmt::format("cannot load Spillway's GPU code ({})", driver.error_name(error));
  } else if (!reserved_) {
    problem = check_host_frames(*tools, state_.frames, state_.space);
  }
  if (!problem.empty()) {
    if (tools->key != 0) driver.mem_free(tools->key);
    return problem;
  }

  const std::lock_guard lock(state_.mutex);
  state_.tools = std::move(tools);
  state_.refresh_budget();
  if (!reserved_.exchange(true)) {
    state_.services.log.record("device", {{"device", card().device},
                                          {"total_bytes", card().total},
                                          {"budget_bytes", state_.residency.budget},
                                          {"page_bytes", card().page_bytes}});
  }
  return {};
}

CUresult Pager::finish_frees() {
  std::vector<Allocation> freed;
  CUresult result = CUDA_SUCCESS;
  state_.services.captures.unless_capturing([&] {
    freed = allocator_.take_withdrawn();
    if (freed.empty()) return;
    Lock lock(state_.mutex);
    const std::set<CUcontext> contexts = state_.contexts;
    lock.unlock();
    for (CUcontext context : contexts) {
      const DriverScope scope(state_.driver, context);
      if (const CUresult error = state_.driver.ctx_synchronize()) result = error;
    }
  });
  if (!freed.empty()) {
    const DriverScope relaxed(state_.driver, nullptr);
    allocator_.release(freed);
  }
  return result;
}

bool Pager::serves(CUcontext context) {
  const std::lock_guard lock(state_.mutex);
  return state_.contexts.contains(context);
}

CUresult Pager::add_peer(CUcontext context, CUdevice device) {
  const Lock no_allocations = allocator_.exclude();
  Lock lock(state_.mutex);
  scheduler_.pause(lock);
  state_.contexts.insert(context);
  state_.space.add_peer(device);
  CUresult result = CUDA_SUCCESS;
  state_.table.for_each_region([&](const Region& region) {
    for (const PageId id : region.pages) {
      const Page& page = state_.table[id];
      if (page.mapped && result == CUDA_SUCCESS) result = state_.space.grant_access(page.span);
    }
  });
  scheduler_.resume();
  return result;
}

void Pager::pause() {
  Lock lock(state_.mutex);
  scheduler_.pause(lock);
}

void Pager::resume(CUcontext ended) {
  Lock lock(state_.mutex);
  const bool was_ours = state_.contexts.erase(ended) != 0;
  if (was_ours) {
    state_.flights.forget(ended);
    scanner_.forget(ended);
    if (state_.tools && state_.tools->context == ended) state_.tools.reset();
  }
  scheduler_.resume();
  const std::set<CUcontext> survivors = state_.contexts;
  lock.unlock();
  if (!was_ours) return;

  allocator_.withdraw_all(ended);
  finish_frees();
  for (const Tier tier : {Tier::device, Tier::host}) state_.frames.trim(tier, 0);
  for (CUcontext context : survivors) {
    if (device_of(state_.driver, context) == card().device) prepare(context);
  }
}

void Pager::note_stored_pointers(std::span<const DeviceAddress> pointers, DeviceAddress holder) {
  const std::lock_guard lock(state_.mutex);
  Region* region = state_.table.find(holder);
  if (scanner_.note_pointers(pointers, region) && region != nullptr) {
    std::erase_if(region->holds_pointers, [](const auto& verdict) { return !verdict.second; });
  }
}

void Pager::note_device_copy(DeviceAddress to, DeviceAddress from) {
  const std::lock_guard lock(state_.mutex);
  Region* destination = state_.table.find(to);
  const Region* source = state_.table.find(from);
  if (destination != nullptr && (source == nullptr || !source->targets.empty())) {
    destination->holds_pointers.clear();
  }
}

CUresult Pager::hold_in_place(DeviceAddress address) {
  const DriverScope relaxed(state_.driver, nullptr);
  Lock lock(state_.mutex);
  Region* region = state_.table.find(address);
  if (region == nullptr) return CUDA_ERROR_INVALID_VALUE;
  ++region->users;
  ++state_.held_launches;
  if (state_.observing) gate_.await_pages(lock, region->pages);
  region->held_outside = true;
  for (const PageId id : region->pages) state_.residency.pages[id].fixed = true;
  const CUresult result = state_.make_usable(lock, region->pages);
  --state_.held_launches;
  --region->users;
  return result;
}

bool Pager::yield_device_memory(Bytes bytes) {
  Lock lock(state_.mutex);
  state_.extra_headroom += bytes;
  if (!state_.tools) return false;
  const DriverScope scope(state_.driver, state_.tools->context);
  const Bytes before = state_.frames.held(Tier::device);
  state_.refresh_budget();
  const auto within_budget = [&] {
    return state_.residency.device_bytes <= state_.residency.budget;
  };
  if (!within_budget()) {
    scheduler_.begin_observing();
    gate_.await_moves(lock, {}, within_budget);
  }
  state_.frames.trim(Tier::device, 0);
  return state_.frames.held(Tier::device) < before;
}

void Pager::reclaim_device_memory(Bytes bytes) {
  const std::lock_guard lock(state_.mutex);
  state_.extra_headroom -= bytes;
}

void Pager::freeze() {
  const DriverScope relaxed(state_.driver, nullptr);
  Lock lock(state_.mutex);
  scheduler_.stop();
  ++state_.held_launches;
  if (state_.make_all_usable(lock, false) == CUDA_SUCCESS) scheduler_.stop_observing();
  --state_.held_launches;
}

Statistics Pager::shut_down() {
  const DriverScope relaxed(state_.driver, nullptr);
  Lock lock(state_.mutex);
  scheduler_.retire();
  scheduler_.stop();
  state_.changed.wait_for(lock, kLongestWaitAtExit, [&] { return scheduler_.is_quiet(); });
  Statistics totals = state_.statistics;
  totals.peak_device_bytes = state_.frames.peak(Tier::device);
  totals.peak_host_bytes = state_.frames.peak(Tier::host);
  return totals;
}

}  // namespace spillway
