#include "pager/work/in_flight.hpp"

#include "pager/driver/scopes.hpp"

namespace spillway {
namespace {

using Stage = InFlightWork::Stage;

constexpr double kShortestTiming = 1e-6;
// The supervisor looks about this often, so a finer grain would free no page sooner.
constexpr double kBatchSeconds = 1e-4;
constexpr std::size_t kMostLaunchesInBatch = 64;

template <typename Item>
void append(std::vector<Item>& to, std::vector<Item>& from) {
  to.insert(to.end(), from.begin(), from.end());
  from.clear();
}

}  // namespace

bool InFlightWork::is_long() const {
  return seconds + in_place_seconds >= kBatchSeconds || may_wait_for_host;
}

void InFlightWork::clear() {
  pins.pages.clear();
  regions.clear();
  kinds.clear();
  *this = {.pins = {.pages = std::move(pins.pages)},
           .regions = std::move(regions),
           .kinds = std::move(kinds)};
}

void InFlightTracker::release(InFlightWork& work, CUcontext context) {
  table_.residency.unpin(work.pins);
  for (Region* region : work.regions) --region->users;
  const bool timed = work.watched.started != nullptr;
  for (CUevent event : {work.watched.started, work.done}) {
    if (event != nullptr) idle_events_[{context, timed}].push_back(event);
  }
  work.clear();
}

CUresult InFlightTracker::take_event(CUcontext context, bool timed, CUevent& event) {
  std::vector<CUevent>& idle = idle_events_[{context, timed}];
  if (idle.empty()) {
    return driver_.event_create(&event, timed ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING);
  }
  event = idle.back();
  idle.pop_back();
  return CUDA_SUCCESS;
}

InFlightWork* InFlightTracker::open_batch(const StreamKey& stream) {
  const auto lane = std::ranges::find(lanes_, stream, &Lane::stream);
  return lane != lanes_.end() && lane->batches.back().stage == Stage::open ? &lane->batches.back()
                                                                           : nullptr;
}

bool InFlightTracker::ends_batch(const StreamKey& stream, const InFlightWork& launch) {
  // Only its own thread can ask whether a per-thread stream is idle.
  if (launch.is_long() || launch.watched.is_wanted() || launch.pins.fetched != 0 ||
      stream.stream == CU_STREAM_PER_THREAD) {
    return true;
  }
  const InFlightWork* open = open_batch(stream);
  return open != nullptr && (open->seconds + launch.seconds >= kBatchSeconds ||
                             open->kinds.size() >= kMostLaunchesInBatch);
}

void InFlightTracker::track(const StreamKey& stream, InFlightWork& work) {
  auto lane = std::ranges::find(lanes_, stream, &Lane::stream);
  const bool joins = lane != lanes_.end() && lane->batches.back().stage == Stage::open;
  if (work.done != nullptr) work.stage = Stage::recorded;
  if (!joins) {
    work.number = ++batches_;
    if (spare_.empty()) spare_.emplace_back();
    if (lane == lanes_.end()) {
      lane = lanes_.insert(lane, {stream, {}});
      work.oldest_since = Clock::now();
      if (lanes_.size() == 1) {
        rested_since_ = last_end_;
        busy_since_ = work.oldest_since;
      }
    }
    lane->batches.splice(lane->batches.end(), spare_, spare_.begin());
    std::swap(lane->batches.back(), work);
    return;
  }
  InFlightWork& batch = lane->batches.back();
  table_.residency.merge(batch.pins, work.pins);
  // A stream-ordered free finds its region at the end.
  append(batch.regions, work.regions);
  append(batch.kinds, work.kinds);
  batch.seconds += work.seconds;
  batch.in_place_seconds += work.in_place_seconds;
  if (work.in_place.host_bytes > batch.in_place.host_bytes) batch.in_place = work.in_place;
  batch.may_wait_for_host = batch.may_wait_for_host || work.may_wait_for_host;
  batch.is_urgent = batch.is_urgent || work.is_urgent;
  batch.ends_generation = work.ends_generation;
  batch.watched = std::move(work.watched);
  batch.done = work.done;
  batch.stage = work.stage;
  work.clear();
}

Stage InFlightTracker::record(CUevent done, CUstream stream) const {
  if (done != nullptr && driver_.event_record(done, stream) == CUDA_SUCCESS) return Stage::recorded;
  driver_.finish_stream(stream);
  return Stage::ended;
}

void InFlightTracker::end_batch(Lock& lock, const StreamKey& stream,
                                const std::function<void(WatchedLaunch&)>& first) {
  InFlightWork* batch = open_batch(stream);
  if (batch == nullptr) return;
  take_event(stream.context, batch->watched.started != nullptr, batch->done);
  // Another thread's launch on this stream may come after the event.
  batch->stage = Stage::sealed;
  Stage stage = Stage::sealed;
  {
    const Unlocked unlocked(lock);
    if (first) first(batch->watched);
    stage = record(batch->done, stream.stream);
  }
  batch->stage = stage;
}

void InFlightTracker::end_open_batches(Lock& lock, CUstream stream, bool of_all_streams) {
  const auto is_unfinished = [](const InFlightWork& batch) {
    return batch.stage == Stage::open || batch.stage == Stage::sealed;
  };
  const auto needs_event = [&](const Lane& lane) {
    if (lane.stream.stream == stream) return std::ranges::any_of(lane.batches, is_unfinished);
    return of_all_streams && lane.batches.back().stage == Stage::open;
  };
  for (auto lane = lanes_.begin();
       (lane = std::ranges::find_if(lanes_, needs_event)) != lanes_.end();) {
    const StreamKey key = lane->stream;
    const DriverScope scope(driver_, key.context);
    if (lane->batches.back().stage != Stage::open) {
      const Unlocked unlocked(lock);  // another thread is recording its event
      std::this_thread::yield();
    } else if (driver_.stream_query(key.stream) == CUDA_SUCCESS) {
      // An event in the default stream would make the other streams wait for each other.
      lane->batches.back().stage = Stage::ended;
    } else {
      end_batch(lock, key);
    }
  }
}

CUresult InFlightTracker::retire(const std::function<void(const InFlightWork&)>& ended) {
  CUresult result = CUDA_SUCCESS;
  for (Lane& lane : lanes_) {
    if (result == CUDA_SUCCESS) result = retire(lane, ended);
  }
  if (std::erase_if(lanes_, [](const Lane& lane) { return lane.batches.empty(); }) != 0) {
    last_end_ = Clock::now();
  }
  return result;
}

CUresult InFlightTracker::retire(Lane& lane,
                                 const std::function<void(const InFlightWork&)>& ended) {
  const DriverScope scope(driver_, lane.stream.context);
  while (!lane.batches.empty()) {
    InFlightWork& batch = lane.batches.front();
    CUresult status = batch.stage == Stage::ended ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
    if (batch.stage == Stage::open) status = driver_.stream_query(lane.stream.stream);
    if (batch.stage == Stage::recorded) status = driver_.event_query(batch.done);
    if (status != CUDA_SUCCESS) return status == CUDA_ERROR_NOT_READY ? CUDA_SUCCESS : status;
    WatchedLaunch& watched = batch.watched;
    if (float milliseconds = 0;
        watched.started != nullptr && batch.stage == Stage::recorded &&
        driver_.event_elapsed_time(&milliseconds, watched.started, batch.done) == CUDA_SUCCESS) {
      watched.timing.seconds =
          std::max(milliseconds / 1e3 - watched.launch_seconds, kShortestTiming);
    }
    ended(batch);
    release_oldest(lane);
    if (!lane.batches.empty()) lane.batches.front().oldest_since = Clock::now();
  }
  return CUDA_SUCCESS;
}

void InFlightTracker::release_oldest(Lane& lane) {
  release(lane.batches.front(), lane.stream.context);
  spare_.splice(spare_.begin(), lane.batches, lane.batches.begin());
}

bool InFlightTracker::any_urgent() const {
  return std::ranges::any_of(lanes_, [](const Lane& lane) {
    return std::ranges::any_of(lane.batches, &InFlightWork::is_urgent);
  });
}

std::uint64_t InFlightTracker::oldest_batch() const {
  std::uint64_t oldest = batches_ + 1;
  for (const Lane& lane : lanes_) oldest = std::min(oldest, lane.batches.front().number);
  return oldest;
}

bool InFlightTracker::is_reading_in_place() const {
  return std::ranges::any_of(
      lanes_, [](const Lane& lane) { return lane.batches.front().in_place_seconds > 0; });
}

void InFlightTracker::note_running(double seconds) {
  const auto reads = [](const Lane& lane) { return lane.batches.front().in_place.host_bytes != 0; };
  const auto readers = static_cast<double>(std::ranges::count_if(lanes_, reads));
  for (Lane& lane : lanes_) {
    if (reads(lane)) lane.batches.front().ran_seconds += seconds / readers;
  }
}

double InFlightTracker::known_seconds_left(const StreamKey& stream, Clock::time_point now) const {
  const auto lane = std::ranges::find(lanes_, stream, &Lane::stream);
  if (lane == lanes_.end()) return 0;
  double seconds = 0;
  bool all_known = true;
  for (const InFlightWork& batch : lane->batches) {
    seconds = batch.pins.unknown_reach ? 0 : seconds + batch.seconds;
    all_known = all_known && !batch.pins.unknown_reach;
  }
  if (!all_known) return seconds;
  const InFlightWork& running = lane->batches.front();
  return seconds - std::min(seconds_of(now - running.oldest_since), running.seconds);
}

void InFlightTracker::for_each_oldest(const std::function<void(InFlightWork&, bool)>& visit) {
  for (Lane& lane : lanes_) {
    visit(lane.batches.front(), std::ranges::any_of(lane.batches, [](const InFlightWork& it) {
            return it.pins.unknown_reach;
          }));
  }
}

void InFlightTracker::forget(CUcontext ended) {
  for (Lane& lane : lanes_) {
    while (lane.stream.context == ended && !lane.batches.empty()) release_oldest(lane);
  }
  std::erase_if(lanes_, [](const Lane& lane) { return lane.batches.empty(); });
  std::erase_if(idle_events_, [&](const auto& events) { return events.first.first == ended; });
}

}  // namespace spillway
