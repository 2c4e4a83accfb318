#include "pager/state/gate_mode.hpp"

#include <utility>

#include "pager/state/device_state.hpp"

namespace spillway {
namespace {

// A program that launched work of unknown reach this recently will likely do so again, and that
// launch would have to wait while every unmapped page is mapped.
constexpr auto kMemoryOfUnknownReach = std::chrono::seconds(5);

}  // namespace

void GateMode::begin_observing() {
  observing_ = true;
  ++state_.services.bypass.watchers;
  state_.residency.pin_everything(unobserved_);
  // Copies were not watched meanwhile, so what earlier scans found is out of date.
  state_.table.for_each_region([](Region& region) { region.stored.forget(); });
  state_.table.variables.holder.stored.forget();
  state_.tensors.begin_observing();
}

void GateMode::stop_observing() {
  if (std::exchange(observing_, false)) --state_.services.bypass.watchers;
}

bool GateMode::can_account_for_unobserved_work() const {
  return state_.services.bypass.callers == 0 && unobserved_calls_ == 0 &&
         !state_.services.captures.any();
}

bool GateMode::account_for_unobserved_work(Lock& lock) {
  if (!can_account_for_unobserved_work()) return false;
  const std::set<CUcontext> contexts = state_.contexts;
  bool covered = true;
  {
    const Unlocked unlocked(lock);
    const bool tried = state_.services.captures.unless_capturing([&] {
      for (CUcontext context : contexts) {
        covered = track_earlier_work(context) == CUDA_SUCCESS && covered;
      }
    });
    covered = covered && tried;
  }
  if (covered) state_.residency.unpin(unobserved_);
  return covered;
}

CUresult GateMode::track_earlier_work(CUcontext context) {
  const Driver& driver = state_.driver;
  const DriverScope scope(driver, context);
  if (driver.ctx_record_event == nullptr) return driver.ctx_synchronize();
  const std::lock_guard lock(state_.mutex);
  InFlightWork earlier;
  CUresult result = state_.in_flight.take_event(context, false, earlier.done);
  if (result == CUDA_SUCCESS) result = driver.ctx_record_event(context, earlier.done);
  if (result != CUDA_SUCCESS) {
    state_.in_flight.release(earlier, context);
    return result;
  }
  state_.residency.pin_everything(earlier.pins);
  state_.in_flight.track({context, nullptr}, earlier);
  return result;
}

void GateMode::set_admitting(bool admitting) {
  if (std::exchange(admitting_, admitting) != admitting) state_.changed.notify_all();
}

bool GateMode::is_overlapping() const {
  return observing_ && !stopped_ && state_.residency.unknown_in_flight == 0 &&
         state_.services.settings.overlap != Overlap::off;
}

bool GateMode::may_leave_unmapped() const {
  return is_overlapping() && state_.policy->moves_pages() &&
         Clock::now() - last_unknown_reach_ > kMemoryOfUnknownReach;
}

}  // namespace spillway
