// One card's sizes, real and as the settings have them. Needs no context.
#pragma once

#include <optional>
#include <string>

#include "support/cuda/driver.hpp"
#include "support/settings/settings.hpp"

namespace spillway {

struct Hardware {
  static Hardware of(const Driver& driver, CUdevice device);

  CUdevice device = 0;
  Bytes total = 0;
  std::string uuid;  // as NVML writes it
  bool drives_display = false;
  double memory_rate = 0;
};

Bytes page_bytes_for(Bytes budget, Bytes largest);

// What a process may have of one card.
struct Quota {
  static Quota of(const Settings& settings, const Hardware& hardware);

  std::optional<Bytes> vram;
  std::optional<Bytes> limit;
  Bytes guarantee = 0;
  double weight = 1;
};

struct Card : Hardware {
  Card(Hardware hardware, const Settings& settings, Bytes host_limit);

  // A page goes to the disk before the one that it makes room for has left it.
  [[nodiscard]] Bytes spare_disk() const { return 2 * page_bytes; }

  Bytes headroom = 0;
  Quota quota;                     // at the start
  std::optional<Bytes> told_size;  // empty if the program sees the real card
  Bytes largest_size = 0;          // what all tiers can hold, within the limit
  Bytes page_bytes = 0;
  Bytes spare_host = 0;  // kept from allocations, so that a move is possible when all is full
  Bytes disk_bytes = 0;
};

}  // namespace spillway
