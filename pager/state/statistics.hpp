// The counters behind the log's summary.
#pragma once

#include <cstdint>

namespace spillway {

#define SPILLWAY_COUNTERS(X) \
  X(allocations)             \
  X(peak_allocated_bytes)    \
  X(peak_device_bytes)       \
  X(peak_host_bytes)         \
  X(peak_unpaged_bytes)      \
  X(launches)                \
  X(opaque_launches)         \
  X(scans)                   \
  X(evictions)               \
  X(evicted_bytes)           \
  X(written_back_bytes)      \
  X(dropped_bytes)           \
  X(fetches)                 \
  X(fetched_bytes)           \
  X(prefetches)              \
  X(prefetched_bytes)        \
  X(unused_prefetched_bytes) \
  X(copied_in_bytes)         \
  X(compressed_bytes)        \
  X(compressed_to_bytes)     \
  X(disk_written_bytes)      \
  X(disk_read_bytes)         \
  X(peak_disk_bytes)         \
  X(unparked_bytes)          \
  X(narrowed_launches)       \
  X(failed_moves)            \
  X(timeouts)

struct Statistics {
#define SPILLWAY_DECLARE(name) std::uint64_t name = 0;
  SPILLWAY_COUNTERS(SPILLWAY_DECLARE)
#undef SPILLWAY_DECLARE
  double stall_seconds = 0;
  double idle_seconds = 0;  // of those, with no work in flight
  double lost_seconds = 0;  // to paging, by any cause

  Statistics& operator+=(const Statistics& other) {
#define SPILLWAY_ADD(name) name += other.name;
    SPILLWAY_COUNTERS(SPILLWAY_ADD)
#undef SPILLWAY_ADD
    stall_seconds += other.stall_seconds;
    idle_seconds += other.idle_seconds;
    lost_seconds += other.lost_seconds;
    return *this;
  }
};

}  // namespace spillway
