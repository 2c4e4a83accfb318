#include "pager/process/pager.hpp"

#include <fmt/format.h>

#include "pager/gate/compressed_and_disk.hpp"
#include "pager/memory/self_test.hpp"
#include "support/base/message.hpp"

namespace spillway {
namespace {

constexpr auto kLongestWaitAtExit = std::chrono::seconds(2);
constexpr Bytes kRoomForTools = 16 * kMiB;

}  // namespace

Pager::Pager(Services& services, CUdevice device) : state_(services, device) {
  if (!services.settings.compress && services.settings.disk.empty()) return;
  if (state_.policy->moves_pages()) {
    state_.lower_tier = std::make_unique<CompressedAndDisk>(state_, scheduler_, scanner_, share_);
  } else if (device == 0) {
    print_line("first-fit moves no pages, so SPILLWAY_COMPRESS and SPILLWAY_DISK have no effect");
  }
}

bool Pager::prepare(CUcontext context) {
  const std::lock_guard guard(preparing_);
  if (unpaged_) return false;
  {
    const std::lock_guard lock(state_.mutex);
    state_.contexts.insert(context);
    if (state_.tools) return true;
  }
  const DriverScope scope(state_.driver, context);
  // The new context may have taken all the headroom that other processes left.
  const auto occupancy = state_.budget.measure_card();
  const bool is_full = occupancy && occupancy->within_reach < kRoomForTools;
  if (is_full) yield_device_memory(kRoomForTools);
  const std::string problem = start_in(context);
  if (is_full) reclaim_device_memory(kRoomForTools);
  if (problem.empty()) {
    share_.take_seat();
    if (const std::string refusal = quotas_.secure_guarantee(); !refusal.empty()) {
      print_line(refusal + "; until it can, allocations there are refused");
    }
  }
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
    problem = choose_frames(*tools, state_.frames, state_.space);
  }
  if (problem.empty()) {
    if (const CUresult error = state_.lower_tier->equip(*tools)) {
      problem = fmt::format("cannot prepare the tiers below RAM ({})", driver.error_name(error));
    }
  }
  if (!problem.empty()) {
    tools->discard();
    return problem;
  }

  // Without them no kernel is trusted, and a replay takes every argument as written.
  if (state_.recorder.is_on() || state_.services.settings.overlap == Overlap::automatic)
    tools->add_probes();

  CUmemoryPool pool = nullptr;
  if (!reserved_ && driver.device_get_default_mem_pool(&pool, card().device) == CUDA_SUCCESS) {
    pools_.add(pool, 0);
    cuuint64_t threshold = 0;  // the program may have set it before it had a context
    driver.mem_pool_get_attribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold);
    pools_.set_attribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold);
  }
  const std::lock_guard lock(state_.mutex);
  state_.tools = std::move(tools);
  state_.budget.refresh();
  if (!reserved_.exchange(true)) {
    state_.services.log.record("device", {{"device", card().device},
                                          {"uuid", card().uuid.c_str()},
                                          {"total_bytes", card().total},
                                          {"budget_bytes", state_.residency.budget},
                                          {"page_bytes", card().page_bytes}});
    state_.recorder.write(trace::Kind::card,
                          {state_.residency.budget, static_cast<Bytes>(card().memory_rate)});
  }
  if (state_.recorder.is_on()) scheduler_.begin_observing();
  return {};
}

CUresult Pager::allocating(Bytes bytes, const std::function<CUresult()>& call) {
  const DriverScope relaxed(state_.driver, nullptr);
  CUresult result = call();
  if (result == CUDA_ERROR_OUT_OF_MEMORY && pools_.release_idle()) result = call();
  if (result == CUDA_ERROR_OUT_OF_MEMORY) placer_.report_refusal(bytes);
  return result;
}

CUresult Pager::finish_frees() {
  std::vector<Allocation> freed;
  CUresult result = CUDA_SUCCESS;
  state_.services.captures.unless_capturing([&] {
    freed = allocator_.take_set_aside();
    if (freed.empty()) return;
    for (CUcontext context : contexts()) {
      const DriverScope scope(state_.driver, context);
      if (const CUresult error = state_.driver.finish_context()) result = error;
    }
  });
  if (!freed.empty()) {
    const DriverScope relaxed(state_.driver, nullptr);
    allocator_.release(freed);
  }
  return result;
}

void Pager::note_synchronisation() {
  state_.time.note_synchronisation();
  if (state_.recorder.is_on()) {
    const std::lock_guard lock(state_.mutex);
    state_.recorder.waited();
  }
  pools_.trim_to_thresholds();
}

bool Pager::serves(CUcontext context) {
  const std::lock_guard lock(state_.mutex);
  return state_.contexts.contains(context);
}

std::set<CUcontext> Pager::contexts() {
  const std::lock_guard lock(state_.mutex);
  return state_.contexts;
}

void Pager::serve(CUcontext context) {
  const std::lock_guard lock(state_.mutex);
  state_.contexts.insert(context);
}

CUresult Pager::open_to(CUdevice peer) {
  if (is_open_to(peer)) return CUDA_SUCCESS;
  const Lock no_allocations = placer_.exclude();
  Lock lock(state_.mutex);
  scheduler_.pause(lock);
  CUresult result = CUDA_SUCCESS;
  if (state_.space.add_peer(peer)) {
    state_.table.for_each_region([&](const Region& region) {
      for (std::size_t i = 0; i < region.pages.size() && result == CUDA_SUCCESS; ++i) {
        const Page& page = state_.table[region.pages[i]];
        if (page.is_mapped_at(region.starts[i])) {
          result = state_.space.grant_access({region.starts[i], page.bytes});
        }
        for (const Span& piece : page.scratch) {
          if (result == CUDA_SUCCESS) result = state_.space.grant_access(piece);
        }
      }
    });
  }
  if (result != CUDA_SUCCESS) state_.space.remove_last_peer();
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
    state_.in_flight.forget(ended);
    scanner_.forget(ended);
    state_.table.variables.forget(ended);
    if (state_.tools && state_.tools->context == ended) {
      state_.tools.reset();
      state_.observer.probe.forget_samples();
    }
  }
  scheduler_.resume();
  const std::set<CUcontext> survivors = state_.contexts;
  lock.unlock();
  if (ended != nullptr) pools_.forget(ended);
  if (!was_ours) return;

  allocator_.set_aside_all(ended);
  finish_frees();
  for (const Tier tier : {Tier::device, Tier::host}) state_.frames.trim(tier, 0);
  for (CUcontext context : survivors) {
    if (device_of(state_.driver, context) == card().device) prepare(context);
  }
}

void Pager::note_uploaded_pointers(std::span<const DeviceAddress> pointers, Span upload) {
  const std::lock_guard lock(state_.mutex);
  PageTable& table = state_.table;
  Region* holder = table.find_holder(upload.address);
  if (state_.services.follows_stored_addresses()) {
    if (scanner_.note_pointers(pointers, holder) && holder != nullptr) holder->stored.doubt();
  } else if (holder == &table.variables.holder) {
    for (const DeviceAddress pointer : pointers) {
      if (const Region* target = table.find(pointer))
        holder->stored.targets.insert(target->span.address);
    }
  } else if (holder != nullptr) {
    table.pointer_tables.set(upload, pointers);
  }
}

double Pager::link_seconds_beyond_budget(std::span<const DeviceAddress> addresses) {
  const std::lock_guard lock(state_.mutex);
  const Residency& residency = state_.residency;
  if (residency.all_will_fit()) return 0;
  const Bytes budget = residency.expected_budget();
  Bytes bytes = 0;
  for (auto first = addresses.begin(); first != addresses.end();) {
    auto end = std::next(first);
    if (const Region* region = state_.table.find(*first)) {
      end = std::lower_bound(end, addresses.end(), region->span.end());
      const Bytes stretch = *std::prev(end) - *first + card().page_bytes;
      bytes += std::min(region->paged_bytes, region->is_arena(budget) ? stretch : kUnlimited);
    }
    first = end;
  }
  return static_cast<double>(minus_or_zero(bytes, budget)) / residency.rates.link;
}

bool Pager::has_stored_pages() {
  const std::lock_guard lock(state_.mutex);
  return state_.lower_tier->recount().stored != 0;
}

void Pager::note_texture(DeviceAddress address) {
  const std::lock_guard lock(state_.mutex);
  scanner_.note_pointers({&address, 1}, nullptr);
}

void Pager::end_open_batches(CUstream stream, bool of_all_streams) {
  Lock lock(state_.mutex);
  state_.in_flight.end_open_batches(lock, stream, of_all_streams);
}

void Pager::note_device_copy(DeviceAddress to, DeviceAddress from) {
  const std::lock_guard lock(state_.mutex);
  Region* destination = state_.table.find_holder(to);
  const Region* source = state_.table.find(from);
  if (destination == nullptr) return;
  if (source == nullptr || source->stored.may_hold_any() ||
      destination == &state_.table.variables.holder) {
    destination->stored.doubt();
  }
}

void Pager::add_variable(const Variable& variable) {
  const std::lock_guard lock(state_.mutex);
  state_.table.variables.add(variable);
}

void Pager::forget_variables(const void* code) {
  Lock lock(state_.mutex);
  if (!state_.table.variables.forget(code)) return;
  lock.unlock();
  const Lock no_scan_reads_them = scanner_.exclude();
}

void Pager::report(const TensorReport& report) {
  const TensorReports::Urgency urgency = state_.tensors.reports.add(report);
  if (urgency == TensorReports::Urgency::none) return;
  const std::lock_guard lock(state_.mutex);
  if (urgency == TensorReports::Urgency::on_watched_span) {
    scheduler_.begin_observing();
    state_.tensors.end_watch();  // also if the scheduler has stopped
  }
  state_.tensors.catch_up();
}

void Pager::prepare_for_graph() {
  Lock lock(state_.mutex);
  if (state_.tensors.has_had_droppable()) state_.tensors.keep_occupied();
  // The gate shows host pages to the driver as device memory, also where the policy moves none.
  if (state_.residency.host_bytes == 0) return;
  scheduler_.begin_observing();
  // That needs the work from before the spill to be followed, which a capture would prevent.
  const auto cannot_gain = [&] {
    return !scheduler_.follows_work() || !state_.mode.has_unobserved_work() ||
           !state_.mode.can_account_for_unobserved_work();
  };
  if (cannot_gain()) return;
  const DriverScope relaxed(state_.driver, nullptr);
  scheduler_.await_briefly(lock, cannot_gain, state_.stall_timeout.current());
}

void Pager::stop_tracking_tensors() {
  const std::lock_guard lock(state_.mutex);
  state_.tensors.stop();
}

CUresult Pager::hold_in_place(Span span, Hold& hold) {
  const DriverScope relaxed(state_.driver, nullptr);
  const Lock nothing_is_freed = placer_.exclude();
  Lock lock(state_.mutex);
  const Region* region = state_.table.find(span.address);
  if (region == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const std::span<const PageId> pages = region->pages_in(span);
  Hold made{span.address, region->serial, {pages.begin(), pages.end()}};
  SPILLWAY_TRY(gate_.hold_in_place(lock, made.pages));
  hold = std::move(made);
  return CUDA_SUCCESS;
}

Region* Pager::region_of(const Hold& hold) const {
  Region* region = state_.table.find(hold.address);
  return region != nullptr && region->serial == hold.region ? region : nullptr;
}

CUresult Pager::with_frame(const Hold& hold, DeviceAddress address,
                           const std::function<CUresult(const Frame&)>& use) {
  const std::lock_guard lock(state_.mutex);
  const Region* region = region_of(hold);
  if (region == nullptr) return CUDA_ERROR_INVALID_HANDLE;
  const Page& page = state_.table[region->pages[region->page_index(address)]];
  return use(page.device ? page.device : page.host);
}

void Pager::let_go(const Hold& hold) {
  const std::lock_guard lock(state_.mutex);
  if (region_of(hold) != nullptr) gate_.let_go(hold.pages);
}

void Pager::follow_budget() {
  const DriverScope relaxed(state_.driver, nullptr);
  const std::lock_guard lock(state_.mutex);
  if (!state_.tools) return;
  state_.budget.refresh();
  if (state_.residency.device_bytes > state_.residency.budget) scheduler_.note_pressure();
}

bool Pager::yield_device_memory(Bytes bytes) {
  const DriverScope relaxed(state_.driver, nullptr);
  Lock lock(state_.mutex);
  state_.budget.add_headroom(bytes);
  if (state_.tools) {
    const Bytes before = state_.frames.held(Tier::device);
    state_.budget.refresh();
    gate_.waits().await_room(lock);
    state_.frames.trim(Tier::device, 0);
    if (state_.frames.held(Tier::device) < before) return true;
  }
  lock.unlock();
  return share_.await_relief();
}

void Pager::reclaim_device_memory(Bytes bytes) {
  const std::lock_guard lock(state_.mutex);
  state_.budget.remove_headroom(bytes);
}

bool Pager::freeze() {
  const DriverScope relaxed(state_.driver, nullptr);
  Lock lock(state_.mutex);
  const auto any_stored = [&] { return state_.lower_tier->recount().stored != 0; };
  if (any_stored() &&
      !state_.lower_tier->everything_fits("a driver function that Spillway does not know")) {
    return false;
  }
  scheduler_.stop();
  const auto held = state_.mode.hold_call();
  state_.tensors.stop();
  const CUresult result = state_.mapper.make_all_usable(lock);
  if (result == CUDA_SUCCESS) state_.mode.stop_observing();
  return result != kNoRoomForReach && !any_stored();
}

Statistics Pager::shut_down() {
  const DriverScope relaxed(state_.driver, nullptr);
  Lock lock(state_.mutex);
  scheduler_.retire();
  scheduler_.stop();
  state_.changed.wait_for(lock, kLongestWaitAtExit, [&] { return scheduler_.is_quiet(); });
  state_.time.flush();
  Statistics totals = state_.statistics;
  totals.peak_device_bytes = state_.frames.peak(Tier::device);
  totals.peak_host_bytes = state_.frames.peak(Tier::host);
  return totals;
}

}  // namespace spillway
