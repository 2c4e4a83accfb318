#include "pager/memory/tensor_bounds_guesser.hpp"

#include <algorithm>
#include <array>

namespace spillway {
namespace {

constexpr std::array<Bytes, 4> kElementBytes{1, 2, 4, 8};
constexpr std::uint64_t kLargestDimension = std::uint64_t{1} << 18U;
// Arguments also hold flags and unset padding, which these bounds keep from passing for sizes.
constexpr std::uint64_t kMostUnrolled = 8;
constexpr std::uint64_t kMostCountedPerThread = 256;
constexpr Bytes kMostBytesPerThread = 16 * kKiB;
// A boundary may be left from a tensor that is gone. One that is nearer than this share of the
// budget is believed only if it is still in use and the kernel's integers agree.
constexpr Bytes kTrustedFractionOfBudget = 16;
constexpr std::uint64_t kLaunchesToForgetOne = 4;

template <typename Has>
bool is_whole_elements(Bytes bytes, Has has) {
  return std::ranges::any_of(kElementBytes,
                             [&](Bytes each) { return bytes % each == 0 && has(bytes / each); });
}

}  // namespace

ArgumentSizes::ArgumentSizes(std::span<const std::uint64_t> integers) : integers_(integers) {
  if (integers.empty()) return;
  const auto add = [&](std::uint64_t elements) {
    if (elements >= kGranule / kElementBytes.back()) elements_.push_back(elements);
  };
  for (std::uint64_t each = 1; each <= kMostUnrolled; each *= 2) add(integers[0] * each);
  std::vector<std::uint64_t> dimensions;
  for (const std::uint64_t integer : integers.subspan(1)) {
    if (integer / kMostCountedPerThread <= integers[0]) add(integer);
    if (integer > kLargestDimension) continue;
    dimensions.push_back(integer);
    // Tensor maps, and many loops, hold a dimension's last index.
    if (integer % 2 == 1) dimensions.push_back(integer + 1);
  }
  for (std::size_t i = 0; i < dimensions.size(); ++i) {
    for (std::size_t j = 0; j <= i; ++j) add(dimensions[i] * dimensions[j]);
  }
  std::ranges::sort(elements_);
}

Bytes ArgumentSizes::limit(Bytes bytes) const {
  const bool has_few_threads = !integers_.empty() && integers_[0] <= bytes / kMostBytesPerThread;
  return has_few_threads ? integers_[0] * kMostBytesPerThread : bytes;
}

bool ArgumentSizes::contains(Bytes bytes) const {
  return is_whole_elements(
      bytes, [&](std::uint64_t count) { return std::ranges::binary_search(elements_, count); });
}

bool ArgumentSizes::spans(Bytes bytes) const {
  const auto has = [&](std::uint64_t value) { return std::ranges::count(integers_, value) != 0; };
  const auto is_row_count = [&](std::uint64_t rows) {
    return rows != 0 && bytes % rows == 0 && has(bytes / rows);
  };
  return is_whole_elements(bytes, has) || std::ranges::any_of(integers_, is_row_count);
}

void TensorBoundsGuesser::note(std::span<const DeviceAddress> boundaries) {
  if (++now_ % kLaunchesToForgetOne == 0) longest_absence_ = minus_or_zero(longest_absence_, 1);
  for (const DeviceAddress address : boundaries) {
    Boundary& boundary = boundaries_[round_down(address, kGranule)];
    if (boundary.address == address) {
      longest_absence_ = std::max(longest_absence_, now_ - boundary.seen_at);
    }
    boundary = {address, now_};
  }
}

void TensorBoundsGuesser::forget(Span range) {
  boundaries_.erase(boundaries_.lower_bound(range.address), boundaries_.lower_bound(range.end()));
}

Bytes TensorBoundsGuesser::guess(DeviceAddress pointer, const ArgumentSizes& sizes,
                                 Bytes budget) const {
  const auto own = boundaries_.find(round_down(pointer, kGranule));
  Bytes gap = budget;
  if (std::next(own) != boundaries_.end()) {
    gap = std::next(own)->second.address - pointer;
  } else if (own != boundaries_.begin()) {
    gap = pointer - std::prev(own)->second.address;  // the last is like the one before it
  }
  gap = std::max(gap, budget / kTrustedFractionOfBudget);
  const Bytes generous = sizes.limit(std::min(gap, budget / 2));

  // The furthest that fits: reading a matrix in place costs far more than fetching too much.
  for (auto next = boundaries_.upper_bound(pointer + generous); --next != own;) {
    const Bytes length = next->second.address - pointer;
    if (length <= generous && (is_in_use(next->second) || length == generous) &&
        sizes.contains(length)) {
      return length;
    }
  }
  return generous;
}

}  // namespace spillway
