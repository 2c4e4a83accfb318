// Turns a policy's answers into moves that fit the budget.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "policy/paging/host_frames.hpp"
#include "policy/paging/policy.hpp"

namespace spillway {

// How the movers treat pages, which a model of them has to share.
inline constexpr int kFetchers = 4;
inline constexpr int kEvictors = 8;
// After this many evictions in a row that found it changed, a page keeps no host copy.
inline constexpr int kRewritesToBeUsual = 2;

enum class Reason : std::uint8_t {
  demand,       // a launch waits for it
  predicted,    // a launch is expected to need it
  budget,       // the budget fell below what is resident
  room,         // everything fits again
  write_ahead,  // only a copy: the page stays mapped, and is expected to leave before its next use
};

const char* name_of(Reason reason);

struct Move {
  PageId page;
  Tier to;
  Reason reason;
  bool returns = false;              // see Choice
  std::optional<PageId> frame_from;  // the resident page that has given up its copy for this one
};

struct PlanRequest {
  std::span<const PageId> demand;
  bool waits_for_better_victim = true;
  int fetch_slots = 0;
  int evict_slots = 0;
  // How much more may start each way for later launches, if a window is about to end.
  Bytes fetch_bytes = kUnlimited;
  Bytes evict_bytes = kUnlimited;
  bool may_write_ahead = false;
  bool moves_in_gaps = false;  // see Windows
};

struct Plan {
  std::vector<Move> moves;
  FrameOrder frames;
};

// Begins the returned moves in `residency`. Evictions run ahead of the fetches that they make
// room for, so that the link need not wait for them.
Plan plan_moves(Policy& policy, Residency& residency, const PlanRequest& request);

}  // namespace spillway
