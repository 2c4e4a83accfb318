// Works out from a piece of work's addresses which pages it can reach and which it will use.
#pragma once

#include "pager/work/in_flight.hpp"
#include "pager/work/page_range.hpp"

namespace spillway {

struct Reach {
  Use use;
  UnknownReach unknown_reach = UnknownReach::no;
  // Its reach is known only if a sample, taken just before it runs, shows no stored address.
  bool needs_check = false;
  std::vector<Region*> unscanned;  // behind its pointers, and due for a scan

  std::vector<DeviceAddress> hints;  // the work's, and what addresses in memory lead to

  // Only find_reach() uses these. They are here to keep their memory from launch to launch.
  std::vector<DeviceAddress> pointers;
  PageRangeFinder page_ranges;
};

// Also lists the reached pages in `submitted`, and has it refer to every region involved.
void find_reach(PageTable& table, const Work& work, Overlap overlap, InFlightWork& submitted,
                Reach& reach);

// For work that has been submitted: notes where it may have stored the addresses that it was given.
void note_possible_stores(const Work& work, const InFlightWork& submitted, PageTable& table);

}  // namespace spillway
