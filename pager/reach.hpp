// Works out from a piece of work's addresses which pages it can reach and which it will use.
#pragma once

#include "pager/flights.hpp"
#include "pager/work.hpp"

namespace spillway {

inline constexpr const char* kLeadsToPointers = "pointers in memory";

struct Reach {
  Use use;
  const char* opaque = nullptr;    // see Work
  std::vector<Region*> unscanned;  // behind its pointers, and never scanned for this kernel
};

// Also lists the reached pages in `flight`, and has it refer to every region involved.
Reach find_reach(const PageTable& table, const Work& work, Flight& flight);

}  // namespace spillway
