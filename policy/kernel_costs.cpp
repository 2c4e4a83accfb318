#include "policy/kernel_costs.hpp"

#include <algorithm>
#include <bit>

namespace spillway {
namespace {

constexpr std::size_t kMaxKernels = 32768;
constexpr std::uint64_t kSteadySampling = 64;
constexpr double kInPlaceShare = 0.25;

// Noise only ever lengthens a timing, so an estimate falls at once and rises by steps.
void revise(std::optional<double>& estimate, double sample, double rise) {
  estimate = estimate ? std::min(sample, *estimate * rise) : sample;
}

}  // namespace

KernelCosts::Estimate KernelCosts::launched(std::uint64_t key) {
  if (costs_.size() >= kMaxKernels) costs_.clear();
  Cost& cost = costs_[key];
  ++cost.launches;
  Estimate estimate{
      .traffic = cost.in_place_traffic,
      .seconds = cost.resident_seconds.value_or(0),
      .wants_timing = std::has_single_bit(cost.launches) || cost.launches % kSteadySampling == 0};
  // It cannot have read more than device memory delivers in that time.
  if (!estimate.traffic && cost.resident_seconds)
    estimate.traffic = estimate.seconds * device_rate_;
  return estimate;
}

void KernelCosts::timed(const Timing& timing, const Rates& rates) {
  device_rate_ = rates.device;
  Cost& cost = costs_[timing.key];
  if (timing.host_share >= kInPlaceShare) {
    // This is what catches atomics and cached re-reads, which a resident timing hides.
    revise(cost.in_place_traffic, timing.seconds * rates.link / timing.host_share, 16);
  } else {
    revise(cost.resident_seconds, timing.seconds, 2);
  }
}

}  // namespace spillway
