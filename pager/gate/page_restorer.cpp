#include "pager/gate/page_restorer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <tuple>

#include "support/base/message.hpp"

namespace spillway {

// A wait for room, which ends when nothing more can come of it.
class PageRestorer::RoomWait {
 public:
  RoomWait(PageRestorer& restorer, bool may_wait)
      : state_(restorer.state_), scheduler_(restorer.scheduler_), may_wait_(may_wait) {}
  RoomWait(const RoomWait&) = delete;
  RoomWait& operator=(const RoomWait&) = delete;
  ~RoomWait() {
    reserve(0);
    if (queued_) scheduler_.remove(demand_);
  }

  [[nodiscard]] Bytes reserved() const { return reserved_; }
  // Counts the bytes as resident, so that pages are evicted for them.
  void reserve(Bytes bytes) {
    state_.residency.refund(Tier::device, reserved_);
    state_.residency.charge(Tier::device, bytes);
    reserved_ = bytes;
  }

  bool wait(Lock& lock) {
    using namespace std::chrono_literals;
    constexpr std::uint64_t kMostFailedMoves = 4 * kMovers;
    if (state_.mode.is_stopped() ||
        state_.statistics.failed_moves > failed_moves_ + kMostFailedMoves) {
      return false;
    }
    scheduler_.note_launch(true);
    scheduler_.advance();
    if (!scheduler_.is_moving()) {
      if (!may_wait_) return false;
      if (!queued_) start_ = Clock::now();
      // The work in flight may be waiting for this very call. One launch is the caller's own.
      const bool others_work = state_.in_flight.any_tracked() || state_.residency.in_flight > 1 ||
                               state_.mode.held_calls() > 1;
      const Clock::duration stuck = Clock::now() - std::max(start_, scheduler_.last_progress());
      if (stuck > (others_work ? 60s : 1s)) return false;
      if (!std::exchange(queued_, true)) scheduler_.add(demand_);  // new work queues behind it
    }
    state_.changed.wait_for(lock, 1ms);
    return true;
  }

 private:
  DeviceState& state_;
  Scheduler& scheduler_;
  const bool may_wait_;
  Clock::time_point start_;
  const std::uint64_t failed_moves_ = state_.statistics.failed_moves;
  const Demand demand_;
  bool queued_ = false;
  Bytes reserved_ = 0;
};

Lock PageRestorer::join_queue(Lock& lock) {
  const Unlocked unlocked(lock);
  return Lock(queue_);
}

bool PageRestorer::can_work() const { return state_.tools && !scheduler_.is_paused(); }

Bytes PageRestorer::most_mapped() {
  if (const auto now = Clock::now(); now - ram_measured_ > std::chrono::milliseconds(50)) {
    ram_ = store_.ram_limit();
    ram_measured_ = now;
  }
  return std::max(state_.residency.budget, state_.frames.held(Tier::device)) + ram_;
}

CUresult PageRestorer::bring(Lock& lock, PageId id, bool may_wait) {
  const Residency& residency = state_.residency;
  RoomWait room_wait(*this, may_wait);
  Tried tried;
  bool card_has_room = true;
  while (state_.table.unusable().contains(id)) {
    const PageState page = residency.pages[id];
    if (page.moving || scheduler_.is_paused()) {
      state_.changed.wait_for(lock, std::chrono::milliseconds(1));
      continue;
    }
    if (page.is_dropped() && state_.mapper.map_to_scratch(lock, id)) continue;
    if (!page.is_stored()) {
      room_wait.reserve(0);
      return state_.mapper.map_in_place(lock, id);
    }
    if (!state_.tools) return CUDA_ERROR_INVALID_CONTEXT;

    const bool fits_budget =
        residency.device_bytes - room_wait.reserved() + page.bytes <= residency.budget;
    const Tier to = fits_budget && card_has_room ? Tier::device : Tier::host;
    if (to == Tier::device) room_wait.reserve(0);
    if (to == Tier::device || may_take_ram(id)) {
      const CUresult result = restore_page(lock, id, to);
      if (result == CUDA_SUCCESS) continue;
      if (result != CUDA_ERROR_OUT_OF_MEMORY) return result;
      if (to == Tier::device) {
        card_has_room = false;
        continue;
      }
    }
    if (free_some_ram(lock, tried)) continue;
    room_wait.reserve(page.bytes);
    if (!room_wait.wait(lock)) return may_wait ? refuse(0, nullptr) : kNoRoomForReach;
    card_has_room = true;
  }
  return CUDA_SUCCESS;
}

// With RAM full of plain pages and no disk, not even one of those could be compressed any more.
bool PageRestorer::may_take_ram(PageId id) const {
  const Residency& residency = state_.residency;
  const Bytes limit = store_.ram_limit();
  if (store_.disk().is_open() || residency.host_bytes <= limit) return true;
  const StoredTotals totals = store_.recount();
  const PageState& page = residency.pages[id];
  const Bytes after =
      residency.host_bytes - totals.stored + totals.packed + page.bytes - page.packed_bytes;
  return after + state_.card.spare_host / 2 <= limit;
}

CUresult PageRestorer::restore_page(Lock& lock, PageId id, Tier to) {
  Residency& residency = state_.residency;
  Page& page = state_.table[id];
  const PageState before = residency.pages[id];
  const std::shared_ptr<const GpuTools> tools = state_.tools;
  const Clock::time_point start = Clock::now();
  const bool resident = to == Tier::device;
  TransferResult transferred;
  Frame frame;
  if (resident) residency.charge(Tier::device, page.bytes);
  const CUresult result = state_.mapper.with_pages(lock, {&id, 1}, [&] {
    const DriverScope scope(state_.driver, tools->context);
    SPILLWAY_TRY(resident ? state_.frames.take(to, page.bytes, frame)
                          : state_.host_copies.obtain_frame(page.bytes, frame));
    if (before.blank) page.stored_page.reset();
    if (!page.stored_page) return state_.mapper.poison(*tools, frame);
    SPILLWAY_TRY(state_.frames.ensure_alias(frame));
    TierTransfer transfer(*tools, store_.disk(), transferred);
    SPILLWAY_TRY(transfer.restore(*page.stored_page, {frame.alias, page.bytes}));
    page.fingerprints = page.stored_page->fingerprints;
    if (!resident) state_.frames.keep_spare(page.stored_page->frame);
    return CUDA_SUCCESS;
  });
  if (result != CUDA_SUCCESS) {
    if (resident) residency.refund(Tier::device, page.bytes);
    state_.frames.keep_spare(frame);
    store_.settle(id, transferred);
    return result;
  }

  (resident ? page.device : page.host) = frame;
  page.unmapped_since = Clock::now();
  residency.pages[id].tier = to;
  if (page.holds == 0) residency.pages[id].fixed = false;  // an earlier read may have failed
  store_.settle(id, transferred);
  Statistics& totals = state_.statistics;
  if (resident) {
    residency.refund(Tier::host, page.bytes);
    ++totals.fetches;
    totals.fetched_bytes += page.bytes;
    totals.copied_in_bytes += transferred.copied;
  } else {
    page.restores += before.blank ? 0 : 1;
    totals.unparked_bytes += page.bytes;
  }
  const std::chrono::duration<double> took = Clock::now() - start;
  state_.services.log.record(resident ? "fetch" : "unpark", {{"address", Hex{page.address()}},
                                                             {"bytes", page.bytes},
                                                             {"reason", name_of(Reason::demand)},
                                                             {"copied_bytes", transferred.copied},
                                                             {"seconds", took.count()},
                                                             stored_field(before.stored),
                                                             disk_field(transferred)});
  return CUDA_SUCCESS;
}

bool PageRestorer::free_some_ram(Lock& lock, Tried& tried, bool only_new) {
  if (!can_work() || !state_.mode.is_observing() || state_.mode.is_stopped()) return false;
  const Residency& residency = state_.residency;
  const bool has_disk = store_.disk().capacity() != 0;
  if (!has_disk && !state_.services.settings.compress) return false;
  std::optional<std::tuple<bool, Clock::time_point, PageId>> oldest;
  residency.pages.for_each([&](PageId id, const PageState& state) {
    if (state.tier != Tier::host || state.moving || tried.contains(id)) return;
    const Page& page = state_.table[id];
    if (only_new && (state.is_stored() || page.incompressible)) return;
    // One that has been mapped since it was measured may have changed.
    const bool may_shrink = !page.incompressible || page.mapped;
    if (state.is_stored() ? !has_disk || state.packed_bytes == 0
                          : !residency.can_move(state) || !(has_disk || may_shrink)) {
      return;
    }
    const std::tuple candidate{state.pins != 0 || state.demanded, page.unmapped_since, id};
    if (!oldest || candidate < *oldest) oldest = candidate;
  });
  if (!oldest) return false;
  const PageId id = std::get<PageId>(*oldest);
  const bool was_stored = residency.pages[id].is_stored();
  shrink(lock, id);
  // One that has only now been compressed may yet go on to the disk.
  if (was_stored || !residency.pages[id].is_stored()) tried.insert(id);
  return true;
}

// If this fails, the page is whole where it was.
void PageRestorer::shrink(Lock& lock, PageId id) {
  Page& page = state_.table[id];
  const PageState before = state_.residency.pages[id];
  const std::shared_ptr<const GpuTools> tools = state_.tools;
  TransferResult transferred;
  state_.table.set_usable(id, false);
  const CUresult result = state_.mapper.with_pages(lock, {&id, 1}, [&] {
    if (before.blank) {
      page.stored_page.reset();
      store_.give_up_host_frame(page);
      return CUDA_SUCCESS;
    }
    const DriverScope scope(state_.driver, tools->context);
    TierTransfer transfer(*tools, store_.disk(), transferred);
    if (before.is_stored()) return store_.move_to_disk(*page.stored_page, transfer);
    SPILLWAY_TRY(state_.frames.ensure_alias(page.host));
    SPILLWAY_TRY(page.unmap(state_.space));
    std::vector<kernels::Fingerprint> prints;
    SPILLWAY_TRY(transfer.fingerprint({page.host.alias, page.bytes}, prints));
    return store_.store(page, page.host.alias, prints, StorageWish::smaller, transfer);
  });
  if (result != CUDA_SUCCESS && !before.is_stored()) page.incompressible = true;
  page.unmapped_since = Clock::now();
  state_.table.set_usable(id, page.mapped);
  store_.settle(id, transferred);
  if (result != CUDA_SUCCESS) return;
  state_.services.log.record("park", {{"address", Hex{page.address()}},
                                      {"bytes", page.bytes},
                                      stored_field(state_.residency.pages[id].stored),
                                      disk_field(transferred)});
}

CUresult PageRestorer::refuse(Bytes reached, const char* cause) {
  const Bytes room = most_mapped();
  const Bytes more = share_.more_to_be_had();
  // Leaving the set asks for another attempt.
  if (more != 0 && reached <= room + more && hopeful_.erase(std::this_thread::get_id()) != 0) {
    return kNoRoomForReach;
  }
  const char* reason = cause != nullptr ? cause : "work in flight and shared pages hold the rest";
  state_.services.log.record(
      "no_room", {{"reached_bytes", reached}, {"room_bytes", room}, {"reason", reason}});
  if (std::exchange(told_of_refusal_, true)) return kNoRoomForReach;
  const std::string need =
      cause != nullptr
          ? fmt::format("it can reach {} ({}), and", format_bytes(reached), cause)
          : std::string("it can reach a parked page, and no other can make way for that;");
  print_line(fmt::format(
      "out of memory for a call on GPU {}: {} device and host memory hold {} together. No data is "
      "lost; raise SPILLWAY_VRAM or SPILLWAY_HOST",
      state_.card.device, need, format_bytes(room)));
  return kNoRoomForReach;
}

CUresult PageRestorer::with_larger_share(Lock& lock, const std::function<CUresult()>& attempt) {
  const Clock::time_point start = Clock::now();
  while (Clock::now() - std::max(start, state_.mode.last_admission()) < std::chrono::seconds(60)) {
    hopeful_.insert(std::this_thread::get_id());
    const CUresult result = attempt();
    if (hopeful_.erase(std::this_thread::get_id()) != 0 || result != kNoRoomForReach) return result;
    share_.await_turn(lock);
  }
  return attempt();
}

bool PageRestorer::promise(Lock& lock, Bytes bytes, Bytes refused) {
  const Residency& residency = state_.residency;
  const Bytes ram = store_.ram_limit();
  const auto beyond_ram = [&] {
    return std::max(refused,
                    minus_or_zero(residency.host_bytes + bytes + state_.card.spare_host, ram));
  };
  refusal_.clear();
  if (beyond_ram() == 0) return false;
  scheduler_.note_pressure();
  if (!state_.mode.is_observing() || state_.mode.is_stopped()) return false;
  if (store_.disk().is_open()) return reserve_disk(lock, beyond_ram() + state_.card.spare_disk());

  // Not even pages that came to nothing would make the room.
  if (bytes + state_.card.spare_host > ram) return false;
  const auto is_held_back = [&] {
    bool any = false;
    residency.pages.for_each([&](PageId /*id*/, const PageState& page) {
      any = any || (page.tier == Tier::host && !page.fixed && !residency.can_move(page) &&
                    (page.moving || !page.is_stored()));
    });
    return any;
  };
  RoomWait room_wait(*this, true);
  for (Tried tried; beyond_ram() > store_.promisable();) {
    if (!free_some_ram(lock, tried) && !(is_held_back() && room_wait.wait(lock))) return false;
  }
  return true;
}

bool PageRestorer::reserve_disk(Lock& lock, Bytes bytes) {
  DiskStore& disk = store_.disk();
  int error = 0;
  {
    const Unlocked unlocked(lock);
    error = disk.reserve(bytes);
  }
  store_.recount();
  if (error == 0) return true;
  const std::string& folder = state_.services.settings.disk;
  refusal_ = "device and host memory are full, and " +
             (bytes > disk.limit()
                  ? fmt::format("so are the {} that pages may take in {}; raise SPILLWAY_DISK_SIZE",
                                format_bytes(disk.limit()), folder)
                  : fmt::format("there is no more room in {}: {}", folder, error_text(error)));
  return false;
}

void PageRestorer::make_way_for_evictions(Lock& lock) {
  const Residency& residency = state_.residency;
  const Clock::time_point deadline = Clock::now() + std::chrono::milliseconds(40);
  const auto is_needed = [&] {
    return state_.services.settings.compress && residency.in_flight == 0 &&
           residency.is_over_budget() &&
           residency.host_bytes + state_.card.page_bytes >
               residency.host_limit + residency.lower_tier_room;
  };
  Tried tried;
  while (is_needed() && Clock::now() < deadline && free_some_ram(lock, tried, true)) {
  }
}

}  // namespace spillway
