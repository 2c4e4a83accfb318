#include "pager/state/telemetry.hpp"

#include <fmt/format.h>

#include "support/base/message.hpp"

namespace spillway {

void note_stall(DeviceState& state, const Work& work, Clock::time_point from,
                Clock::time_point to) {
  const auto [held, idle, for_frames] = state.time.stalled(from, to);
  state.statistics.stall_seconds += held;
  state.statistics.idle_seconds += idle;
  state.services.log.record("stall",
                            {{"kernel", work.kernel},
                             {"seconds", held},
                             {"idle_seconds", idle},
                             for_frames > 0 ? Field("frame_seconds", for_frames) : Field()});
}

Nvtx::Range range_of(DeviceState& state, const Move& move) {
  const char* inbound = move.reason == Reason::demand ? "fetch" : "prefetch";
  const char* outbound = move.reason == Reason::write_ahead ? "write ahead" : "evict";
  return {state.services.nvtx, move.to == Tier::host ? outbound : inbound,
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

void tell_of_spill(DeviceState& state, bool is_shared) {
  if (state.services.settings.quiet || state.services.told_of_spill.exchange(true)) return;
  print_line(fmt::format("GPU {} is {}; spilling to host RAM", state.card.device,
                         is_shared ? "shared with other programs"
                                   : fmt::format("past its {} of device memory",
                                                 format_bytes(state.residency.budget))));
}

}  // namespace spillway
