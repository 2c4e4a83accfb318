// One card's sizes, real and as the settings have them. Needs no context.
#pragma once

#include <optional>
#include <string>

#include "support/driver.hpp"
#include "support/settings.hpp"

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

struct Card : Hardware {
  Card(Hardware hardware, const Settings& settings, Bytes host_limit);

  // For a given amount of free memory and our own frames together, and of the program's memory
  // that is on the device but not paged.
  [[nodiscard]] Bytes budget_within(Bytes within_reach, Bytes unpaged) const;

  Bytes headroom = 0;
  std::optional<Bytes> vram;
  std::optional<Bytes> limit;
  std::optional<Bytes> told_size;  // empty if the program sees the real card
  Bytes page_bytes = 0;
  Bytes spare_host = 0;  // kept from allocations, so that a move is possible when all is full
};

}  // namespace spillway
