// What is known of each executable graph. Thread-safe.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "pager/work/graph_steps.hpp"
#include "pager/work/work.hpp"

namespace spillway {

struct ExecutableGraph {
  using Clock = std::chrono::steady_clock;

  std::mutex mutex;                // guards the rest, and is held through a launch
  std::shared_ptr<Kernel> kernel;  // to the policy, a whole graph is one kernel
  CUcontext context = nullptr;     // null once it has ended
  GraphSteps steps;
  bool missed_update = false;  // the steps are outdated until the next update of the whole graph
  bool missed_for_good = false;
  Clock::time_point next_followed_update;  // while the job fits

  // Worked out from the steps when a launch needs them.
  bool is_summed_up = false;
  std::vector<DeviceAddress> addresses;
  WhyWhole obstacle = WhyWhole::no;

  std::optional<WhyWhole> logged;
  CUevent began = nullptr;
  CUevent ended = nullptr;
  bool is_timed = false;        // the two events enclose a launch that ran whole
  int slow_whole_launches = 0;  // in a row
  bool is_awaited = false;      // `ended` follows a cut launch, which the driver does not know of
  bool must_be_cut = false;     // some step is missing from the driver's graph
  bool is_counted = false;      // in GraphUses::needing_care
};

// The program's events that steps record or wait for. Thread-safe.
class EventsInGraphs {
 public:
  void add(CUevent event) {
    const std::lock_guard lock(mutex_);
    events_.insert(event);
    any_ = true;
  }

  // False if it was not one of them.
  bool remove(CUevent event) {
    if (!any_) return false;
    const std::lock_guard lock(mutex_);
    return events_.erase(event) != 0;
  }

 private:
  std::mutex mutex_;
  std::set<CUevent> events_;
  std::atomic<bool> any_ = false;
};

class GraphUses {
 public:
  CapturedOperands operands;
  std::atomic<bool> any_for_device_launch = false;
  std::atomic<bool> any_user_object = false;
  EventsInGraphs events;
  // While this is zero and the job fits, a launch goes straight to the driver.
  std::atomic<int> needing_care = 0;

  void add(CUgraphExec handle, std::shared_ptr<ExecutableGraph> graph) {
    const std::lock_guard lock(mutex_);
    graphs_[handle] = {.graph = std::move(graph)};
  }

  void remove(CUgraphExec handle) {
    const std::lock_guard lock(mutex_);
    graphs_.erase(handle);
  }

  // Null if the graph is not known.
  std::shared_ptr<ExecutableGraph> find(CUgraphExec handle) {
    const std::lock_guard lock(mutex_);
    const auto found = graphs_.find(handle);
    return found == graphs_.end() ? nullptr : found->second.graph;
  }

  // Calls visit(ExecutableGraph&) with the graph's mutex held.
  void for_each(auto visit) {
    std::vector<std::shared_ptr<ExecutableGraph>> all;
    {
      const std::lock_guard lock(mutex_);
      for (const auto& entry : graphs_) all.push_back(entry.second.graph);
    }
    for (const auto& graph : all) {
      const std::lock_guard lock(graph->mutex);
      visit(*graph);
    }
  }

  // Follows a change of `is_awaited` or `must_be_cut`, with the graph's mutex still held.
  void recount(ExecutableGraph& graph) {
    const bool counts = graph.is_awaited || graph.must_be_cut;
    if (std::exchange(graph.is_counted, counts) != counts) needing_care += counts ? 1 : -1;
  }

  // Functions and events end with their context.
  void forget(CUcontext ended) {
    for_each([&](ExecutableGraph& graph) {
      if (graph.context != ended) return;
      graph.context = nullptr;
      graph.began = graph.ended = nullptr;
      graph.is_timed = graph.is_awaited = graph.must_be_cut = false;
      recount(graph);
    });
  }

  // They only say what to fetch: a whole graph reaches everything, so outdated ones cost only time.
  void set_addresses(CUgraphExec handle, const std::vector<DeviceAddress>& addresses) {
    const std::lock_guard lock(mutex_);
    if (const auto found = graphs_.find(handle); found != graphs_.end())
      found->second.addresses = addresses;
  }

  void describe(CUgraphExec handle, Work& work) {
    const std::lock_guard lock(mutex_);
    const auto found = graphs_.find(handle);
    if (found == graphs_.end()) return;
    work.function = found->second.graph->kernel;
    work.kernel = work.function->id;
    work.pointers = found->second.addresses;
  }

 private:
  struct Entry {
    std::shared_ptr<ExecutableGraph> graph;
    std::vector<DeviceAddress> addresses;
  };

  std::mutex mutex_;
  std::map<CUgraphExec, Entry> graphs_;
};

}  // namespace spillway
