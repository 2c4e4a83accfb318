#include "pager/gate/launch_restorer.hpp"

#include <algorithm>
#include <list>

namespace spillway {
namespace {

constexpr auto kUsualWaitForScan = std::chrono::seconds(2);
constexpr auto kLongestWaitForScan = std::chrono::seconds(60);

// Until this ends, a scan may be waiting in the stream, and no piece must be unmapped under it.
struct ScanNotice {
  explicit ScanNotice(const std::vector<Region*>& read) : regions(read) {
    for (Region* region : regions) region->scans_of_pieces.insert(began);
  }
  ScanNotice(const ScanNotice&) = delete;
  ScanNotice& operator=(const ScanNotice&) = delete;
  ~ScanNotice() {
    for (Region* region : regions) {
      auto& scans = region->scans_of_pieces;
      if (const auto own = scans.find(began); own != scans.end()) scans.erase(own);
    }
  }

  const std::vector<Region*>& regions;
  const Clock::time_point began = Clock::now();
};

}  // namespace

void LaunchRestorer::add_to_demand(const DeviceState& state, const Work& work, const Use& use,
                                   std::vector<PageId>& demand) {
  const Residency& residency = state.residency;
  const bool ram_has_room = residency.host_bytes + state.card.spare_host <= residency.host_limit;
  if (work.kernel != 0 || ram_has_room) return;
  for (const PageId id : use.pages) {
    if (residency.pages[id].is_stored() && std::ranges::count(demand, id) == 0) {
      demand.push_back(id);
    }
  }
}

std::span<Region* const> LaunchRestorer::arguments() const {
  return std::span(submitted_.regions).first(submitted_.arguments);
}

bool LaunchRestorer::can_narrow() const {
  const bool by_setting = work_.unknown_reach == UnknownReach::setting;
  if (work_.kernel == 0) return work_.unknown_reach == UnknownReach::no || by_setting;
  if (!work_.arguments_were_read || state_.services.settings.overlap == Overlap::off) return false;
  return state_.tools && state_.tools->context == work_.context;
}

// The CPU can change unpaged memory after a scan, and an arena takes long to scan.
bool LaunchRestorer::is_better_not_narrowed() const {
  const auto is_arena = [&](const Region* region) {
    return region->is_arena(state_.residency.budget);
  };
  return (!work_.unpaged.empty() || std::ranges::any_of(arguments(), is_arena)) &&
         restorer_.everything_fits();
}

// An arena may be more than device and host memory hold. Then a kernel has to be taken to keep to
// the tensors that it is given there, or else be refused.
bool LaunchRestorer::goes_by_tensors(const Region& region) const {
  const auto has_bounds = [&](DeviceAddress pointer) {
    return state_.table.find(pointer) != &region || state_.table.has_bounds_for(region, pointer);
  };
  return work_.kernel != 0 && state_.services.settings.overlap == Overlap::automatic &&
         region.is_arena(state_.residency.budget) &&
         std::ranges::all_of(work_.pointers, has_bounds);
}

// Each as a region of its own, to be scanned.
void LaunchRestorer::add_tensors(const Region& arena, std::list<Region>& parts) const {
  for (const DeviceAddress pointer : work_.pointers) {
    const std::optional<Span> tensor =
        arena.span.contains(pointer) ? state_.table.tensor_at(arena, pointer) : std::nullopt;
    if (!tensor) continue;
    // One that stands for a use of free memory may run over gaps in the arena's mappings.
    const DeviceAddress start = round_down(tensor->address, sizeof(kernels::Vector));
    DeviceAddress end = start;
    for (Span page;
         end < tensor->end() && (page = state_.table.page_holding(arena, end)).bytes != 0;)
      end = std::min(page.end(), tensor->end());
    if (end == start) continue;
    const std::span<const PageId> pages = arena.pages_in({start, end - start});
    parts.push_back(
        {.span = {start, 0}, .used = end - start, .pages = {pages.begin(), pages.end()}});
  }
}

void LaunchRestorer::pin_whole(const Region& region) {
  state_.residency.pin_more(submitted_.pins, region.pages);
}

std::vector<PageId> LaunchRestorer::reached() const {
  std::vector<PageId> pages = submitted_.pins.pages;
  if (work_.kernel != 0 && state_.residency.any_address_stored) {
    state_.residency.pages.for_each([&](PageId id, const PageState& page) {
      if (page.address_stored) pages.push_back(id);
    });
  }
  std::ranges::sort(pages);
  pages.erase(std::unique(pages.begin(), pages.end()), pages.end());
  return pages;
}

CUresult LaunchRestorer::bring_reached(Lock& lock, const char* cause, bool may_wait) {
  const std::vector<PageId> pages = reached();
  Bytes bytes = 0;
  bool any_stored = false;
  for (const PageId id : pages) {
    bytes += state_.residency.pages[id].bytes;
    any_stored = any_stored || state_.residency.pages[id].is_stored();
  }
  if (any_stored && bytes > state_.residency.budget && bytes > restorer_.most_mapped()) {
    return may_wait ? restorer_.refuse(bytes, cause) : kNoRoomForReach;
  }
  for (const PageId id : pages) {
    if (state_.table.unusable().contains(id)) SPILLWAY_TRY(restorer_.bring(lock, id, may_wait));
  }
  return CUDA_SUCCESS;
}

CUresult LaunchRestorer::bring_back(Lock& lock, bool unknown_reach) {
  if (unknown_reach && !can_narrow()) return CUDA_SUCCESS;
  if (unknown_reach) {
    for (const Region* region : arguments()) {
      if (!goes_by_tensors(*region)) pin_whole(*region);
    }
  }
  const char* cause = work_.kernel != 0 && state_.residency.any_address_stored
                          ? "its arguments, and allocations whose addresses are stored in memory"
                          : "its arguments";
  return bring_or_queue(lock, cause, false);
}

CUresult LaunchRestorer::bring_or_queue(Lock& lock, const char* cause, bool may_have_scanned) {
  if (const CUresult result = bring_reached(lock, cause, false); result != kNoRoomForReach) {
    return result;
  }
  // A scan that was given up still needs the pins. An empty one ends only after it.
  const Clock::time_point deadline = Clock::now() + kLongestWaitForScan;
  while (may_have_scanned && scanner_.scan(lock, work_, {}) != UnknownReach::no) {
    if (state_.mode.is_stopped() || Clock::now() > deadline)
      return bring_reached(lock, cause, true);
    state_.changed.wait_for(lock, std::chrono::milliseconds(1));
  }
  state_.residency.unpin(submitted_.pins);
  const Lock first_in_queue = restorer_.join_queue(lock);
  state_.residency.pin(submitted_.pins);
  return bring_reached(lock, cause, true);
}

CUresult LaunchRestorer::narrow(Lock& lock, UnknownReach why, bool& narrowed) {
  const char* reason = why == UnknownReach::setting ? "SPILLWAY_OVERLAP=off" : name_of(why);
  const auto any_stored = [&] { return state_.lower_tier->recount().stored != 0; };
  const bool is_possible = can_narrow();
  if (is_possible && work_.kernel == 0) {
    for (const Region* region : arguments()) pin_whole(*region);
    narrowed = true;
    return bring_or_queue(lock, reason, false);
  }
  if (is_possible && is_better_not_narrowed()) {
    // Other threads may allocate meanwhile, so a scan remains to fall back on.
    const std::set<PageId> unusable = state_.table.unusable();
    for (const PageId id : unusable) {
      if (restorer_.bring(lock, id, false) != CUDA_SUCCESS) break;
    }
  }
  if (!any_stored()) {
    // A move under way may yet store a page. Those of later allocations are not this work's.
    Pins no_new_moves;
    state_.residency.pin_everything(no_new_moves);
    state_.changed.wait(lock, [&] {
      return std::ranges::none_of(state_.table.unusable(),
                                  [&](PageId id) { return state_.residency.pages[id].moving; });
    });
    state_.residency.unpin(no_new_moves);
    narrowed = !any_stored();
  }
  if (is_possible && !narrowed) SPILLWAY_TRY(follow_pointers(lock, reason, narrowed));
  if (narrowed || restorer_.everything_fits()) return CUDA_SUCCESS;
  return restorer_.refuse(state_.residency.total_bytes(), reason);
}

// A scan marks the regions whose addresses it finds, so this scans the arguments, the variables
// and every marked region until there is no new one. No earlier scan is trusted.
CUresult LaunchRestorer::follow_pointers(Lock& lock, const char* reason, bool& narrowed) {
  std::vector<Region*> due;
  std::vector<Region*> arenas;
  std::list<Region> tensors;
  for (Region* region : arguments()) (goes_by_tensors(*region) ? arenas : due).push_back(region);
  std::set<const Region*> seen(due.begin(), due.end());
  const ScanNotice notice(arenas);
  for (const Region* arena : arenas) add_tensors(*arena, tensors);
  for (Region& tensor : tensors) due.push_back(&tensor);
  if (!state_.table.variables.empty()) due.push_back(&state_.table.variables.holder);
  std::list<Region> unpaged;
  for (const Span& span : work_.unpaged) {
    // The driver knows of no memory that has ended unnoticed, as a module's variables do.
    CUdeviceptr on_device = 0;
    state_.driver.pointer_get_attribute(&on_device, CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                                        span.address);
    if (state_.table.variables.contains(span.address)) continue;
    if (on_device != span.address) return CUDA_SUCCESS;
    const DeviceAddress start = round_down(span.address, sizeof(kernels::Vector));
    due.push_back(&unpaged.emplace_back(Region{.span = {start, 0}, .used = span.end() - start}));
  }

  while (true) {
    state_.table.for_each_region([&](Region& region) {
      if (!region.address_stored || !seen.insert(&region).second) return;
      ++region.users;
      submitted_.regions.push_back(&region);
      due.push_back(&region);
    });
    if (due.empty()) break;
    const auto count = static_cast<std::ptrdiff_t>(std::min(due.size(), GpuTools::kScanFlags));
    bool scanned = false;
    SPILLWAY_TRY(scan(lock, {due.end() - count, due.end()}, reason, scanned));
    if (!scanned) return CUDA_SUCCESS;
    due.erase(due.end() - count, due.end());
  }
  ++state_.statistics.narrowed_launches;
  narrowed = true;
  return CUDA_SUCCESS;
}

// The program can map more into a reservation whenever the lock is let go.
CUresult LaunchRestorer::bring_whole(Lock& lock, std::span<Region* const> regions,
                                     const char* reason) {
  std::set<PageId> pinned(submitted_.pins.pages.begin(), submitted_.pins.pages.end());
  const auto is_ready = [&](const Region* region) {
    return std::ranges::all_of(region->pages, [&](PageId id) {
      return pinned.contains(id) && !state_.table.unusable().contains(id);
    });
  };
  while (!std::ranges::all_of(regions, is_ready)) {
    for (const Region* region : regions) pin_whole(*region);
    pinned.insert(submitted_.pins.pages.begin(), submitted_.pins.pages.end());
    SPILLWAY_TRY(bring_or_queue(lock, reason, true));
  }
  return CUDA_SUCCESS;
}

CUresult LaunchRestorer::scan(Lock& lock, const std::vector<Region*>& regions, const char* reason,
                              bool& scanned) {
  const ScanNotice notice(regions);
  while (true) {
    SPILLWAY_TRY(bring_whole(lock, regions, reason));
    // A table that is empty today stays a table.
    std::vector<Region*> tables = regions;
    std::erase_if(tables, [&](const Region* region) {
      return !region->stored.seen_by(work_.kernel).value_or(false);
    });
    const UnknownReach found = scanner_.scan(lock, work_, {.unscanned = regions});
    for (Region* table : tables) {
      table->stored.scanned(work_.kernel, {work_.context, work_.stream}, true);
    }
    scanned = found == UnknownReach::no || found == UnknownReach::stored_pointers;
    const Clock::duration waited = Clock::now() - notice.began;
    if (scanned || state_.mode.is_stopped() || waited > kLongestWaitForScan) return CUDA_SUCCESS;
    // The work before it may be waiting for this launch, which can then reach everything instead.
    if (waited > kUsualWaitForScan && std::ranges::all_of(regions, &Region::whole) &&
        restorer_.everything_fits()) {
      return CUDA_SUCCESS;
    }
    state_.changed.wait_for(lock, std::chrono::milliseconds(1));
  }
}

}  // namespace spillway
