#include "pager/gate/scanner.hpp"

#include <algorithm>
#include <cstring>
#include <thread>

namespace spillway {
namespace {

constexpr auto kSpin = std::chrono::microseconds(200);
constexpr auto kScanPoll = std::chrono::microseconds(50);

std::vector<DeviceAddress> take_marked(std::span<std::uint8_t> granules, DeviceAddress base) {
  std::vector<DeviceAddress> marked;
  std::uint8_t* at = granules.data();
  const std::uint8_t* end = at + granules.size();
  while ((at = static_cast<std::uint8_t*>(std::memchr(at, 1, end - at))) != nullptr) {
    marked.push_back(base + (at - granules.data()) * kGranule);
    *at = 0;
  }
  return marked;
}

}  // namespace

UnknownReach Scanner::scan(Lock& lock, const Work& work, const Reach& reach) {
  const std::span<Region* const> regions = reach.unscanned;
  // Another thread's scan may be waiting for a long kernel. This launch need not.
  const Lock buffers(mutex_, std::try_to_lock);
  const std::shared_ptr<const GpuTools> tools = state_.tools;
  if (!buffers || !tools || tools->context != work.context ||
      regions.size() > GpuTools::kScanFlags || !previous_scan_ended()) {
    return UnknownReach::not_scanned;
  }
  pending_context_ = work.context;
  if (state_.in_flight.take_event(work.context, false, pending_.done) != CUDA_SUCCESS) {
    return UnknownReach::not_scanned;
  }
  const Nvtx::Range range(state_.services.nvtx, "scan");
  const std::vector<Job> jobs = list_jobs(work, reach);
  CUresult result = CUDA_SUCCESS;
  {
    const Unlocked unlocked(lock);
    std::fill_n(tools->scan_flags, regions.size(), 0);
    result = submit(*tools, work.stream, jobs);
  }
  if (result != CUDA_SUCCESS || !await(lock)) return UnknownReach::not_scanned;
  return conclude(*tools, work, regions) ? UnknownReach::stored_pointers : UnknownReach::no;
}

bool Scanner::previous_scan_ended() {
  if (pending_.done == nullptr) return true;
  if (const CUresult status = state_.driver.event_query(pending_.done)) {
    if (status != CUDA_ERROR_NOT_READY) scheduler_.report_gpu_error(status);
    return false;
  }
  state_.in_flight.release(pending_, pending_context_);
  return true;
}

std::vector<Scanner::Job> Scanner::list_jobs(const Work& work, const Reach& reach) const {
  constexpr Bytes kAlignment = sizeof(kernels::Vector);
  const Variables& variables = state_.table.variables;
  std::vector<Job> jobs;
  for (std::size_t i = 0; i < reach.unscanned.size(); ++i) {
    const Region& region = *reach.unscanned[i];
    if (&region == &variables.holder) {
      for (const Span run : variables.runs(work.context, kAlignment)) jobs.push_back({run, i});
    } else if (!region.whole) {
      for (const DeviceAddress start : region.starts) {
        jobs.push_back({state_.table.page_holding(region, start), i});
      }
    } else {
      jobs.push_back({{region.span.address, round_up(region.used, kAlignment)}, i});
    }
  }
  return jobs;
}

CUresult Scanner::submit(const GpuTools& tools, CUstream stream, std::span<const Job> jobs) const {
  const Span program = state_.space.program();
  CUresult result = CUDA_SUCCESS;
  for (const auto& [data, flag] : jobs) {
    result =
        tools.scan(stream, {.data = data.address,
                            .bytes = data.bytes,
                            .low = program.address,
                            .high = program.end(),
                            .granules = 0,
                            .found = reinterpret_cast<std::uint64_t>(&tools.scan_flags[flag])});
    if (result != CUDA_SUCCESS) break;
  }
  SPILLWAY_TRY(state_.driver.event_record(pending_.done, stream));
  return result;
}

bool Scanner::await(Lock& lock) {
  const Clock::time_point start = Clock::now();
  while (!previous_scan_ended()) {
    const Clock::time_point now = Clock::now();
    if (state_.mode.is_stopped()) return false;
    // Other streams' progress says nothing about this one, so it extends the wait only so far.
    const Clock::duration stuck =
        std::max(now - std::max(start, scheduler_.last_progress()), (now - start) / 4);
    if (scheduler_.gives_up(stuck, "scan")) return false;
    const Unlocked unlocked(lock);
    if (now - start > kSpin) std::this_thread::sleep_for(kScanPoll);
  }
  return true;
}

bool Scanner::conclude(const GpuTools& tools, const Work& work, std::span<Region* const> regions) {
  state_.statistics.scans += regions.size();
  std::vector<DeviceAddress> pointers;
  if (std::ranges::any_of(std::span(tools.scan_flags, regions.size()), std::identity())) {
    pointers = take_marked(tools.scan_granules, state_.space.program().address);
  }
  bool any = false;
  for (std::size_t i = 0; i < regions.size(); ++i) {
    const bool holds = tools.scan_flags[i] != 0 && note_pointers(pointers, regions[i]);
    // From the next launch on, what variables lead to is reached and scanned like an argument.
    const bool lasts = holds && regions[i] != &state_.table.variables.holder;
    regions[i]->stored.scanned(work.kernel, {work.context, work.stream}, lasts);
    any = any || holds;
  }
  return any;
}

bool Scanner::note_pointers(std::span<const DeviceAddress> pointers, Region* holder) {
  bool any = false;
  for (const DeviceAddress pointer : pointers) {
    Region* target = state_.table.find(pointer);
    if (target == nullptr) continue;
    // A table that points only into its own region today may point elsewhere tomorrow.
    any = true;
    if (target == holder) continue;
    const DeviceAddress held_at = holder != nullptr ? holder->span.address : 0;
    const bool is_news =
        holder != nullptr && holder->stored.targets.insert(target->span.address).second;
    if (is_news || !target->address_stored)
      state_.recorder.write(trace::Kind::stored, {target->span.address, held_at});
    if (target->address_stored) continue;
    state_.table.note_stored_address(*target);
    state_.services.log.record("escape", {{"address", Hex{target->span.address}},
                                          {"bytes", target->span.bytes},
                                          {"holder", Hex{held_at}}});
  }
  return any;
}

void Scanner::forget(CUcontext ended) {
  if (pending_context_ == ended) pending_ = {};
}

}  // namespace spillway
