#include "pager/flights.hpp"

#include "pager/scopes.hpp"

namespace spillway {
namespace {

constexpr double kShortestTiming = 1e-6;

}  // namespace

void Flights::pin(Flight& flight) {
  flight.pinned = true;
  ++table_.residency.flights;
  for (const PageId id : flight.pages) ++table_.residency.pages[id].pins;
}

void Flights::pin_everything(Flight& flight) {
  if (!flight.pinned) pin(flight);
  if (!flight.opaque) ++table_.residency.opaque_flights;
  flight.opaque = true;
}

void Flights::release(Flight& flight, CUcontext context) {
  Residency& residency = table_.residency;
  if (flight.pinned) {
    --residency.flights;
    for (const PageId id : flight.pages) --residency.pages[id].pins;
  }
  if (flight.opaque) --residency.opaque_flights;
  residency.fetched_in_flight -= flight.fetched;
  residency.seconds_in_flight -= flight.expected_seconds;
  for (Region* region : flight.regions) --region->users;
  for (CUevent event : {flight.started, flight.done}) {
    if (event != nullptr) idle_events_[{context, flight.started != nullptr}].push_back(event);
  }
  flight = {};
}

CUresult Flights::take_event(CUcontext context, bool timed, CUevent& event) {
  std::vector<CUevent>& idle = idle_events_[{context, timed}];
  if (idle.empty()) {
    return driver_.event_create(&event, timed ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING);
  }
  event = idle.back();
  idle.pop_back();
  return CUDA_SUCCESS;
}

void Flights::track(const StreamKey& stream, Flight flight) {
  lanes_[stream].push_back(std::move(flight));
}

CUresult Flights::retire(const std::function<void(const Flight&)>& ended) {
  for (auto lane = lanes_.begin(); lane != lanes_.end();) {
    const DriverScope scope(driver_, lane->first.context);
    std::deque<Flight>& queue = lane->second;
    while (!queue.empty()) {
      Flight& flight = queue.front();
      const CUresult status = driver_.event_query(flight.done);
      if (status == CUDA_ERROR_NOT_READY) break;
      if (status != CUDA_SUCCESS) return status;
      float milliseconds = 0;
      if (flight.started != nullptr &&
          driver_.event_elapsed_time(&milliseconds, flight.started, flight.done) == CUDA_SUCCESS) {
        flight.timing.seconds =
            std::max(milliseconds / 1e3 - flight.launch_seconds, kShortestTiming);
      }
      ended(flight);
      release(flight, lane->first.context);
      queue.pop_front();
    }
    if (queue.empty()) last_end_ = Clock::now();
    lane = queue.empty() ? lanes_.erase(lane) : std::next(lane);
  }
  return CUDA_SUCCESS;
}

void Flights::mark_oldest_as_outlasting() {
  for (auto& lane : lanes_) lane.second.front().outlasted_a_wait = true;
}

bool Flights::is_reading_in_place() const {
  return std::ranges::any_of(lanes_,
                             [](const auto& lane) { return lane.second.front().reads_in_place; });
}

void Flights::forget(CUcontext ended) {
  for (auto& [stream, queue] : lanes_) {
    if (stream.context != ended) continue;
    for (Flight& flight : queue) release(flight, ended);
  }
  std::erase_if(lanes_, [&](const auto& lane) { return lane.first.context == ended; });
  std::erase_if(idle_events_, [&](const auto& pool) { return pool.first.first == ended; });
}

}  // namespace spillway
