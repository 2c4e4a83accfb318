// Learns from sampled timings how much link traffic a kernel causes if it runs in place.
#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>

#include "policy/policy.hpp"

namespace spillway {

class KernelCosts {
 public:
  struct Estimate {
    std::optional<double> traffic;  // an upper bound, in bytes; empty before the first timing
    double seconds;                 // when resident; zero before the first timing
    bool wants_timing;
  };

  // Counts a launch.
  Estimate launched(std::uint64_t key);
  void timed(const Timing& timing, const Rates& rates);

 private:
  struct Cost {
    std::uint64_t launches = 0;
    std::optional<double> resident_seconds;
    std::optional<double> in_place_traffic;
  };

  double device_rate_ = 0;
  std::unordered_map<std::uint64_t, Cost> costs_;
};

}  // namespace spillway
