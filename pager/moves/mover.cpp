#include "pager/moves/mover.hpp"

#include <algorithm>
#include <thread>

#include "pager/state/telemetry.hpp"
#include "pager/tiers/page_store.hpp"

namespace spillway {
namespace {

using kernels::CopySpan;
using kernels::Fingerprint;
using kernels::kChunkBytes;

constexpr auto kShortestPoll = std::chrono::microseconds(30);
constexpr auto kLongestPoll = std::chrono::milliseconds(2);
constexpr auto kShortestAbandonment = std::chrono::milliseconds(250);

// Offsets and lengths of the runs of chunks that differ.
std::vector<Span> changed_runs(std::span<const Fingerprint> before,
                               std::span<const Fingerprint> after) {
  std::vector<Span> runs;
  for (std::size_t chunk = 0; chunk < after.size(); ++chunk) {
    if (before[chunk] == after[chunk]) continue;
    if (runs.empty() || runs.back().end() != chunk * kChunkBytes) {
      runs.push_back({chunk * kChunkBytes, 0});
    }
    runs.back().bytes += kChunkBytes;
  }
  return runs;
}

Bytes total_of(std::span<const Span> runs) {
  Bytes bytes = 0;
  for (const Span& run : runs) bytes += run.bytes;
  return bytes;
}

}  // namespace

// One move. It is made and concluded under the lock, and does its work without it.
class Mover::Run {
 public:
  Run(Mover& mover, const Move& move, int mover_index)
      : mover_(mover),
        state_(mover.state_),
        move_(move),
        tools_(state_.tools),
        buffers_(tools_->mover_buffers[mover_index]),
        page_(state_.table[move.page]),
        before_(state_.residency.pages[move.page]),
        wish_(state_.lower_tier->wish_for(move.page)),
        copies_early_(move.to == Tier::device && page_.mapped && !is_empty() &&
                      state_.residency.in_flight == 0 && state_.windows.needs_gaps()) {
    if (copies_early_) state_.mapper.begin_early_copy();
  }

  CUresult work() {
    CUresult result = CUDA_SUCCESS;
    try {
      result = is_write_ahead() ? write_ahead() : move_.to == Tier::device ? fetch() : evict();
    } catch (const std::bad_alloc&) {
      result = CUDA_ERROR_OUT_OF_MEMORY;
    }
    end_early_copy();
    if (result != CUDA_SUCCESS) {
      // Its frames must not be reused under a copy that was queued before the failure.
      for (CUstream stream : {tools_->inbound, tools_->outbound, tools_->checking}) {
        if (queued_) state_.driver.stream_synchronize(stream);
      }
      if (move_.to == Tier::device) state_.frames.keep_spare(page_.device);
      if (move_.to == Tier::host) state_.frames.keep_spare(page_.host);
      page_.fingerprints.clear();
    } else if (is_write_ahead()) {
      page_.written_ahead = true;
    } else if (move_.to == Tier::host) {
      state_.frames.keep_spare(page_.device);
      // Another process may be waiting for the memory.
      if (move_.reason == Reason::budget) state_.frames.trim(Tier::device, budget_);
    } else if (is_empty() || page_.rewrites >= kRewritesToBeUsual) {
      // A copy would save nothing, and another page can use the frame.
      state_.frames.keep_spare(page_.host);
      page_.stored_page.reset();
    }
    return result;
  }

  void conclude(CUresult result) {
    const bool arrived = result == CUDA_SUCCESS;
    if (is_write_ahead()) return conclude_write_ahead(arrived);
    state_.residency.end_move(move_.page, {.arrived = arrived,
                                           .was_dead = before_.dead,
                                           .is_mapped = page_.mapped,
                                           .has_host_frame = static_cast<bool>(page_.host),
                                           .was_dropped = drops(),
                                           .changed = page_.rewrites != 0});
    page_.unmapped_since = Clock::now();
    state_.table.set_usable(move_.page, page_.mapped);

    state_.lower_tier->settle(move_.page, transfer_.result);
    if (abandoned_) --mover_.abandoned_;
    if (arrived) {
      report();
      note_move(state_, move_, before_, copied_);
    } else {
      ++state_.statistics.failed_moves;
      state_.services.log.record(
          "move_failed", {{"address", Hex{page_.address()}},
                          {"bytes", page_.bytes},
                          {"reason", abandoned_ ? "abandoned" : state_.driver.error_name(result)}});
    }
  }

 private:
  [[nodiscard]] bool is_empty() const { return before_.blank || before_.dead; }

  [[nodiscard]] bool drops() const { return move_.to == Tier::host && before_.can_drop(); }
  [[nodiscard]] bool is_write_ahead() const { return move_.reason == Reason::write_ahead; }

  void end_early_copy() {
    if (!std::exchange(copies_early_, false)) return;
    const std::lock_guard lock(state_.mutex);
    state_.mapper.end_early_copy();
  }

  // The eviction that follows writes only the chunks that have changed since.
  CUresult write_ahead() {
    if (!page_.host) return CUDA_ERROR_OUT_OF_MEMORY;
    SPILLWAY_TRY(state_.frames.ensure_alias(page_.host));
    SPILLWAY_TRY(state_.frames.ensure_alias(page_.device));
    queued_ = true;
    SPILLWAY_TRY(tools_->copy_and_fingerprint(buffers_, {page_.device.alias, page_.bytes},
                                              page_.host.alias));
    std::vector<Fingerprint> fingerprints;
    SPILLWAY_TRY(await_fingerprints(fingerprints));
    if (!page_.fingerprints.empty()) count_rewrite(changed_runs(page_.fingerprints, fingerprints));
    page_.fingerprints = std::move(fingerprints);
    return CUDA_SUCCESS;
  }

  void count_rewrite(std::span<const Span> changed) {
    page_.rewrites = 2 * total_of(changed) > page_.bytes ? page_.rewrites + 1 : 0;
  }

  void conclude_write_ahead(bool has_copy) {
    state_.residency.end_write_ahead(move_.page, has_copy);
    if (abandoned_) --mover_.abandoned_;
    if (!has_copy) return;
    state_.statistics.written_back_bytes += page_.bytes;
    state_.services.log.record("write_ahead", {{"address", Hex{page_.address()}},
                                               {"bytes", page_.bytes},
                                               {"copied_bytes", page_.bytes},
                                               {"seconds", seconds_of(Clock::now() - started_)}});
  }

  CUresult drop_contents() {
    page_.fingerprints.clear();
    return page_.unmap(state_.space);
  }

  CUresult fetch() {
    page_.written_ahead = false;
    SPILLWAY_TRY(state_.frames.take(Tier::device, page_.bytes, page_.device));
    if (is_empty()) {
      SPILLWAY_TRY(drop_contents());
      SPILLWAY_TRY(state_.mapper.poison(*tools_, page_.device));
    } else if (before_.is_stored()) {
      SPILLWAY_TRY(unpack());
    } else {
      // Nothing needed it on the host this time, so it might as well have been stored.
      if (!page_.mapped && page_.restores > 0) --page_.restores;
      if (page_.fingerprints.empty()) page_.incompressible = false;
      SPILLWAY_TRY(state_.frames.ensure_alias(page_.device));
      SPILLWAY_TRY(state_.frames.ensure_alias(page_.host));
      if (!copies_early_) SPILLWAY_TRY(page_.unmap(state_.space));
      SPILLWAY_TRY(copy({{0, page_.bytes}}, page_.device, page_.host));
      // A page that stayed unmapped on the host still has those taken when it left.
      if (page_.fingerprints.empty()) SPILLWAY_TRY(take_fingerprints(page_.fingerprints));
    }
    return page_.map(state_.space, page_.device);
  }

  CUresult unpack() {
    if (!page_.stored_page) return CUDA_SUCCESS;
    SPILLWAY_TRY(state_.frames.ensure_alias(page_.device));
    SPILLWAY_TRY(state_.lower_tier->load(page_, page_.device.alias, transfer_));
    copied_ = transfer_.result.copied;
    page_.fingerprints = page_.stored_page->fingerprints;
    return CUDA_SUCCESS;
  }

  // Leaves the page with a host frame, or stored.
  CUresult find_home(const std::vector<Fingerprint>& fingerprints) {
    SPILLWAY_TRY(state_.lower_tier->store(page_, fingerprints, wish_, transfer_));
    copied_ = transfer_.result.copied;
    return page_.host ? state_.frames.ensure_alias(page_.host) : CUDA_SUCCESS;
  }

  CUresult evict() {
    if (drops()) {
      state_.frames.keep_spare(page_.host);
    } else if (!page_.host && !state_.lower_tier->is_on()) {
      SPILLWAY_TRY(state_.host_copies.obtain_frame(page_.bytes, page_.host));
    }
    if (is_empty()) {
      page_.stored_page.reset();
      return drop_contents();
    }
    if (page_.host) SPILLWAY_TRY(state_.frames.ensure_alias(page_.host));
    SPILLWAY_TRY(state_.frames.ensure_alias(page_.device));
    SPILLWAY_TRY(page_.unmap(state_.space));
    std::vector<Fingerprint> fingerprints;
    SPILLWAY_TRY(take_fingerprints(fingerprints));
    std::vector<Span> runs{{0, page_.bytes}};
    if (!page_.fingerprints.empty()) {
      std::vector<Span> changed = changed_runs(page_.fingerprints, fingerprints);
      if (!page_.written_ahead) count_rewrite(changed);
      if (before_.has_host_copy) runs = std::move(changed);
    }
    SPILLWAY_TRY(find_home(fingerprints));
    if (page_.fingerprints.empty()) runs = {{0, page_.bytes}};
    if (page_.host && !runs.empty()) SPILLWAY_TRY(copy(runs, page_.host, page_.device));
    page_.fingerprints = std::move(fingerprints);
    return CUDA_SUCCESS;
  }

  CUresult take_fingerprints(std::vector<Fingerprint>& fingerprints) {
    queued_ = true;
    SPILLWAY_TRY(tools_->fingerprint(buffers_, {page_.device.alias, page_.bytes}));
    return await_fingerprints(fingerprints);
  }

  CUresult await_fingerprints(std::vector<Fingerprint>& fingerprints) {
    SPILLWAY_TRY(wait_for(buffers_.fingerprints_done));
    fingerprints.assign(buffers_.fingerprints, buffers_.fingerprints + page_.bytes / kChunkBytes);
    return CUDA_SUCCESS;
  }

  CUresult copy(const std::vector<Span>& runs, const Frame& to, const Frame& from) {
    std::vector<CopySpan> spans;
    spans.reserve(runs.size());
    for (const Span& run : runs) {
      spans.push_back({to.alias + run.address, from.alias + run.address, run.bytes});
    }
    copied_ = total_of(runs);
    queued_ = true;
    return mover_.link_.copy(*tools_, buffers_, spans, to.tier, [this](CUevent done) {
      // Unmapping a host frame takes a third as long as the copy.
      if (copies_early_) SPILLWAY_TRY(page_.unmap(state_.space));
      end_early_copy();
      return wait_for(done);
    });
  }

  // Our kernels can be stuck behind one of the program's that waits for the launch we hold.
  CUresult wait_for(CUevent event) {
    const Clock::time_point start = Clock::now();
    CUresult status = CUDA_SUCCESS;
    while ((status = state_.driver.event_query(event)) == CUDA_ERROR_NOT_READY) {
      const Clock::duration waited = Clock::now() - start;
      if (!abandoned_ && waited > kShortestAbandonment) abandon_if_awaited(waited);
      std::this_thread::sleep_for(
          std::clamp<Clock::duration>(waited / 64, kShortestPoll, kLongestPoll));
    }
    queued_ = false;
    return abandoned_ ? CUDA_ERROR_TIMEOUT : status;
  }

  // The source is intact, so it can serve again while the destination waits for the copy to end.
  void abandon_if_awaited(Clock::duration waited) {
    Lock lock(state_.mutex);
    bool is_stuck = waited >= state_.stall_timeout.current();
    state_.in_flight.for_each_oldest([&](const InFlightWork& oldest, bool /*holds_all*/) {
      is_stuck = is_stuck || state_.stall_timeout.is_blocked(oldest, Clock::now());
    });
    if (state_.mode.held_calls() == 0 || !is_stuck) return;
    lock.unlock();
    const Frame& source = move_.to == Tier::device ? page_.host : page_.device;
    if (!source || page_.map(state_.space, source) != CUDA_SUCCESS) return;
    abandoned_ = true;
    lock.lock();
    ++mover_.abandoned_;
    state_.table.set_usable(move_.page, true);
    state_.changed.notify_all();
  }

  void report() {
    Statistics& totals = state_.statistics;
    const Bytes bytes = page_.bytes;
    const char* event = "fetch";
    if (move_.to == Tier::host) {
      event = "evict";
      ++totals.evictions;
      totals.evicted_bytes += bytes;
      totals.written_back_bytes += copied_;
      if (drops()) totals.dropped_bytes += bytes;
    } else if (move_.reason == Reason::demand) {
      ++totals.fetches;
      totals.fetched_bytes += bytes;
    } else {
      event = "prefetch";
      ++totals.prefetches;
      totals.prefetched_bytes += bytes;
    }
    const std::chrono::duration<double> took = Clock::now() - started_;
    state_.services.log.record(
        event, {{"address", Hex{page_.address()}},
                {"bytes", bytes},
                {"reason", name_of(move_.reason)},
                {"copied_bytes", copied_},
                {"seconds", took.count()},
                stored_field(move_.to == Tier::host ? state_.residency.pages[move_.page].stored
                                                    : before_.stored),
                disk_field(transfer_.result)});
  }

  Mover& mover_;
  DeviceState& state_;
  const Move move_;
  const std::shared_ptr<const GpuTools> tools_;
  const GpuTools::MoverBuffers& buffers_;
  Page& page_;
  const PageState before_;
  const Bytes budget_ = state_.residency.budget;

  const StorageWish wish_;
  bool copies_early_;
  Transfer transfer_{*tools_, [this](CUevent done) { return wait_for(done); }};
  const Clock::time_point started_ = Clock::now();
  Bytes copied_ = 0;
  bool queued_ = false;  // GPU work of this move may be unfinished
  bool abandoned_ = false;
};

bool Mover::run(Lock& lock, const Move& move, int mover_index) {
  const Nvtx::Range range = range_of(state_, move);
  Run run(*this, move, mover_index);
  CUresult result = CUDA_SUCCESS;
  {
    const Unlocked unlocked(lock);
    result = run.work();
  }
  run.conclude(result);
  return result == CUDA_SUCCESS;
}

}  // namespace spillway
