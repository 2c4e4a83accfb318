// One card's sizes, real and as the settings have them. Needs no context.
#pragma once

#include <optional>

#include "pager/services.hpp"

namespace spillway {

struct Card {
  Card(const Services& services, CUdevice ordinal);

  // For a given amount of free memory and our own frames together.
  [[nodiscard]] Bytes budget_within(Bytes within_reach) const;

  CUdevice device;
  Bytes total = 0;
  Bytes headroom = 0;
  std::optional<Bytes> vram;
  std::optional<Bytes> limit;
  std::optional<Bytes> told_size;  // empty if the program sees the real card
  Bytes page_bytes = 0;
  Bytes spare_host = 0;  // kept from allocations, so that a move is possible when all is full
  double memory_rate = 0;
};

}  // namespace spillway
