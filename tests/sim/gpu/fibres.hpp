// Runs a kernel's blocks one after another, with a fibre for each thread. A fibre runs from one
// barrier to the next, and their order keeps changing, so that a missing barrier gives wrong data.
#pragma once

#include <functional>

namespace sim::fibres {

struct Index {
  unsigned x;
};
extern Index thread_index;
extern Index block_index;
extern Index grid_size;

// One grid runs at a time, so static variables can stand for shared memory.
void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& kernel);

// Whether `vote` was true in every thread. Aborts if some thread has ended instead.
bool barrier(bool vote);

}  // namespace sim::fibres
