#include "pager/admission.hpp"

#include <algorithm>
#include <list>

namespace spillway {
namespace {

constexpr auto kLongestWaitForScan = std::chrono::seconds(60);

}  // namespace

void Admission::add_to_demand(const Use& use, std::vector<PageId>& demand) const {
  const Residency& residency = state_.residency;
  const bool ram_has_room = residency.host_bytes + state_.card.spare_host <= residency.host_limit;
  if (work_.kernel != 0 || ram_has_room) return;
  for (const PageId id : use.pages) {
    if (residency.pages[id].is_parked() && std::ranges::count(demand, id) == 0) {
      demand.push_back(id);
    }
  }
}

std::span<Region* const> Admission::arguments() const {
  return std::span(flight_.regions).first(flight_.arguments);
}

bool Admission::can_narrow() const {
  const bool by_setting =
      work_.opaque != nullptr && std::string_view(work_.opaque) == kOpaqueBySetting;
  if (work_.kernel == 0) return work_.opaque == nullptr || by_setting;
  if (!work_.arguments_were_read || state_.services.settings.overlap == Overlap::off) return false;
  if (!state_.tools || state_.tools->context != work_.context) return false;
  if (!std::ranges::all_of(arguments(), &Region::whole)) return false;
  // The CPU can change unpaged memory after a scan, and a pool takes long to scan.
  const auto is_pool = [&](const Region* region) {
    return region->is_pool(state_.residency.budget);
  };
  const bool is_last_resort = !work_.unpaged.empty() || std::ranges::any_of(arguments(), is_pool);
  return !is_last_resort || !recall_.everything_fits();
}

void Admission::pin_whole(const Region& region) {
  flight_.pages.insert(flight_.pages.end(), region.pages.begin(), region.pages.end());
  for (const PageId id : region.pages) ++state_.residency.pages[id].pins;
}

std::vector<PageId> Admission::reached() const {
  std::vector<PageId> pages = flight_.pages;
  if (work_.kernel != 0 && state_.residency.any_escaped) {
    state_.residency.pages.for_each([&](PageId id, const PageState& page) {
      if (page.escaped) pages.push_back(id);
    });
  }
  std::ranges::sort(pages);
  pages.erase(std::unique(pages.begin(), pages.end()), pages.end());
  return pages;
}

CUresult Admission::bring_reached(Lock& lock, const char* cause, bool patient) {
  const std::vector<PageId> pages = reached();
  Bytes bytes = 0;
  bool any_parked = false;
  for (const PageId id : pages) {
    bytes += state_.residency.pages[id].bytes;
    any_parked = any_parked || state_.residency.pages[id].is_parked();
  }
  if (any_parked && bytes > state_.residency.budget && bytes > recall_.most_mapped()) {
    return patient ? recall_.refuse(bytes, cause) : kNoRoomForReach;
  }
  for (const PageId id : pages) {
    if (state_.table.unusable().contains(id)) SPILLWAY_TRY(recall_.bring(lock, id, patient));
  }
  return CUDA_SUCCESS;
}

CUresult Admission::bring_back(Lock& lock, bool opaque) {
  if (opaque && !can_narrow()) return CUDA_SUCCESS;
  if (opaque) {
    for (const Region* region : arguments()) pin_whole(*region);
  }
  const char* cause = work_.kernel != 0 && state_.residency.any_escaped
                          ? "its arguments, and allocations whose addresses are stored in memory"
                          : "its arguments";
  if (const CUresult result = bring_reached(lock, cause, false); result != kNoRoomForReach) {
    return result;
  }
  --state_.residency.flights;
  for (const PageId id : flight_.pages) --state_.residency.pages[id].pins;
  const auto turn = recall_.take_turn(lock);
  state_.flights.pin(flight_);
  // Escaped pages move only with nothing in flight, and a copy does not reach them.
  const std::uint32_t uncounted = work_.kernel == 0 ? 1 : 0;
  state_.residency.flights -= uncounted;
  const auto count_again = [&](Residency* residency) { residency->flights += uncounted; };
  const std::unique_ptr<Residency, decltype(count_again)> guard(&state_.residency, count_again);
  return bring_reached(lock, cause, true);
}

CUresult Admission::narrow(Lock& lock, const char* reason, bool& narrowed) {
  const auto any_parked = [&] { return state_.parking->recount().parked != 0; };
  const bool is_possible = can_narrow();
  if (is_possible && work_.kernel == 0) {
    for (const Region* region : arguments()) pin_whole(*region);
    narrowed = true;
    return bring_reached(lock, reason, true);
  }
  if (is_possible && any_parked()) SPILLWAY_TRY(follow_pointers(lock, reason, narrowed));
  if (narrowed || !any_parked() || recall_.everything_fits()) return CUDA_SUCCESS;
  return recall_.refuse(state_.residency.total_bytes(), std::string_view(reason) == kOpaqueBySetting
                                                            ? "SPILLWAY_OVERLAP=off"
                                                            : reason);
}

// A scan marks what it finds as escaped, so this scans the arguments, the variables and every
// escaped region until there is no new one. No earlier scan is trusted.
CUresult Admission::follow_pointers(Lock& lock, const char* reason, bool& narrowed) {
  std::vector<Region*> due(arguments().begin(), arguments().end());
  std::set<const Region*> seen(due.begin(), due.end());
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
      if (!region.escaped || !seen.insert(&region).second) return;
      ++region.users;
      flight_.regions.push_back(&region);
      due.push_back(&region);
    });
    if (due.empty()) break;
    if (!std::ranges::all_of(due, &Region::whole)) return CUDA_SUCCESS;
    for (const Region* region : due) pin_whole(*region);
    SPILLWAY_TRY(bring_reached(lock, reason, true));
    if (!scan(lock, due)) return CUDA_SUCCESS;
    due.clear();
  }
  ++state_.statistics.narrowed_launches;
  narrowed = true;
  return CUDA_SUCCESS;
}

bool Admission::scan(Lock& lock, std::span<Region* const> regions) {
  const Clock::time_point deadline = Clock::now() + kLongestWaitForScan;
  while (!regions.empty()) {
    const auto batch = regions.first(std::min(regions.size(), GpuTools::kScanFlags));
    // A table that is empty today stays a table.
    std::vector<Region*> tables;
    for (Region* region : batch) {
      if (region->stored.seen_by(work_.kernel).value_or(false)) tables.push_back(region);
    }
    const char* found = scanner_.scan(lock, work_, {.unscanned = {batch.begin(), batch.end()}});
    for (Region* table : tables) {
      table->stored.scanned(work_.kernel, {work_.context, work_.stream}, true);
    }
    if (found == nullptr || std::string_view(found) == kLeadsToPointers) {
      regions = regions.subspan(batch.size());
    } else if (state_.stopped || Clock::now() > deadline || recall_.everything_fits()) {
      return false;
    } else {
      state_.changed.wait_for(lock, std::chrono::milliseconds(1));
      if (!std::ranges::all_of(regions, &Region::whole)) return false;
    }
  }
  return true;
}

}  // namespace spillway
