// What adapters have said of tensors, until the pager next looks. A report comes from under an
// allocator's lock for every tensor, so it only goes on a list. Thread-safe.
#pragma once

#include <algorithm>
#include <atomic>
#include <deque>
#include <mutex>
#include <vector>

#include "pager/driver/address_space.hpp"

namespace spillway {

// Counts the launches that each thread has completed.
class LaunchCounts {
 public:
  using Count = std::atomic<std::uint64_t>;

  static void note_launch() {
    if (Count* count = own_)
      count->store(count->load(std::memory_order_relaxed) + 1, std::memory_order_release);
  }

  // It starts at the thread's first call, and outlives the thread.
  static const Count& of_this_thread() {
    if (own_ == nullptr) {
      static auto* const all = new LaunchCounts;  // hooks run until the process ends
      const std::lock_guard lock(all->mutex_);
      own_ = &all->counts_.emplace_back(0);
    }
    return *own_;
  }

 private:
  static inline thread_local Count* own_ = nullptr;
  std::mutex mutex_;
  std::deque<Count> counts_;
};

// The time for which freed memory still counts as a tensor. `kernel(x.contiguous().data_ptr())`
// frees its argument before the launch, and may compile for seconds in between. So this counts the
// launches of the thread that freed it, and allows for one to fill each of a few more temporaries.
class Grace {
 public:
  static constexpr std::uint64_t kLaunches = 4;

  Grace() = default;  // over already
  static Grace from_now() {
    Grace grace;
    grace.launches_ = &LaunchCounts::of_this_thread();
    grace.end_ = grace.first_end_ = *grace.launches_ + kLaunches;
    return grace;
  }

  // The count starts again, for this thread.
  [[nodiscard]] Grace renewed() const {
    Grace grace = from_now();
    grace.first_end_ = grace.launches_ == launches_ ? first_end_ : 0;
    return grace;
  }

  [[nodiscard]] bool is_over() const { return launches_ == nullptr || *launches_ >= end_; }
  [[nodiscard]] bool is_over_unless_renewed() const {
    return launches_ == nullptr || *launches_ >= first_end_;
  }

 private:
  const LaunchCounts::Count* launches_ = nullptr;
  std::uint64_t end_ = 0;
  std::uint64_t first_end_ = 0;
};

struct TensorReport {
  enum class Kind : std::uint8_t {
    placed,     // it lasts as long as its allocation
    allocated,  // by a caching allocator, which reports every tensor of its own
    captured,   // the same, during a stream capture
    freed,
  };

  Span span;
  Kind kind;
  Grace grace;  // if it was freed
};

class TensorReports {
 public:
  // Why the reports should be taken now.
  enum class Urgency : std::uint8_t { none, batch_is_full, on_watched_span };

  Urgency add(const TensorReport& report) {
    const std::lock_guard lock(mutex_);
    waiting_.push_back(report);
    const auto next = std::ranges::upper_bound(watched_, report.span.address, {}, &Span::end);
    if (next != watched_.end() && next->address < report.span.end())
      return Urgency::on_watched_span;
    return waiting_.size() >= kBatch ? Urgency::batch_is_full : Urgency::none;
  }

  // They are sorted, and do not overlap.
  void watch(std::vector<Span> spans) {
    const std::lock_guard lock(mutex_);
    watched_ = std::move(spans);
  }

  // Replaces `reports` with those that wait, oldest first.
  void take(std::vector<TensorReport>& reports) {
    reports.clear();
    const std::lock_guard lock(mutex_);
    waiting_.swap(reports);
  }

 private:
  // A batch stays in the processor's cache, and most tensors begin and end within one.
  static constexpr std::size_t kBatch = 2048;

  std::mutex mutex_;
  std::vector<TensorReport> waiting_;
  std::vector<Span> watched_;
};

}  // namespace spillway
