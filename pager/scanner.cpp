#include "pager/scanner.hpp"

#include <algorithm>
#include <cstring>
#include <thread>

namespace spillway {
namespace {

constexpr const char* kNotScanned = "not scanned yet";
constexpr auto kSpin = std::chrono::microseconds(200);
constexpr auto kPoll = std::chrono::microseconds(50);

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

const char* Scanner::scan(Lock& lock, const Work& work, std::span<Region* const> regions) {
  // Another thread's scan may be waiting for a long kernel. This launch need not.
  const Lock buffers(mutex_, std::try_to_lock);
  const std::shared_ptr<const GpuTools> tools = state_.tools;
  if (!buffers || !tools || tools->context != work.context ||
      regions.size() > GpuTools::kScanFlags || !previous_scan_ended()) {
    return kNotScanned;
  }
  pending_context_ = work.context;
  if (state_.flights.take_event(work.context, false, pending_.done) != CUDA_SUCCESS) {
    return kNotScanned;
  }
  CUresult result = CUDA_SUCCESS;
  {
    const Unlocked unlocked(lock);
    result = submit(*tools, work, regions);
  }
  if (result != CUDA_SUCCESS || !await(lock)) return kNotScanned;
  return conclude(*tools, work, regions) ? kLeadsToPointers : nullptr;
}

bool Scanner::previous_scan_ended() {
  if (pending_.done == nullptr) return true;
  if (state_.driver.event_query(pending_.done) != CUDA_SUCCESS) return false;
  state_.flights.release(pending_, pending_context_);
  return true;
}

CUresult Scanner::submit(const GpuTools& tools, const Work& work,
                         std::span<Region* const> regions) const {
  const Span program = state_.space.program();
  CUresult result = CUDA_SUCCESS;
  for (std::size_t i = 0; i < regions.size() && result == CUDA_SUCCESS; ++i) {
    const Span span = regions[i]->span;
    tools.scan_flags[i] = 0;
    result =
        tools.scan(work.stream, {.data = span.address,
                                 .bytes = round_up(regions[i]->used, sizeof(kernels::Vector)),
                                 .low = program.address,
                                 .high = program.end(),
                                 .own_low = span.address - kGranule,
                                 .own_high = span.end() + kGranule,
                                 .granules = 0,
                                 .found = reinterpret_cast<std::uint64_t>(&tools.scan_flags[i])});
  }
  SPILLWAY_TRY(state_.driver.event_record(pending_.done, work.stream));
  return result;
}

bool Scanner::await(Lock& lock) {
  const Clock::time_point start = Clock::now();
  while (!previous_scan_ended()) {
    const Clock::time_point now = Clock::now();
    if (state_.stopped) return false;
    // Other streams' progress says nothing about this one, so it extends the wait only so far.
    const Clock::duration patience = state_.patience.current();
    if (now - std::max(start, scheduler_.last_progress()) > patience ||
        now - start > 4 * patience) {
      scheduler_.note_timeout("scan");
      return false;
    }
    const Unlocked unlocked(lock);
    if (now - start > kSpin) std::this_thread::sleep_for(kPoll);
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
    regions[i]->holds_pointers[work.kernel] = holds;
    any = any || holds;
  }
  return any;
}

bool Scanner::note_pointers(std::span<const DeviceAddress> pointers, Region* holder) {
  bool any = false;
  for (const DeviceAddress pointer : pointers) {
    Region* target = state_.table.find(pointer);
    if (target == nullptr || target == holder) continue;
    any = true;
    if (holder != nullptr) holder->targets.insert(target->span.address);
    if (target->escaped) continue;
    state_.table.escape(*target);
    state_.services.log.record("escape",
                               {{"address", Hex{target->span.address}},
                                {"bytes", target->span.bytes},
                                {"holder", Hex{holder != nullptr ? holder->span.address : 0}}});
  }
  return any;
}

void Scanner::forget(CUcontext ended) {
  if (pending_context_ == ended) pending_ = {};
}

}  // namespace spillway
