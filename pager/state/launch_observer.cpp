#include "pager/state/launch_observer.hpp"

#include "pager/state/device_state.hpp"

namespace spillway {
namespace {

// A timing or a sample costs about two launches. At this rate they add a few percent, however many
// kernels there are, and a new program's first kernels are all seen at once.
constexpr int kLaunchesPerObservation = 64;
constexpr int kMostDebt = 256 * kLaunchesPerObservation;
constexpr std::uint64_t kMostLaunchesBetweenTimings = 1024;
// The policy times launches at powers of two, and a sample would lengthen those.
constexpr std::uint64_t kGrowthBetweenSamples = 3;
// A call that takes longer may have waited for its kernel, as under CUDA_LAUNCH_BLOCKING.
constexpr auto kLongestLaunch = std::chrono::microseconds(15);

void account(Kernel& function, double seconds, bool unknown_reach) {
  function.origin.seconds += seconds;
  if (unknown_reach) function.origin.unknown_seconds += seconds;
}

}  // namespace

double LaunchObserver::expected_seconds(const Work& work, const Use& use,
                                        const Advice& advice) const {
  if (advice.seconds > 0) return advice.seconds;
  if (work.function && work.function->seconds > 0) return work.function->seconds;
  Bytes bytes = 0;
  for (const Use::Extent& extent : use.extents) bytes += extent.bytes;
  if (work.kernel != 0) return static_cast<double>(bytes) / state_.residency.rates.device;
  // A copy with no traffic of its own when in place is one to or from the host.
  const bool crosses_link = work.traffic == 0;
  if (!work.spans.empty()) bytes = work.spans.front().bytes;
  const Rates& rates = state_.residency.rates;
  return static_cast<double>(bytes) / (crosses_link ? rates.link : rates.device);
}

bool LaunchObserver::may_observe() {
  if (debt_ + kLaunchesPerObservation > kMostDebt) return false;
  debt_ += kLaunchesPerObservation;
  return true;
}

// A known library's kernel is sampled until it is trusted. Any other only to guess what it uses.
bool LaunchObserver::wants_addresses(const Work& work, std::uint64_t launches) {
  Kernel& function = *work.function;
  if (state_.services.settings.overlap != Overlap::automatic || work.has_operands ||
      !work.arguments_were_read) {
    return false;
  }
  if (work.unknown_reach == UnknownReach::not_scanned) return true;
  if (work.unknown_reach == UnknownReach::no || launches < function.next_sample || !may_observe())
    return false;
  function.next_sample = kGrowthBetweenSamples * launches;
  return true;
}

std::shared_ptr<const std::optional<bool>> LaunchObserver::check(Lock& lock, const Work& work,
                                                                 const Pins& pins) {
  if (!state_.tools) return nullptr;
  const auto result = std::make_shared<std::optional<bool>>();
  InFlightWork check{.pins = {.pages = pins.pages, .follows_addresses = false},
                     .is_urgent = true,
                     .watched = {.is_clean = result}};
  check.watched.sample = probe.prepare(*state_.tools, state_.table, work, state_.space.program());
  if (!check.watched.sample) return nullptr;
  for (const kernels::CopySpan& span : check.watched.sample->spans) {
    ++check.regions.emplace_back(state_.table.find(span.from))->users;
  }
  state_.residency.pin(check.pins);
  const StreamKey stream(work.context, work.stream);
  state_.in_flight.track(stream, check);
  state_.in_flight.end_batch(lock, stream, [&work, tools = state_.tools](WatchedLaunch& watched) {
    ArgumentProbe::copy_before(*tools, work, *watched.sample);
  });
  return result;
}

bool LaunchObserver::is_clean(const ArgumentProbe::Sample& sample) const {
  for (std::size_t i = 0; i < sample.spans.size(); ++i) {
    if (std::ranges::any_of(sample.before(i), [&](std::uint64_t word) { return is_paged(word); }))
      return false;
  }
  return sample.is_complete;
}

void LaunchObserver::before(Lock& lock, const Work& work, const Use& use, const Advice& advice,
                            InFlightWork& launch) {
  WatchedLaunch& watched = launch.watched;
  bool is_timed = advice.timing_key != 0 || state_.recorder.is_on();
  if (work.function) {
    Kernel& function = *work.function;
    const std::uint64_t launches = ++function.launches;
    ++function.origin.launches;
    debt_ = std::max(debt_ - 1, 0);
    const bool is_for_trace = state_.recorder.wants_sample(work);
    if ((wants_addresses(work, launches) || is_for_trace) && state_.tools) {
      watched.sample = probe.prepare(*state_.tools, state_.table, work, state_.space.program());
      if (watched.sample) watched.sample->is_for_trace = is_for_trace;
    }
    is_timed = is_timed || (!watched.sample && launches >= function.next_timing && may_observe());
    if (is_timed) {
      function.next_timing = launches + std::min(launches, kMostLaunchesBetweenTimings);
    } else if (advice.seconds > 0 && launch.in_place_seconds == 0) {
      account(function, advice.seconds, launch.pins.unknown_reach);
    } else if (function.latest_seconds > 0) {
      account(function, function.latest_seconds, launch.pins.unknown_reach);
    } else {
      ++function.untimed_launches;
    }
    if (is_timed || watched.sample) watched.function = work.function;
    watched.unknown_reach = launch.pins.unknown_reach;
  }
  if (is_timed &&
      state_.in_flight.take_event(work.context, true, watched.started) == CUDA_SUCCESS) {
    watched.timing = Timing::of(advice.timing_key, use, state_.residency);
    watched.key = TimeAccount::key_of(work, use);
  }
  if (!watched.is_wanted()) return;
  // The driver's calls wait while the stream's queue is full.
  const std::shared_ptr<const GpuTools> tools = state_.tools;
  const Unlocked unlocked(lock);
  if (watched.sample) ArgumentProbe::copy_before(*tools, work, *watched.sample);
  if (watched.started != nullptr) state_.driver.event_record(watched.started, work.stream);
  watched.timed_from = Clock::now();
}

void LaunchObserver::after(const Work& work, const GpuTools* tools, Clock::time_point returned,
                           WatchedLaunch& launch) const {
  // A copy may be over when its call returns.
  if (launch.started != nullptr && work.kernel != 0 &&
      state_.driver.event_query(launch.started) == CUDA_SUCCESS) {
    launch.launch_seconds =
        seconds_of(std::min<Clock::duration>(returned - launch.timed_from, kLongestLaunch));
  }
  if (launch.sample && tools != nullptr) ArgumentProbe::copy_after(*tools, work, *launch.sample);
}

void LaunchObserver::ended(const InFlightWork& batch) {
  const WatchedLaunch& launch = batch.watched;
  const double seconds = launch.timing.seconds;
  // Work that a wait gave up on may have stood still for most of that time.
  const bool is_typical = seconds > 0 && batch.outlasted == Clock::duration();
  if (is_typical && launch.timing.key != 0)
    state_.policy->timed(launch.timing, state_.residency.rates);
  if (seconds > 0 && launch.function) {
    Kernel& function = *launch.function;
    const auto untimed =
        static_cast<double>(is_typical ? function.untimed_launches.exchange(0) : 0);
    account(function, (1 + untimed) * seconds, launch.unknown_reach);
    if (is_typical) function.latest_seconds = seconds;
    // Noise only ever lengthens a timing, so the estimate falls at once and rises by steps.
    const double before = function.seconds;
    if (is_typical) function.seconds = before > 0 ? std::min(seconds, 2 * before) : seconds;
  }
  state_.recorder.ended(launch);
  if (!launch.sample) return;
  if (launch.is_clean) {
    *launch.is_clean = is_clean(*launch.sample);
  } else if (state_.services.settings.overlap == Overlap::automatic) {
    learn_addresses(*launch.function, *launch.sample);
  }
  probe.release(*launch.sample);
}

bool LaunchObserver::is_paged(std::uint64_t word) const {
  return state_.space.program().contains(word) ? state_.table.find(word) != nullptr
                                               : state_.services.is_paged(word);
}

void LaunchObserver::learn_addresses(Kernel& function, const ArgumentProbe::Sample& sample) {
  PageTable& table = state_.table;
  ++state_.statistics.scans;
  const auto leads_somewhere = [&](std::uint64_t word) { return is_paged(word); };
  for (std::size_t i = 0; i < sample.spans.size(); ++i) {
    const DeviceAddress pointer = sample.pointers[sample.places[i]];
    Region* holder = table.find(pointer);
    const std::span before = sample.before(i);
    const std::span after = sample.after(i);
    std::vector<DeviceAddress> targets;
    for (std::size_t word = 0; word < after.size(); ++word) {
      if (!is_paged(after[word])) continue;
      targets.push_back(after[word]);
      const Region* target = table.find(after[word]);
      const auto leads_to_target = [&](DeviceAddress at) { return table.find(at) == target; };
      if (after[word] != before[word] && holder != nullptr && target != nullptr &&
          target != holder && std::ranges::any_of(sample.pointers, leads_to_target)) {
        function.stores_arguments = holder->stored.is_filled_by_kernels = true;
      }
    }
    // Old addresses that the kernel overwrites are what an output buffer happened to hold.
    if (!targets.empty() && std::ranges::any_of(before, leads_somewhere))
      function.finds_addresses = true;
    if (holder != nullptr && !holder->stored.is_filled_by_kernels) {
      table.pointer_tables.set({pointer, sample.spans[i].bytes}, targets);
    }
  }
  if (!sample.is_complete || function.finds_addresses) return;
  if (sample.pointers.size() > function.most_pointers) {
    function.clean_launches = 0;
    function.most_pointers = sample.pointers.size();
  }
  ++function.clean_launches;
}

}  // namespace spillway
