// Runs a loop of launches through the real policy and planner, on a GPU that is only arithmetic.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "policy/planner.hpp"

namespace spillway::test {

class ModelMachine {
 public:
  static constexpr double kLinkRate = 50e9;
  static constexpr double kDeviceRate = 3e12;
  static constexpr double kFrameRate = 2e9;
  static constexpr Bytes kPage = 64 * kMiB;

  struct Buffer {
    Use::Extent extent;
    std::vector<PageId> pages;
  };
  struct Launch {
    std::uint64_t kernel;
    std::vector<const Buffer*> buffers;
    double gpu_seconds;   // when resident
    double cpu_seconds;   // before it
    double in_place = 1;  // times that it reads each page
  };
  struct Turn {
    double seconds = 0;
    Bytes fetched = 0;
    Bytes prefetched = 0;
  };

  ModelMachine(PolicyKind kind, Bytes budget) : policy_(make_policy(kind)) {
    residency_.budget = budget;
    residency_.host_limit = kTiB;
    residency_.rates = {.link = kLinkRate, .device = kDeviceRate};
  }

  const Buffer* allocate(Bytes bytes) {
    Buffer& buffer = *buffers_.emplace_back(std::make_unique<Buffer>());
    for (Bytes left = bytes; left != 0;) {
      const PageId id{pages_++};
      const Bytes size = std::min(left, kPage);
      const bool fits = residency_.device_bytes + size <= residency_.budget;
      residency_.pages.reset(id);
      residency_.pages[id] = {.bytes = size, .tier = fits ? Tier::device : Tier::host};
      residency_.bytes_on(residency_.pages[id].tier) += size;
      policy_->added(id);
      buffer.pages.push_back(id);
      left -= size;
    }
    buffer.extent = {buffers_.size() * kTiB, bytes,
                     static_cast<std::uint32_t>(buffer.pages.size())};
    return &buffer;
  }

  // Launches each in order, then waits for the GPU.
  Turn run(const std::vector<Launch>& launches) {
    turn_ = {};
    const double start = now_;
    for (const Launch& launch : launches) submit(launch);
    pass_time(gpu_free_);
    turn_.seconds = now_ - start;
    return turn_;
  }

  [[nodiscard]] bool is_resident(const Buffer* buffer) const {
    return std::ranges::all_of(buffer->pages, [&](PageId id) { return is_settled(id); });
  }
  [[nodiscard]] Bytes peak_device_bytes() const { return peak_; }

 private:
  [[nodiscard]] bool is_settled(PageId id) const {
    return residency_.pages[id].tier == Tier::device && !residency_.pages[id].moving;
  }

  void submit(const Launch& launch) {
    pass_time(now_ + launch.cpu_seconds);
    Use use{.kernel = launch.kernel, .seconds_since_last = launch.cpu_seconds};
    for (const Buffer* buffer : launch.buffers) {
      use.extents.push_back(buffer->extent);
      use.pages.insert(use.pages.end(), buffer->pages.begin(), buffer->pages.end());
    }
    const Advice advice = policy_->used(use);
    await(advice.move);

    Bytes total = 0;
    Bytes on_host = 0;
    Bytes fetched = 0;
    for (const PageId id : use.pages) ++residency_.pages[id].pins;
    for (const PageId id : use.pages) {
      while (residency_.pages[id].moving) next_event();
      total += residency_.pages[id].bytes;
      if (!is_settled(id)) on_host += residency_.pages[id].bytes;
      fetched += residency_.note_use(id);
    }
    const Timing timing{
        advice.timing_key,
        launch.gpu_seconds + launch.in_place * static_cast<double>(on_host) / kLinkRate,
        static_cast<double>(on_host) / static_cast<double>(total)};
    ++residency_.flights;
    residency_.seconds_in_flight += advice.seconds;
    gpu_free_ = std::max(gpu_free_, now_) + timing.seconds;
    events_.emplace(gpu_free_, [=, this, pages = use.pages, seconds = advice.seconds] {
      for (const PageId id : pages) --residency_.pages[id].pins;
      --residency_.flights;
      residency_.fetched_in_flight -= fetched;
      residency_.seconds_in_flight -= seconds;
      if (timing.key != 0) policy_->timed(timing, residency_.rates);
    });
  }

  void await(const std::vector<PageId>& pages) {
    const auto done = [&] {
      return std::ranges::all_of(pages, [&](PageId id) { return is_settled(id); });
    };
    if (done()) return;
    demand_ = pages;
    for (const PageId id : pages) residency_.pages[id].demanded = true;
    plan();
    while (!done() && !events_.empty()) next_event();
    for (const PageId id : pages) residency_.pages[id].demanded = false;
    demand_.clear();
  }

  void pass_time(double until) {
    while (!events_.empty() && events_.begin()->first <= until) next_event();
    now_ = std::max(now_, until);
  }

  void next_event() {
    const auto event = events_.extract(events_.begin());
    now_ = event.key();
    event.mapped()();
    plan();
  }

  void plan() {
    std::map<Bytes, int> spares = residency_.spare_host_frames;
    const Plan planned =
        plan_moves(*policy_, residency_,
                   {.demand = demand_, .fetch_slots = fetch_slots_, .evict_slots = evict_slots_});
    peak_ = std::max(peak_, residency_.device_bytes);
    for (const Move& move : planned.moves) start(move, spares);
    if (planned.wanted_frame != 0 && frames_free_ <= now_) {
      events_.emplace(
          occupy(frames_free_, now_, planned.wanted_frame, kFrameRate),
          [this, bytes = planned.wanted_frame] { ++residency_.spare_host_frames[bytes]; });
    }
  }

  void start(const Move& move, std::map<Bytes, int>& spares) {
    const PageState& page = residency_.pages[move.page];
    int& slots = move.to == Tier::device ? fetch_slots_ : evict_slots_;
    --slots;
    double end = now_ + 1e-4;
    if (move.to == Tier::device) {
      end = occupy(inbound_free_, end, page.bytes, kLinkRate);
      turn_.fetched += page.bytes;
      if (move.reason != Reason::demand) turn_.prefetched += page.bytes;
    } else if (!page.has_host_copy) {
      if (spares[page.bytes]-- <= 0) end = occupy(frames_free_, end, page.bytes, kFrameRate);
      end = occupy(outbound_free_, end, page.bytes, kLinkRate);
    }
    events_.emplace(end, [this, move, &slots] {
      ++slots;
      residency_.end_move(move.page, true);
      residency_.pages[move.page].has_host_copy = move.to == Tier::device;
    });
  }

  static double occupy(double& free_at, double from, Bytes bytes, double rate) {
    return free_at = std::max(free_at, from) + static_cast<double>(bytes) / rate;
  }

  std::unique_ptr<Policy> policy_;
  Residency residency_;
  std::vector<std::unique_ptr<Buffer>> buffers_;
  std::uint32_t pages_ = 0;
  std::multimap<double, std::function<void()>> events_;
  std::vector<PageId> demand_;
  int fetch_slots_ = 4;
  int evict_slots_ = 4;
  double now_ = 0;
  double gpu_free_ = 0;
  double inbound_free_ = 0;
  double outbound_free_ = 0;
  double frames_free_ = 0;
  Bytes peak_ = 0;
  Turn turn_;
};

}  // namespace spillway::test
