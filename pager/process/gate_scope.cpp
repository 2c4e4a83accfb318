#include "pager/process/gate_scope.hpp"

#include <algorithm>

namespace spillway {

CUresult GateScope::enter() {
  if (!locate()) return CUDA_SUCCESS;
  const DriverScope scope(process_.driver, work_.context);
  const bool touches_memory = work_.kernel != 0 || !work_.pointers.empty() || !work_.spans.empty();
  if (work_.runs && touches_memory && work_.unknown_reach == UnknownReach::no &&
      process_.services.settings.overlap == Overlap::off) {
    work_.unknown_reach = UnknownReach::setting;
  }
  const bool concerns_own_device = work_.unknown_reach != UnknownReach::no || work_.kernel != 0 ||
                                   work_.host_wait != HostWait::no;
  const bool alone = process_.pagers().size() == 1;
  const Pager* own = alone ? nullptr : process_.current_pager();
  tickets_->resize(process_.pagers().size());
  for (const auto& pager : process_.pagers()) {
    if (alone || is_named(*pager) ||
        (concerns_own_device && (pager.get() == own || pager->serves(work_.context)))) {
      auto& [owner, ticket] = (*tickets_)[gates_entered_++];
      owner = pager.get();
      SPILLWAY_TRY(pager->gate().enter(work_, ticket));
    }
  }
  return CUDA_SUCCESS;
}

GateScope::~GateScope() {
  for (auto& [pager, ticket] : std::span(*tickets_).first(gates_entered_))
    pager->gate().leave(work_, ticket);
}

// Finds the work's context and whether it will run. False if the gate has no interest in it.
bool GateScope::locate() {
  const Driver& driver = process_.driver;
  if (work_.runs && process_.services.captures.any()) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (driver.stream_is_capturing(work_.stream, &status) != CUDA_SUCCESS) return false;
    if (status != CU_STREAM_CAPTURE_STATUS_NONE) {
      // The driver checks a captured copy's addresses, but not a kernel's.
      if (work_.kernel != 0) return false;
      work_.runs = false;
      work_.sets_node = true;
    }
  }
  if (!work_.runs) return driver.ctx_get_current(&work_.context) == CUDA_SUCCESS;
  // If this fails then so will the call, with the bare driver's code.
  return driver.stream_get_ctx(work_.stream, &work_.context) == CUDA_SUCCESS;
}

bool GateScope::is_named(const Pager& pager) const {
  const auto is_paged = [paged = pager.addresses()](DeviceAddress at) {
    return paged.contains(at);
  };
  return std::ranges::any_of(work_.pointers, is_paged) ||
         std::ranges::any_of(work_.spans, [paged = pager.addresses()](const Span& span) {
           return span.address < paged.end() && paged.address < span.end();
         });
}

}  // namespace spillway
