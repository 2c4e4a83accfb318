#include "tools/replay/replay.hpp"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "pager/memory/card.hpp"
#include "pager/work/reach.hpp"

namespace spillway {
namespace {

using trace::Kind;

// An estimate of a recording's link, for the few launches that it timed only in place.
constexpr double kUsualLinkRate = 25e9;

// Keeps a page table as the trace's program did, and tells `Listener` of pages and launches.
template <typename Listener>
class Walk {
 public:
  Walk(const DeviceTrace& trace, const ReplayOptions& options, PageTable& table, Listener& listener)
      : trace_(trace),
        options_(options),
        page_bytes_(page_bytes_for(options.budget, options.largest_page)),
        table_(table),
        listener_(listener) {
    table_.residency.budget = options.budget;
  }

  void run() {
    for (const auto& [kind, first, second, is_for_cache] : trace_.events) {
      if (kind == Kind::allocate) {
        table_.attach(table_.add_region({first, second}, second), first,
                      make_pages(second, is_for_cache));
      }
      if (kind == Kind::reserve) table_.add_region({first, second}, second).whole = false;
      if (kind == Kind::create) handles_[first] = make_pages(second, is_for_cache);
      if (kind == Kind::map) map(first, handles_.at(second));
      if (kind == Kind::unmap) unmap(first);
      if (kind == Kind::free) free(*table_.find(first));
      if (kind == Kind::release) release(handles_.extract(first).mapped());
      if (kind == Kind::stored) note_stored(table_.find(first), table_.find(second));
      if (kind == Kind::discard || kind == Kind::reuse) {
        listener_.set_dead(table_.find(first)->pages, kind == Kind::discard);
      }
      if (kind == Kind::place_tensor) table_.tensors.assign({first, second}, {.lasts = true});
      if (kind == Kind::allocate_tensor) allocate_tensor({first, second});
      if (kind == Kind::free_tensor) free_tensor({first, second});
      if (kind == Kind::launch) listener_.launch(first, describe(trace_.launches[first]));
      if (kind == Kind::wait) listener_.wait();
    }
  }

 private:
  std::vector<PageId> make_pages(Bytes bytes, bool is_for_cache) {
    std::vector<PageId> pages;
    for (Bytes at = 0; at < bytes; at += page_bytes_) {
      listener_.add(
          pages.emplace_back(table_.add_page({.bytes = std::min(page_bytes_, bytes - at)})),
          is_for_cache);
    }
    return pages;
  }

  void map(DeviceAddress address, std::span<const PageId> pages) {
    Region& region = *table_.find(address);
    const Bytes before = region.paged_bytes;
    table_.attach(region, address, pages);
    mapped_bytes_[address] = region.paged_bytes - before;
    region.whole = mapped_bytes_[address] == region.span.bytes;
  }

  void unmap(DeviceAddress address) {
    Region& region = *table_.find(address);
    table_.detach(region, {address, mapped_bytes_.extract(address).mapped()});
    region.whole = false;
  }

  void free(Region& region) {
    table_.tensors.erase(region.span);
    for (const PageId id : region.pages) listener_.remove(id);
    table_.defer_free(region);
    table_.collect();
  }

  void release(const std::vector<PageId>& pages) {
    for (const PageId id : pages) listener_.remove(id);
    table_.defer_free(pages);
    table_.collect();
  }

  void allocate_tensor(Span span) {
    Region* region = table_.find(span.address);
    if (region == nullptr) return;
    region->has_tensor_reports = true;
    table_.tensors.assign(span, {});
    for (const PageId id : region->pages_in(span)) {
      table_.residency.pages[id].droppable = true;
      listener_.expect_use(id);
    }
  }

  void free_tensor(Span span) {
    table_.tensors.erase(span);
    const Region* region = table_.find(span.address);
    if (region == nullptr) return;
    for (std::size_t i = region->page_index(span.address); i < region->pages_before(span.end());
         ++i) {
      const PageState& page = table_.residency.pages[region->pages[i]];
      if (page.droppable && !table_.tensors.overlaps({region->starts[i], page.bytes}))
        listener_.set_dead({&region->pages[i], 1}, true);
    }
  }

  void note_stored(Region* target, Region* holder) {
    if (target == nullptr) return;
    table_.note_stored_address(*target);
    if (holder != nullptr) holder->stored.targets.insert(target->span.address);
  }

  ModelMachine::Launch describe(const TracedLaunch& traced) {
    const auto& [work, leads_to_pointers, is_unknown_code] = trace_.works[traced.work];
    for (const DeviceAddress pointer : work.pointers) {
      if (Region* region = table_.find(pointer)) {
        const bool found = leads_to_pointers && !region->stored.targets.empty();
        region->stored.scanned(work.kernel, {nullptr, nullptr}, found);
      }
    }
    InFlightWork submitted;
    Reach reach;
    find_reach(table_, work, options_.overlap, submitted, reach);
    for (Region* region : submitted.regions) --region->users;
    reach.use.seconds_since_last = std::min(traced.seconds_before, kLongestSecondsSinceLast);
    ModelMachine::Launch launch{
        .use = std::move(reach.use),
        .reached = std::move(submitted.pins.pages),
        .unknown_reach = reach.unknown_reach != UnknownReach::no || leads_to_pointers ||
                         options_.overlap == Overlap::off ||
                         (options_.overlap == Overlap::automatic && is_unknown_code)};
    launch.written = written_by(work, launch.use);
    launch.scattered = scattered_by(work);
    return launch;
  }

  // Its use is only the pager's guess. One that is told a whole arena's size, as a gather is, may
  // read anywhere in it.
  [[nodiscard]] std::vector<PageId> scattered_by(const Work& work) const {
    std::vector<PageId> pages;
    for (const DeviceAddress pointer : work.pointers) {
      const Region* region = table_.find(pointer);
      if (region != nullptr && pointer == region->span.address &&
          region->is_arena(options_.budget) && ArgumentSizes(work.integers).spans(region->used)) {
        pages.insert(pages.end(), region->pages.begin(), region->pages.end());
      }
    }
    return pages;
  }

  // A pointer that is written through changes all of the extent that it leads to.
  [[nodiscard]] std::vector<PageId> written_by(const Work& work, const Use& use) const {
    if (work.copies_to_host) return {};
    std::vector<DeviceAddress> targets;
    if (work.kernel == 0) {
      // The destination comes first.
      if (!work.spans.empty()) targets = {work.spans.front().address};
      if (!work.pointers.empty()) targets = {work.pointers.front()};
    } else {
      const auto known = trace_.writes.find({work.kernel, work.pointers.size()});
      if (known == trace_.writes.end()) return use.pages;
      for (std::size_t i = 0; i < work.pointers.size(); ++i) {
        if (known->second[i] || i >= ArgumentProbe::kMostTracedPointers)
          targets.push_back(work.pointers[i]);
      }
    }
    std::vector<PageId> written;
    auto first = use.pages.begin();
    for (const Use::Extent& extent : use.extents) {
      const Span span{extent.address, extent.bytes};
      if (std::ranges::any_of(targets, [&](DeviceAddress at) { return span.contains(at); })) {
        written.insert(written.end(), first, first + extent.pages);
      }
      first += extent.pages;
    }
    return written;
  }

  const DeviceTrace& trace_;
  const ReplayOptions& options_;
  const Bytes page_bytes_;
  PageTable& table_;
  Listener& listener_;
  std::unordered_map<std::uint64_t, std::vector<PageId>> handles_;
  std::unordered_map<DeviceAddress, Bytes> mapped_bytes_;
};

struct PolicyListener {
  void add(PageId id, bool is_for_cache) { machine.add(id, is_for_cache); }
  void expect_use(PageId id) { machine.expect_use(id); }
  void remove(PageId id) { machine.remove(id); }
  void wait() { machine.drain(); }
  void set_dead(std::span<const PageId> pages, bool dead) {
    for (const PageId id : pages) machine.set_dead(id, dead);
  }

  void launch(std::size_t index, ModelMachine::Launch launch) {
    const TracedLaunch& traced = trace.launches[index];
    if (index == first_counted) left_out = machine.totals();
    launch.seconds = times[index].resident;
    // A kernel is taken to keep the memory busy, which is the most that it can do.
    launch.in_place_bytes = launch.use.traffic
                                ? static_cast<double>(*launch.use.traffic)
                                : Rates{.device = trace.memory_rate}.traffic_in(launch.seconds);
    if (times[index].waits) machine.drain();
    machine.think(times[index].before);
    machine.submit(std::move(launch));
    if (trace.works[traced.work].work.copies_to_host) machine.drain();
  }

  const DeviceTrace& trace;
  const std::vector<LaunchTimes>& times;
  std::size_t first_counted;
  ModelMachine machine;
  ModelMachine::Totals left_out;
};

struct OptimumListener {
  void add(PageId id, bool /*is_for_cache*/ = false) {
    optimum.added(id, residency.pages[id].bytes);
  }
  static void expect_use(PageId /*id*/) {}
  static void remove(PageId /*id*/) {}
  static void wait() {}
  void set_dead(std::span<const PageId> pages, bool dead) {
    for (const PageId id : pages) {
      if (dead) add(id);
    }
  }
  void launch(std::size_t index, const ModelMachine::Launch& launch) {
    optimum.used(launch.use.pages, launch.written, index >= first_counted);
  }

  const Residency& residency;
  std::size_t first_counted;
  Optimum optimum;
};

// A program can also wait by polling or through a callback. So a long pause is taken for a wait,
// for as long as the GPU was busy.
void find_unseen_waits(const DeviceTrace& trace, std::vector<LaunchTimes>& times) {
  double backlog = 0;
  for (const TracedEvent& event : trace.events) {
    if (event.kind == Kind::wait) backlog = 0;
    if (event.kind != Kind::launch) continue;
    const TracedLaunch& launch = trace.launches[event.first];
    LaunchTimes& own = times[event.first];
    own.waits = std::min(launch.seconds_before, backlog) > kLongestSecondsSinceLast;
    if (own.waits) own.before = std::max(own.before - std::exchange(backlog, 0), 0.0);
    backlog = std::max(backlog - launch.seconds_before - launch.seconds_inside, 0.0) +
              launch.seconds.value_or(0);
  }
}

}  // namespace

// A launch that ran in place, or was never timed, borrows the time of one like it.
Replay::Replay(const DeviceTrace& trace) : trace_(trace) {
  const auto likeness = [&](const TracedLaunch& launch) {
    const Work& work = trace.works[launch.work].work;
    return hash_combine(hash_combine(work.kernel, work.shape), work.traffic.value_or(0));
  };
  const auto was_resident = [](const TracedLaunch& it) {
    return it.seconds && it.host_fraction == 0;
  };
  std::unordered_map<std::uint64_t, double> latest;
  for (const TracedLaunch& launch : trace.launches) {
    if (was_resident(launch)) latest[likeness(launch)] = launch.seconds.value_or(0);
  }
  const double slowdown = trace.memory_rate / trace.link_rate.value_or(kUsualLinkRate);
  for (const TracedLaunch& launch : trace.launches) {
    const double seconds = launch.seconds.value_or(0);
    const auto like = was_resident(launch) ? latest.end() : latest.find(likeness(launch));
    times_.push_back({like != latest.end()
                          ? std::min(like->second, launch.seconds.value_or(like->second))
                          : seconds / std::max(launch.host_fraction * slowdown, 1.0),
                      launch.seconds_before});
  }
  find_unseen_waits(trace, times_);
}

ModelMachine::Totals Replay::run(PolicyKind policy, const ReplayOptions& options) const {
  PageTable table;
  table.residency.rates = {.link = options.link_rate, .device = trace_.memory_rate};
  PolicyListener listener{trace_, times_, options.first_counted,
                          ModelMachine(policy, table.residency)};
  Walk(trace_, options, table, listener).run();
  return listener.machine.totals() - listener.left_out;
}

Optimum::Traffic Replay::optimum(const ReplayOptions& options) const {
  PageTable table;
  OptimumListener listener{table.residency, options.first_counted};
  Walk(trace_, options, table, listener).run();
  return listener.optimum.traffic(options.budget);
}

double Replay::recorded_seconds(std::size_t first_counted) const {
  double seconds = 0;
  bool counting = false;
  for (const TracedEvent& event : trace_.events) {
    counting = counting || (event.kind == Kind::launch && event.first == first_counted);
    if (counting && event.kind == Kind::launch) {
      const TracedLaunch& launch = trace_.launches[event.first];
      seconds += launch.seconds_before + launch.seconds_inside;
    } else if (counting && event.kind == Kind::wait) {
      seconds += static_cast<double>(event.first) / trace::kTicksPerSecond;
    }
  }
  return seconds;
}

}  // namespace spillway
