// The unit of reach: a large allocation, a shared page of small ones, or an address reservation.
#pragma once

#include <algorithm>
#include <chrono>
#include <optional>
#include <set>
#include <span>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "pager/driver/address_space.hpp"
#include "pager/driver/captures.hpp"
#include "pager/memory/tensor_bounds_guesser.hpp"
#include "policy/paging/residency.hpp"

namespace spillway {

// Each instantiated graph and each reloaded kernel is a new one, so what is kept for kernels starts
// afresh at this many. That costs a scan and nothing else.
inline constexpr std::size_t kMostKernelsKept = 8192;

// What is known of the paged addresses that are stored in some memory.
class StoredPointers {
 public:
  std::set<DeviceAddress> targets;    // in the regions that they led to
  bool is_filled_by_kernels = false;  // with addresses from their own arguments

  // The rest is for the modes that scan all the memory that a kernel is given.

  // Whether the kernel may find one there. Empty if only a scan can tell.
  [[nodiscard]] std::optional<bool> seen_by(std::uint64_t kernel) const {
    const auto verdict = verdicts_.find(kernel);
    if (verdict == verdicts_.end()) return std::nullopt;
    const auto [found, doubts] = verdict->second;
    if (!found && (writer_ || doubts != doubts_)) return std::nullopt;
    return found;
  }

  [[nodiscard]] bool may_hold_any() const { return !targets.empty() || writer_; }

  void scanned(std::uint64_t kernel, const StreamKey& stream, bool found) {
    // A scan on another stream than the writer's may have come too early.
    if (writer_ && (found || writer_ != stream)) doubt();
    writer_.reset();
    if (verdicts_.size() >= kMostKernelsKept) forget();
    verdicts_[kernel] = {found, doubts_};
  }

  // Work on this stream may store an address there. One scan behind it serves every kernel.
  void may_be_written(const StreamKey& stream) {
    if (writer_ && writer_ != stream) doubt();
    writer_ = stream;
  }

  // Every kernel that found nothing has to look again.
  void doubt() { ++doubts_; }
  void forget() { verdicts_ = {}; }

 private:
  struct Verdict {
    bool found;
    std::uint64_t doubts;  // at the time
  };

  std::unordered_map<std::uint64_t, Verdict> verdicts_;
  std::uint64_t doubts_ = 0;
  std::optional<StreamKey> writer_;
};

struct Region {
  Span span;
  Bytes used = 0;
  std::uint64_t serial = 0;  // tells it from a later region at the same address
  bool whole = true;         // false for a reservation that is not filled by one paged mapping

  std::vector<PageId> pages;          // in order of address
  std::vector<DeviceAddress> starts;  // of those pages
  Bytes paged_bytes = 0;

  std::uint64_t generation = 1;  // counts the times that a pool has handed it out
  int users = 0;  // callers and work in flight that refer to it, and keep it from being destroyed
  bool address_stored = false;
  bool has_tensor_reports = false;  // a caching allocator has reported one in it
  StoredPointers stored;
  std::unordered_set<std::uint64_t> given_to;  // kernels
  TensorBoundsGuesser ranges;
  int inner_pointers = 0;  // recent launches that pointed into it, less those given only its start
  // When the scans began that read all of its pieces, and may not have ended.
  std::multiset<std::chrono::steady_clock::time_point> scans_of_pieces;

  // Its pointers are followed only part of the way, or there is no room to find out otherwise.
  [[nodiscard]] bool is_arena(Bytes budget) const { return !whole || paged_bytes > budget; }

  // Of the page that holds the address, or else the nearest before it, or else the first.
  [[nodiscard]] std::size_t page_index(DeviceAddress address) const {
    return std::max<std::size_t>(pages_before(address + 1), 1) - 1;
  }
  [[nodiscard]] std::size_t pages_before(DeviceAddress address) const {
    return std::ranges::lower_bound(starts, address) - starts.begin();
  }
  [[nodiscard]] std::span<const PageId> pages_in(Span range) const {
    const std::size_t first = page_index(range.address);
    return std::span(pages).subspan(first, minus_or_zero(pages_before(range.end()), first));
  }
};

}  // namespace spillway
