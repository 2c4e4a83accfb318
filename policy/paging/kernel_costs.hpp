// Learns from sampled timings how long a kernel takes, and how often it reads each of its extents.
//
// A timing with everything resident only bounds the reads, by what device memory can deliver in
// that time. A timing in place measures them, and also catches atomics and re-reads that a cache
// hid.
#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

#include "policy/paging/policy.hpp"

namespace spillway {

// A rival has to win by this factor, and an estimate may rise by it at each timing. It is about how
// far two timings of one short kernel differ.
inline constexpr double kNoiseFactor = 2;

// Of one kernel, launched with one shape on extents of one total size.
class KernelCost {
 public:
  struct Reads {
    double times;  // that it would read the extent over the link
    bool is_bound;
    bool wants_timing;  // in place
  };

  // Counts a launch. Returns whether it is due for a timing.
  bool launched();
  void timed(const Timing& timing, const Rates& rates);

  // With everything resident. Empty before the first timing.
  [[nodiscard]] std::optional<double> seconds() const { return seconds_; }
  // For an extent of this size. It must have been timed.
  [[nodiscard]] Reads reads(Bytes extent, const Rates& rates) const;
  // It would wait for most of an extent whose reads have only this bound. Returns whether it has
  // waited as long as it could take in place, so that it should find out this once.
  bool has_earned_trial(double bound);

 private:
  struct Measurement {
    Bytes extent;
    double times_read;
    bool shared_link;  // in all of its timings
    bool is_rising = false;
  };

  std::uint64_t launches_ = 0;
  std::uint64_t next_doubt_ = 1;
  std::uint64_t waits_ = 0;
  std::optional<double> seconds_;
  std::vector<Measurement> measurements_;
};

class KernelCosts {
 public:
  // The result lasts until the next call.
  KernelCost& operator[](std::uint64_t key);

 private:
  std::unordered_map<std::uint64_t, KernelCost> costs_;
};

}  // namespace spillway
