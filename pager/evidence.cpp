#include "pager/evidence.hpp"

#include <cmath>

namespace spillway {

void note_stall(DeviceState& state, const Work& work, double seconds) {
  const double to_microseconds = std::round(seconds * 1e6) / 1e6;
  state.statistics.stall_seconds += to_microseconds;
  state.services.log.record("stall", {{"kernel", work.kernel}, {"seconds", to_microseconds}});
}

Nvtx::Range range_of(DeviceState& state, const Move& move) {
  const char* inbound = move.reason == Reason::demand ? "fetch" : "prefetch";
  return {state.services.nvtx, move.to == Tier::host ? "evict" : inbound,
          state.table[move.page].bytes};
}

void note_move(DeviceState& state, const Move& move, const PageState& before, Bytes copied) {
  Page& page = state.table[move.page];
  if (move.to == Tier::device) {
    state.statistics.copied_in_bytes += copied;
    page.prefetched = move.reason != Reason::demand;
  } else if (std::exchange(page.prefetched, false) && before.leaves_unused) {
    state.statistics.unused_prefetched_bytes += page.bytes;
    state.services.log.record("unused_prefetch",
                              {{"address", Hex{page.address()}}, {"bytes", page.bytes}});
  }
}

void note_pages_on_host(DeviceState& state, DeviceAddress address, std::span<const PageId> pages) {
  for (const PageId id : pages) {
    const PageState& page = state.residency.pages[id];
    if (page.tier == Tier::host) {
      state.services.log.record("on_host", {{"address", Hex{address}}, {"bytes", page.bytes}});
    }
    address += page.bytes;
  }
}

}  // namespace spillway
