#include "support/forecast.hpp"

#include <algorithm>
#include <array>

namespace spillway {
namespace {

constexpr std::size_t kPeriods = 4;
constexpr std::array<std::size_t, 5> kSamplesPerPeriod{4, 16, 64, 256, 1024};
constexpr double kSecondsLongerThanLoading = 120;
constexpr double kSecondsWorthAWarning = 3600;
constexpr double kNearlyFull = 0.8;

}  // namespace

void Forecast::add(Swing swing) {
  samples_.push_back({swing, std::max(swing.most, samples_.empty() ? 0 : samples_.back().record)});
  if (samples_.size() > kPeriods * kSamplesPerPeriod.back()) samples_.pop_front();
}

double Forecast::rate_over(std::size_t period) const {
  if (samples_.size() < kPeriods * period) return 0;
  auto sample = samples_.end() - static_cast<std::ptrdiff_t>(kPeriods * period);
  std::array<Swing, kPeriods> swings;
  for (std::size_t i = 0; i < kPeriods; ++i) {
    Swing& swing = swings[i] = sample->swing;
    for (std::size_t count = 0; count < period; ++count, ++sample) {
      swing = {std::min(swing.least, sample->swing.least),
               std::max(swing.most, sample->swing.most)};
    }
    const bool rose =
        i == 0 || (swing.least > swings[i - 1].least && swing.most > swings[i - 1].most);
    if (!rose || swing.most < std::prev(sample)->record) return 0;
  }
  const Bytes rise =
      std::min(swings.back().least - swings[0].least, swings.back().most - swings[0].most);
  return static_cast<double>(rise) /
         (kSecondsPerSample * static_cast<double>((kPeriods - 1) * period));
}

std::optional<Growth> Forecast::growth(Bytes limit) const {
  Growth growth;
  for (const std::size_t period : kSamplesPerPeriod) {
    const double rate = rate_over(period);
    if (rate == 0) continue;
    if (growth.bytes_per_second == 0) growth.bytes_per_second = rate;
    growth.seconds_seen = kSecondsPerSample * static_cast<double>(kPeriods * period);
  }
  if (growth.bytes_per_second == 0) return std::nullopt;
  const Bytes peak = samples_.back().record;
  growth.seconds_left = static_cast<double>(minus_or_zero(limit, peak)) / growth.bytes_per_second;
  growth.is_alarming = growth.seconds_left < kSecondsWorthAWarning &&
                       (growth.seconds_seen >= kSecondsLongerThanLoading ||
                        static_cast<double>(peak) >= kNearlyFull * static_cast<double>(limit));
  return growth;
}

}  // namespace spillway
