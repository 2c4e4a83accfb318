#include "pager/link_meter.hpp"

#include <algorithm>
#include <utility>

namespace spillway {
namespace {

constexpr Bytes kSmallestSample = 8 * kMiB;
constexpr std::size_t kMostEnginePieces = 8;
constexpr std::uint64_t kFirstTrials = 4;
constexpr std::uint64_t kRetrialEvery = 32;
constexpr double kNewSampleWeight = 0.25;
// The kernel takes multiprocessors from the program, so a tie goes to the engine. The gap between
// the two keeps noise from flipping the choice.
constexpr double kGainToAdoptKernel = 1.08;
constexpr double kGainToKeepKernel = 1.01;

void blend(double& estimate, double sample) { estimate += kNewSampleWeight * (sample - estimate); }

bool is_sample(Bytes bytes, std::size_t pieces) { return bytes >= kSmallestSample && pieces == 1; }

}  // namespace

CopyMethod LinkMeter::choose(Bytes bytes, std::size_t pieces) {
  if (pieces > kMostEnginePieces) return CopyMethod::kernel;
  if (!is_sample(bytes, pieces)) return best_;
  ++chosen_;
  const bool trial = chosen_ % (trials_ < kFirstTrials ? 2 : kRetrialEvery) == 0;
  return trial == (best_ == CopyMethod::engine) ? CopyMethod::kernel : CopyMethod::engine;
}

bool LinkMeter::measured(CopyMethod method, Bytes bytes, std::size_t pieces, double seconds) {
  if (!is_sample(bytes, pieces) || seconds <= 0) return false;
  const double sample = static_cast<double>(bytes) / seconds;
  if (method == best_) {
    blend(rate_, rate_ == 0 ? sample / kNewSampleWeight : sample);
    return false;
  }
  if (rate_ == 0) return false;
  // The link's speed drifts, so a trial is judged against the moves around it.
  const bool tried_kernel = method == CopyMethod::kernel;
  blend(kernel_gain_, std::clamp(tried_kernel ? sample / rate_ : rate_ / sample, 0.5, 2.0));
  const bool kernel_wins = kernel_gain_ > (tried_kernel ? kGainToAdoptKernel : kGainToKeepKernel);
  const CopyMethod winner = kernel_wins ? CopyMethod::kernel : CopyMethod::engine;
  ++trials_;
  return std::exchange(best_, winner) != winner || trials_ == kFirstTrials;
}

}  // namespace spillway
