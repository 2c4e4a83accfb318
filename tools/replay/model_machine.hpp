// Runs launches through the real policy and planner, on a GPU and a link that are only arithmetic.
// It waits and maps where the gate and the movers do. All streams count as one.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "policy/paging/planner.hpp"
#include "policy/paging/windows.hpp"

namespace spillway {

class ModelMachine {
 public:
  struct Launch {
    Use use;
    std::vector<PageId> reached;
    std::vector<PageId> written;
    std::vector<PageId> scattered;  // it reads among these as well as in its use
    bool unknown_reach = false;
    double seconds = 0;         // on the GPU, when resident
    double in_place_bytes = 0;  // that cross the link if all that it reads is on the host
  };
  struct Totals {
    double seconds = 0;
    Bytes fetched = 0;  // prefetches too
    Bytes prefetched = 0;
    Bytes written_back = 0;
    Bytes read_in_place = 0;
    Bytes peak_pinned = 0;    // since the start, also in a difference
    Bytes written_ahead = 0;  // of written_back

    Totals operator-(const Totals& earlier) const;
  };

  // The residency has its budget and rates.
  ModelMachine(PolicyKind kind, Residency& residency);

  // For a page whose size is in the residency. One of a framework's cache is droppable.
  void add(PageId id, bool is_for_cache = false);
  // Afterwards nothing refers to the page, and it is counted nowhere.
  void remove(PageId id);
  void set_dead(PageId id, bool dead);
  // A tensor is put on it. If it is dead, the next launch fetches it without a copy.
  void expect_use(PageId id);

  void think(double seconds);
  void submit(Launch launch);
  void drain() { pass_time(gpu_free_); }

  // Its seconds run until the work that has been submitted will end.
  [[nodiscard]] Totals totals() const;
  [[nodiscard]] Bytes peak_device_bytes() const { return peak_; }

 private:
  struct Notes {
    bool changed = false;
    bool mapped = false;  // to its host frame, or on the way
    double mapped_at = 0;
    int rewrites = 0;
    bool written_ahead = false;
    bool was_copied_in = false;  // so its fingerprints will show whether it has changed
  };

  void await(const std::vector<PageId>& pages);
  void make_usable(PageId id);
  void run(const Launch& launch, const Advice& advice, Pins pins);
  void pass_time(double until);
  void next_event();
  void plan();
  void fetch(const Move& move);
  void write_ahead(PageId id);
  void evict(const Move& move, bool has_frame);
  double copy(double& free_at, double from, Bytes bytes);
  void map_on_host(PageId id);
  // Returns when it is ready.
  double make_frame(double from, Bytes bytes);
  void end_move_at(double time, const std::function<void()>& conclude);

  Residency& residency_;
  std::unique_ptr<Policy> policy_;
  PerPage<Notes> notes_;
  std::multimap<double, std::function<void()>> events_;
  std::map<double, double> kernels_;  // in flight: when each ends, and when it starts
  std::map<double, double> frames_;   // the same, of host frames in the making
  std::vector<PageId> expected_;
  PlanRequest request_;
  Windows windows_;
  bool holds_window_ = false;
  double unknown_ends_ = 0;  // the latest launch of unknown reach
  std::optional<PageId> writing_ahead_;
  bool paging_ = false;
  bool has_spilled_ = false;  // an allocation has, since the last plan
  double now_ = 0;
  // When each is next free.
  double gpu_free_ = 0;
  double inbound_free_ = 0;
  double outbound_free_ = 0;
  double duplex_free_ = 0;
  double frames_free_ = 0;
  double mapping_free_ = 0;
  Bytes peak_ = 0;
  Totals totals_;
};

}  // namespace spillway
