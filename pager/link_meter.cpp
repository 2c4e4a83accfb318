#include "pager/link_meter.hpp"

#include <utility>

namespace spillway {
namespace {

constexpr Bytes kSmallestSample = 8 * kMiB;
constexpr std::size_t kMostEnginePieces = 8;
constexpr std::uint64_t kTrials = 8;
constexpr std::uint64_t kRetrialEvery = 128;
constexpr double kNewSampleWeight = 0.25;
// The kernel takes multiprocessors from the program, so it has to be clearly faster.
constexpr double kKernelMargin = 1.15;

bool is_sample(Bytes bytes, std::size_t pieces) { return bytes >= kSmallestSample && pieces == 1; }

}  // namespace

CopyMethod LinkMeter::choose(Bytes bytes, std::size_t pieces) {
  if (pieces > kMostEnginePieces) return CopyMethod::kernel;
  if (!is_sample(bytes, pieces)) return best_;
  ++chosen_;
  const bool trial = chosen_ <= kTrials ? chosen_ % 2 == 0 : chosen_ % kRetrialEvery == 0;
  return trial == (best_ == CopyMethod::engine) ? CopyMethod::kernel : CopyMethod::engine;
}

bool LinkMeter::measured(CopyMethod method, Bytes bytes, std::size_t pieces, double seconds) {
  if (!is_sample(bytes, pieces) || seconds <= 0) return false;
  double& estimate = rates_[static_cast<int>(method)];
  const double sample = static_cast<double>(bytes) / seconds;
  estimate = estimate == 0 ? sample : estimate + kNewSampleWeight * (sample - estimate);
  if (++samples_ < kTrials) return false;
  const bool kernel_wins = rate(CopyMethod::kernel) > kKernelMargin * rate(CopyMethod::engine);
  const CopyMethod winner = kernel_wins ? CopyMethod::kernel : CopyMethod::engine;
  return std::exchange(best_, winner) != winner || samples_ == kTrials;
}

}  // namespace spillway
