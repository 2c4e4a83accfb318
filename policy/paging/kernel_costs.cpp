#include "policy/paging/kernel_costs.hpp"

#include <algorithm>
#include <bit>

namespace spillway {
namespace {

// A timing costs about two launches, so this many between timings keep that to 3%.
constexpr std::uint64_t kLaunchesPerTiming = 64;
// An estimate is relied on for this many launches, for each that is spent on testing it. So a test
// that only confirms it wastes a small part of the time.
constexpr std::uint64_t kLaunchesPerDoubt = 8;
// Only a limit on memory.
constexpr std::size_t kMostKernels = 32768;

}  // namespace

bool KernelCost::launched() {
  // Fetches slow a kernel that reads in place, and once its pages move nothing would correct that.
  // So such a measurement is forgotten, ever more seldom, if it costs little to repeat.
  if (++launches_ == next_doubt_) {
    next_doubt_ *= kLaunchesPerDoubt;
    const auto is_doubted = [](const Measurement& it) {
      return it.shared_link && it.times_read < kNoiseFactor;
    };
    if (std::erase_if(measurements_, is_doubted) != 0) waits_ = 0;
  }
  return std::has_single_bit(launches_) || launches_ % kLaunchesPerTiming == 0;
}

// Noise only ever lengthens a timing, so an estimate falls at once and rises by steps.
void KernelCost::timed(const Timing& timing, const Rates& rates) {
  const double before = seconds_.value_or(timing.seconds);
  seconds_ = std::min(timing.seconds, timing.on_host.empty() ? kNoiseFactor * before : before);

  const double traffic = timing.seconds * rates.link;
  const double bound = rates.traffic_in(*seconds_);
  for (const auto& [extent, host_bytes] : timing.on_host) {
    double times_read = traffic / static_cast<double>(host_bytes);
    if (traffic <= bound) times_read = std::min(times_read, bound / static_cast<double>(extent));
    const auto known = std::ranges::find(measurements_, extent, &Measurement::extent);
    if (known == measurements_.end()) {
      measurements_.push_back({extent, times_read, timing.shares_link});
    } else {
      const bool may_be_slowed = timing.shares_link && times_read < kNoiseFactor;
      if (may_be_slowed && times_read > known->times_read) continue;
      const double most = kNoiseFactor * known->times_read;
      *known = {extent, std::min(times_read, most), timing.shares_link && known->shared_link,
                times_read > most};
    }
  }
}

KernelCost::Reads KernelCost::reads(Bytes extent, const Rates& rates) const {
  const auto known = std::ranges::find(measurements_, extent, &Measurement::extent);
  if (known != measurements_.end()) return {known->times_read, false, known->is_rising};
  return {rates.traffic_in(seconds_.value_or(0)) / static_cast<double>(extent), true, true};
}

bool KernelCost::has_earned_trial(double bound) {
  return bound <= kLaunchesPerDoubt && ++waits_ == kLaunchesPerDoubt;
}

KernelCost& KernelCosts::operator[](std::uint64_t key) {
  if (costs_.size() >= kMostKernels) costs_.clear();
  return costs_[key];
}

}  // namespace spillway
