// The work in flight, and the pins that it holds on pages.
//
// An event costs as much as a short launch, so short launches on one stream are gathered into a
// *batch*, and one event ends them all. A stream's last batch may be *open*, with no event yet. It
// is seen to have ended when the stream is idle.
#pragma once

#include <functional>
#include <list>
#include <map>
#include <vector>

#include "pager/driver/captures.hpp"
#include "pager/work/argument_probe.hpp"
#include "policy/paging/policy.hpp"

namespace spillway {

// A launch that somebody wants to hear of when it ends. It is the last of its batch.
struct WatchedLaunch {
  std::shared_ptr<Kernel> function;
  bool unknown_reach = false;
  CUevent started = nullptr;  // only if it is timed
  Timing timing;
  std::uint64_t key = 0;  // see TimeAccount::key_of
  Clock::time_point timed_from;
  double launch_seconds = 0;  // between its events, that the GPU spent waiting for the call
  std::optional<ArgumentProbe::Sample> sample;
  // Set if this is no launch but only the check before one. It learns whether that was clean.
  std::shared_ptr<std::optional<bool>> is_clean;
  std::uint64_t traced = 0;  // its number in the trace, from one

  [[nodiscard]] bool is_wanted() const { return started != nullptr || sample || traced != 0; }
};

// A launch that uses pages on the host.
struct InPlaceLaunch {
  std::uint64_t kernel = 0;
  std::uint64_t key = 0;  // see TimeAccount::key_of
  Bytes host_bytes = 0;
  double host_fraction = 0;
  double expected_seconds = 0;  // its part of InFlightWork::seconds
};

// One launch at the gate, or a batch of them in flight.
struct InFlightWork {
  Pins pins;
  std::vector<Region*> regions;  // counted in Region::users
  std::size_t arguments = 0;     // how many of those, from the first, its pointers lead to
  bool has_new_argument = false;
  bool leads_to_pointers = false;

  std::vector<std::uint64_t> kinds;  // of each launch; see StallTimeout
  double seconds = 0;                // expected, were its pages resident
  double in_place_seconds = 0;       // and for reading the rest once over the link
  InPlaceLaunch in_place;            // of a batch, the one with the most bytes there
  double ran_seconds = 0;            // by samples, if it has such a launch
  bool may_wait_for_host = false;
  bool is_urgent = false;             // its end may let a move start that should not wait
  std::uint64_t ends_generation = 0;  // of its one region, if it is a stream-ordered free
  WatchedLaunch watched;

  enum class Stage : std::uint8_t {
    open,
    sealed,    // nothing joins it, and its event is about to be recorded
    recorded,  // it ends with `done`
    ended,
  };
  Stage stage = Stage::open;
  std::uint64_t number = 0;  // batches count up from one as they begin
  CUevent done = nullptr;
  Clock::time_point oldest_since;  // in its stream
  Clock::duration outlasted{};     // how long it had run when a wait first gave up on it
  bool was_awaited = false;

  // Worth an event of its own.
  [[nodiscard]] bool is_long() const;
  // The vectors keep their memory.
  void clear();
};

// Needs the state's lock.
class InFlightTracker {
 public:
  InFlightTracker(const Driver& driver, PageTable& table) : driver_(driver), table_(table) {}

  // Undoes the pins and references of work that is not tracked, and clears it.
  void release(InFlightWork& work, CUcontext context);
  // The context must be current.
  CUresult take_event(CUcontext context, bool timed, CUevent& event);

  // Whether a launch that the driver has just taken should end its batch with an event.
  [[nodiscard]] bool ends_batch(const StreamKey& stream, const InFlightWork& launch);
  // Moves the work into its stream's open batch, where it stays pinned until that has ended. If
  // its event has been recorded since the lock was taken, that ends the batch.
  void track(const StreamKey& stream, InFlightWork& work);
  // Ends the stream's open batch with an event. The stream's context must be current. It lets go
  // of the lock, since the call waits while the stream's queue is full, and runs `first` then.
  void end_batch(Lock& lock, const StreamKey& stream,
                 const std::function<void(WatchedLaunch&)>& first = {});
  // Gives the open batches of a stream, or of all, their events. It comes before
  // the stream is destroyed or captured, since it cannot be asked then.
  void end_open_batches(Lock& lock, CUstream stream, bool of_all_streams);

  // Releases finished work, after showing each batch to `ended`. Returns an error that the GPU hit.
  CUresult retire(const std::function<void(const InFlightWork&)>& ended);
  void forget(CUcontext ended);

  [[nodiscard]] bool any_tracked() const { return !lanes_.empty(); }
  [[nodiscard]] bool any_urgent() const;
  [[nodiscard]] std::uint64_t latest_batch() const { return batches_; }
  // Every batch with a lower number has ended.
  [[nodiscard]] std::uint64_t oldest_batch() const;
  // Whether the oldest work of some stream uses pages on the host.
  [[nodiscard]] bool is_reading_in_place() const;
  // When a stream was last seen to have run out of work.
  [[nodiscard]] Clock::time_point last_end() const { return last_end_; }
  // When work was last submitted with none in flight.
  [[nodiscard]] Clock::time_point busy_since() const { return busy_since_; }
  // Nothing was tracked from this until busy_since().
  [[nodiscard]] Clock::time_point rested_since() const { return rested_since_; }
  // Shares the seconds among the streams whose oldest work reads in place.
  void note_running(double seconds);
  // How long the known work at the end of a stream is expected to go on.
  [[nodiscard]] double known_seconds_left(const StreamKey& stream, Clock::time_point now) const;

  // Calls visit(a stream's oldest batch, whether any of the stream's work has unknown reach).
  void for_each_oldest(const std::function<void(InFlightWork&, bool)>& visit);

 private:
  struct Lane {
    StreamKey stream;
    std::list<InFlightWork> batches;  // oldest first, and never empty
  };

  [[nodiscard]] InFlightWork* open_batch(const StreamKey& stream);
  // Without an event, the only safe course is to see the work end.
  InFlightWork::Stage record(CUevent done, CUstream stream) const;
  CUresult retire(Lane& lane, const std::function<void(const InFlightWork&)>& ended);
  void release_oldest(Lane& lane);

  const Driver& driver_;
  PageTable& table_;
  std::vector<Lane> lanes_;
  std::list<InFlightWork> spare_;
  std::map<std::pair<CUcontext, bool>, std::vector<CUevent>> idle_events_;
  Clock::time_point last_end_;
  Clock::time_point rested_since_;
  Clock::time_point busy_since_;
  std::uint64_t batches_ = 0;
};

}  // namespace spillway
