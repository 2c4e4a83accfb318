// Where an evicted page's host frame comes from, and how much RAM is pinned for frames.
//
// Each page on the host needs a frame. Every other frame is a spare, or the copy of a resident
// page. A page that leaves without a frame takes a spare, else another page's copy, and else a new
// frame. Frames beyond that need are made on the side: a small stock as soon as pages overflow, and
// then one each time that lost copies have cost as much in write-backs as a frame takes to make.
//
// Where uses follow no pattern, any resident page may be the next to leave, and only a copy of each
// stops the write-backs. So all may keep one, once such pages have been written back unchanged to
// the size of the budget. A loop can lose nearly that much before its pattern is known.
#pragma once

#include <map>

#include "policy/paging/residency.hpp"

namespace spillway {

// Host frames to make on the side.
struct FrameOrder {
  Bytes bytes = 0;  // of each
  Bytes count = 0;
};

// For each size, the resident page whose copy is least likely to save a write-back.
std::map<Bytes, PageId> copies_to_give_up(const Residency& residency);

// The stock, or else one more for pages of the size that has just `run_out`, if that is not zero.
FrameOrder frames_to_make(const Residency& residency, Bytes run_out);

}  // namespace spillway
