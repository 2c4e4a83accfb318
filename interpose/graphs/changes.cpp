// Keeps an executable's steps equal to what the program has made of it.
//
// The driver refuses to point a copy node at another kind of memory, and to it a page is
// host or device memory as it happens to lie. To the program all pages are device memory. So such a
// change is made to the steps alone, and the graph is cut until the driver accepts a later one.
// For a graph that cannot be cut, see ChangesTransfer and refused_copies.cpp.
#include <algorithm>
#include <bit>
#include <cstring>

#include "interpose/adapters/operands.hpp"
#include "interpose/graphs/refused_copies.hpp"
#include "pager/process/graph_reader.hpp"

namespace spillway::graphs {
namespace {

// Some programs update a whole graph for every token. While the job fits, reading their updates
// may take one part in so many of the time, and the others are missed.
constexpr int kTimeForEachRead = 200;

// The executable that a change concerns, locked. False if it is not known.
class Locked {
 public:
  Locked(Process& process, CUgraphExec executable) : graph_(process.graphs.find(executable)) {
    if (graph_) lock_ = std::unique_lock(graph_->mutex);
  }
  explicit operator bool() const { return graph_ != nullptr; }
  ExecutableGraph* operator->() const { return graph_.get(); }
  ExecutableGraph& operator*() const { return *graph_; }

 private:
  std::shared_ptr<ExecutableGraph> graph_;
  std::unique_lock<std::mutex> lock_;
};

// Whether only the places of pages can have made the driver refuse to replace `old` with `fresh`.
bool is_refused_for_paging(std::span<const GraphStep> old, std::span<const GraphStep> fresh) {
  bool any_paged = false;
  for (std::size_t i = 0; i < old.size(); ++i) {
    if (old[i].action.index() != fresh[i].action.index() || old[i].devices != fresh[i].devices)
      return false;
    any_paged = any_paged || (old[i].linear_copy() && fresh[i].linear_copy() &&
                              !(old[i].addresses.empty() && fresh[i].addresses.empty()));
  }
  return any_paged;
}

bool can_be_cut_after(const Process& process, const ExecutableGraph& graph,
                      std::span<const GraphStep> fresh, bool is_whole_graph) {
  const auto has_obstacle = [](const GraphStep& step) { return step.obstacle != WhyWhole::no; };
  return (is_whole_graph || !graph.missed_update) && !graph.missed_for_good &&
         why_never_cut(process, graph) == WhyWhole::no && can_be_cut(graph.steps.obstacle()) &&
         std::ranges::none_of(fresh, has_obstacle);
}

CUresult replace(const Change& change, ExecutableGraph& graph, std::span<GraphStep> old,
                 std::span<GraphStep> fresh, bool is_whole_graph) {
  bool is_refused = change.answer != CUDA_SUCCESS;
  if (is_refused && !is_refused_for_paging(old, fresh)) return change.answer;
  if (is_refused && !can_be_cut_after(change.process, graph, fresh, is_whole_graph)) {
    SPILLWAY_TRY(is_whole_graph ? insist_on_update(change, fresh)
                                : insist_on_node(change, graph, old, fresh));
    is_refused = false;
  }
  for (std::size_t i = 0; i < old.size(); ++i) {
    fresh[i].node = old[i].node;
    fresh[i].is_enabled = old[i].is_enabled;
    fresh[i].is_missing_from_driver = is_refused;
    old[i] = std::move(fresh[i]);
  }
  if (is_whole_graph) graph.missed_update = false;
  graph.is_summed_up = false;
  if (is_refused || graph.must_be_cut) {
    graph.must_be_cut =
        std::ranges::any_of(graph.steps.in_order, &GraphStep::is_missing_from_driver);
    change.process.graphs.recount(graph);
  }
  return CUDA_SUCCESS;
}

// The driver's executable lacks no change now, and the steps are out of date.
void note_whole_update(Process& process, ExecutableGraph& graph) {
  graph.must_be_cut = false;
  process.graphs.recount(graph);
  graph.missed_update = true;
}

CUresult miss(const Change& change, ExecutableGraph& graph) {
  if (change.answer == CUDA_SUCCESS) graph.missed_update = true;
  return change.answer;
}

// `make` is given the node's present step, and returns its new one.
CUresult replace_step(const Change& change, CUgraphNode node, auto make) {
  const Locked graph(change.process, change.executable);
  if (!graph || node == nullptr) return change.answer;
  const auto old = graph->steps.of(node);
  if (!old || old->size() != 1) return miss(change, *graph);
  GraphStep fresh = make(old->front());
  if (change.answer != CUDA_SUCCESS && !is_sound(change.process, fresh, graph->context))
    return change.answer;
  return replace(change, *graph, *old, {&fresh, 1}, false);
}

CUresult follow_transfer(const Change& change, CUgraphNode node, const auto* transfer) {
  if (transfer == nullptr ||
      (change.answer != CUDA_SUCCESS && change.answer != CUDA_ERROR_INVALID_VALUE)) {
    return change.answer;
  }
  return replace_step(change, node,
                      [&](const GraphStep& /*old*/) { return step_of(change.process, *transfer); });
}

// A null node stands for the whole graph.
CUresult follow_graph(const Change& change, ExecutableGraph& graph, CUgraphNode node,
                      CUgraph source) {
  GraphSteps fresh = read_steps(change.process, source, graph.context);
  if (const auto old = graph.steps.paired(node, fresh))
    return replace(change, graph, *old, fresh.in_order, node == nullptr);
  // The driver also pairs the nodes of a whole graph that lists them in another order.
  if (change.answer == CUDA_SUCCESS || node != nullptr ||
      !std::ranges::is_permutation(graph.steps.in_order, fresh.in_order, {}, &GraphStep::devices,
                                   &GraphStep::devices)) {
    return miss(change, graph);
  }
  SPILLWAY_TRY(insist_on_update(change, fresh.in_order));
  note_whole_update(change.process, graph);
  return CUDA_SUCCESS;
}

bool may_hold_copy(const Driver& driver, CUgraphNode node) {
  CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
  if (node != nullptr) driver.graph_node_get_type(node, &type);
  return type == CU_GRAPH_NODE_TYPE_MEMCPY || type == CU_GRAPH_NODE_TYPE_GRAPH;
}

}  // namespace

void kernel_launched(Process& process, CUfunction function, CUstream stream) {
  std::optional<NamedOperands> named;
  if (const adapters::Operands* operands = adapters::t_operands) {
    named = NamedOperands{{operands->spans().begin(), operands->spans().end()},
                          {operands->pointers().begin(), operands->pointers().end()}};
  }
  note_if_captured(process, function, stream, named);
}

void instantiated(Process& process, CUgraphExec executable, CUgraph graph) {
  cuuint64_t flags = 0;
  if (process.driver.graph_exec_get_flags(executable, &flags) != CUDA_SUCCESS ||
      (flags & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH) != 0) {
    process.graphs.any_for_device_launch = true;
  }
  const auto own = std::make_shared<ExecutableGraph>();
  own->kernel =
      process.kernel_arguments.new_kernel("(graph)", process.services.origins.named("(graph)"));
  own->context = current_context(process.driver);
  own->steps = read_steps(process, graph, own->context);
  process.graphs.add(executable, own);
}

bool has_to_run_whole(Process& process, CUgraphExec executable) {
  const Locked graph(process, executable);
  return !graph || graph->missed_update || graph->missed_for_good ||
         why_never_cut(process, *graph) != WhyWhole::no || graph->steps.obstacle() != WhyWhole::no;
}

CUresult follow(const Change& change, CUgraph graph, CUgraphExecUpdateResultInfo* outcome) {
  return outcome == nullptr ? follow(change, graph, nullptr, nullptr)
                            : follow(change, graph, &outcome->errorNode, &outcome->result);
}

CUresult follow(const Change& change, CUgraph graph, CUgraphNode* culprit,
                CUgraphExecUpdateResult* outcome) {
  Process& process = change.process;
  const Locked own(process, change.executable);
  if (!own) return change.answer;
  if (change.answer != CUDA_SUCCESS) {
    if (change.answer != CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE || culprit == nullptr ||
        outcome == nullptr || !may_hold_copy(process.driver, *culprit)) {
      return change.answer;
    }
    const auto as_refused = std::pair(*culprit, *outcome);
    Change update = change;
    update.culprit = culprit;
    const CUresult result = follow_graph(update, *own, nullptr, graph);
    std::tie(*culprit, *outcome) = as_refused;
    SPILLWAY_TRY(result);
    *culprit = nullptr;
    *outcome = CU_GRAPH_EXEC_UPDATE_SUCCESS;
    return CUDA_SUCCESS;
  }
  note_whole_update(process, *own);
  const Clock::time_point began = Clock::now();
  if (process.services.bypass.watchers == 0 && began < own->next_followed_update)
    return CUDA_SUCCESS;
  follow_graph(change, *own, nullptr, graph);
  own->next_followed_update = began + (Clock::now() - began) * kTimeForEachRead;
  return CUDA_SUCCESS;
}

CUresult follow(const Change& change, CUgraphNode node, CUgraph child) {
  const Locked graph(change.process, change.executable);
  if (!graph || node == nullptr) return change.answer;
  const bool is_about_the_child = change.answer == CUDA_SUCCESS ||
                                  change.answer == CUDA_ERROR_INVALID_VALUE ||
                                  change.answer == CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
  return is_about_the_child ? follow_graph(change, *graph, node, child) : change.answer;
}

CUresult follow(const Change& change, CUgraphNode node, const CUgraphNodeParams* any) {
  if (any == nullptr) return change.answer;
  switch (any->type) {
    case CU_GRAPH_NODE_TYPE_KERNEL: {
      const auto kernel = std::bit_cast<CUDA_KERNEL_NODE_PARAMS>(any->kernel);
      return follow(change, node, &kernel);
    }
    case CU_GRAPH_NODE_TYPE_MEMCPY:
      return follow_transfer(change, node, &any->memcpy.copyParams);
    case CU_GRAPH_NODE_TYPE_MEMSET: {
      const CUDA_MEMSET_NODE_PARAMS fill = without_context(any->memset);
      return follow_transfer(change, node, &fill);
    }
    case CU_GRAPH_NODE_TYPE_HOST: {
      const CUDA_HOST_NODE_PARAMS call{any->host.fn, any->host.userData};
      return follow(change, node, &call);
    }
    case CU_GRAPH_NODE_TYPE_GRAPH:
      return follow(change, node, any->graph.graph);
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
      return follow(change, node, any->eventWait.event);
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
      return follow(change, node, any->eventRecord.event);
    default:
      return change.answer;  // such a node keeps its graph whole anyway
  }
}

CUresult follow(const Change& change, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS* kernel) {
  SPILLWAY_TRY(change.answer);
  return replace_step(change, node, [&](GraphStep& old) {
    GraphStep fresh = step_of(change.process, *kernel);
    if (old.obstacle != WhyWhole::no) {
      fresh.obstacle = old.obstacle;
    } else if (auto* before = std::get_if<KernelStep>(&old.action)) {
      auto& after = std::get<KernelStep>(fresh.action);
      after.attributes = std::move(before->attributes);
      // A cluster's shape may have come from the old function, and not from the node.
      const auto is_cluster = [](const CUlaunchAttribute& attribute) {
        return attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
      };
      if (after.function != before->function && std::ranges::any_of(after.attributes, is_cluster))
        fresh.obstacle = WhyWhole::change_not_followed;
    }
    return fresh;
  });
}

CUresult follow(const Change& change, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS_v1* kernel) {
  SPILLWAY_TRY(change.answer);
  CUDA_KERNEL_NODE_PARAMS longer{};
  std::memcpy(&longer, kernel, sizeof *kernel);
  return follow(change, node, &longer);
}

CUresult follow(const Change& change, CUgraphNode node, const CUDA_MEMCPY3D* copy,
                CUcontext /*context*/) {
  return follow_transfer(change, node, copy);
}

CUresult follow(const Change& change, CUgraphNode node, const CUDA_MEMSET_NODE_PARAMS* fill,
                CUcontext /*context*/) {
  return follow_transfer(change, node, fill);
}

CUresult follow(const Change& change, CUgraphNode node, const CUDA_HOST_NODE_PARAMS* call) {
  SPILLWAY_TRY(change.answer);
  return replace_step(change, node,
                      [&](const GraphStep& /*old*/) { return step_of(change.process, *call); });
}

CUresult follow(const Change& change, CUgraphNode node, CUevent event) {
  SPILLWAY_TRY(change.answer);
  return replace_step(change, node, [&](const GraphStep& old) {
    const auto* before = std::get_if<EventStep>(&old.action);
    return before == nullptr ? old : step_of(change.process, EventStep{event, before->waits});
  });
}

CUresult follow(const Change& change, CUgraphNode node, unsigned is_enabled) {
  SPILLWAY_TRY(change.answer);
  const Locked graph(change.process, change.executable);
  if (!graph) return CUDA_SUCCESS;
  const auto steps = graph->steps.of(node);
  if (steps && steps->size() == 1) {
    steps->front().is_enabled = is_enabled != 0;
    graph->is_summed_up = false;
  } else {
    graph->missed_for_good = true;  // no update enables a node again
  }
  return CUDA_SUCCESS;
}

void await_cut_launches(Process& process, CUgraphExec executable) {
  if (!process.graphs.any_user_object) return;
  if (const Locked graph{process, executable}; graph && graph->is_awaited) {
    const DriverScope scope(process.driver, graph->context);
    process.driver.event_synchronize(graph->ended);
  }
}

CUresult retain_user_object(Process& process, Real<PFN_cuGraphRetainUserObject_v11030> real,
                            CUgraph graph, CUuserObject object, unsigned count, unsigned flags) {
  SPILLWAY_TRY(real(graph, object, count, flags));
  process.graphs.any_user_object = true;
  return CUDA_SUCCESS;
}

CUresult destroy_event(Process& process, Real<PFN_cuEventDestroy_v4000> real, CUevent event) {
  if (process.graphs.events.remove(event)) {
    process.graphs.for_each([&](ExecutableGraph& graph) {
      for (GraphStep& step : graph.steps.in_order) {
        const auto* used = std::get_if<EventStep>(&step.action);
        if (used == nullptr || used->event != event) continue;
        step.obstacle = WhyWhole::change_not_followed;
        graph.is_summed_up = false;
      }
    });
  }
  return real(event);
}

CUresult destroy(Process& process, Real<PFN_cuGraphExecDestroy_v10000> real,
                 CUgraphExec executable) {
  await_cut_launches(process, executable);
  if (const Locked graph{process, executable}) {
    graph->is_awaited = graph->must_be_cut = false;
    process.graphs.recount(*graph);
    for (CUevent* event : {&graph->began, &graph->ended}) {
      if (*event != nullptr) process.driver.event_destroy(std::exchange(*event, nullptr));
    }
  }
  process.graphs.remove(executable);
  return real(executable);
}

}  // namespace spillway::graphs
