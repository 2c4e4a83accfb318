#include "policy/paging/windows.hpp"

#include <cmath>

namespace spillway {
namespace {

// Seconds of the GPU's time that count as recent: several layers of a large model.
constexpr double kRecentSeconds = 0.02;
// What a policy can count on. Only whole pages fit a window, and the link rests at both its ends,
// while the first page is unmapped and the last mapped.
constexpr double kFractionOfWindowOnLink = 0.5;

double seconds_to_copy_a_page(const Residency& residency) {
  return static_cast<double>(residency.page_bytes) / residency.rates.link;
}

}  // namespace

void Windows::describe(Use& use) const {
  use.drains = total_ == 0 ? use.unknown_reach : needs_gaps();
  const bool expects_unknown = total_ != 0 && (needs_gaps() || expected_rest());
  use.link_fraction = !expects_unknown ? 1 : kFractionOfWindowOnLink * in_windows_ / total_;
}

void Windows::launched(const Use& use, double seconds, const Residency& residency) {
  seconds = std::max(seconds, kLaunchSeconds);
  const double kept = kRecentSeconds / (kRecentSeconds + seconds);
  const bool was_open = is_open(residency);
  if (use.unknown_reach && was_open && std::isfinite(known_run_)) last_window_ = known_run_;
  known_run_ = use.unknown_reach ? 0 : known_run_ + seconds;
  total_ = total_ * kept + seconds;
  in_windows_ *= kept;
  if (is_open(residency))
    in_windows_ = std::min(in_windows_ + (was_open ? seconds : known_run_), total_);
}

bool Windows::is_open(const Residency& residency) const {
  return known_run_ > seconds_to_copy_a_page(residency);
}

std::optional<double> Windows::expected_rest() const {
  if (needs_gaps() || known_run_ >= 2 * last_window_) return std::nullopt;
  return std::max(last_window_ - known_run_, 0.0);
}

Bytes Windows::capacity(double seconds, const Residency& residency) {
  const auto bytes = static_cast<Bytes>(std::max(seconds, 0.0) * residency.rates.link);
  // To the nearest page: one that ends a little late costs less than one that has to wait for a
  // gap.
  return bytes < residency.page_bytes ? bytes : bytes + residency.page_bytes / 2;
}

}  // namespace spillway
