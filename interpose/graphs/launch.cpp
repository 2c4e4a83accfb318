// Launches an executable graph: whole, or cut into steps so that pages can move between them.
//
// The driver orders an executable's launches, on whatever streams, but does not see the cut ones.
// So a cut launch ends in an event that the next launch awaits. After a whole launch, a cut one
// begins with an upload, which the driver orders as it would a launch.
#include <algorithm>
#include <utility>

#include "interpose/graphs/submit.hpp"
#include "interpose/hook_kinds.hpp"
#include "pager/process/graph_reader.hpp"
#include "support/base/message.hpp"

namespace spillway::graphs {
namespace {

// What the driver and the gate take to submit one step. No cut launch is quicker than that.
constexpr double kSecondsPerStep = 6e-6;
// A single slow launch may have been waiting for its pages to arrive.
constexpr int kSlowLaunchesBeforeCut = 2;

// A node keeps the shared memory that its function was allowed when it was made. A launch does not.
bool may_still_launch(const Driver& driver, const GraphStep& step) {
  const auto* kernel = std::get_if<KernelStep>(&step.action);
  if (kernel == nullptr || kernel->config.sharedMemBytes == 0) return true;
  constexpr auto kLimit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  int limit = 0;
  return (driver.func_get_attribute(&limit, kLimit, kernel->function) == CUDA_SUCCESS ||
          driver.kernel_get_attribute(&limit, kLimit, reinterpret_cast<CUkernel>(kernel->function),
                                      device_of(driver, nullptr)) == CUDA_SUCCESS) &&
         std::cmp_less_equal(kernel->config.sharedMemBytes, limit);
}

WhyWhole obstacle_on(const Process& process, const ExecutableGraph& graph, CUstream stream) {
  const Driver& driver = process.driver;
  CUcontext context = nullptr;
  if (driver.stream_get_ctx(stream, &context) != CUDA_SUCCESS || context != graph.context)
    return WhyWhole::other_context;
  const DriverScope scope(driver, context);
  const auto may_launch = [&](const GraphStep& step) { return may_still_launch(driver, step); };
  return std::ranges::all_of(graph.steps.in_order, may_launch) ? WhyWhole::no
                                                               : WhyWhole::shared_memory;
}

void note_last_whole_launch(const Driver& driver, ExecutableGraph& graph, double seconds_if_cut) {
  if (!graph.is_timed) return;
  const DriverScope scope(driver, graph.context);
  float milliseconds = 0;
  if (driver.event_elapsed_time(&milliseconds, graph.began, graph.ended) != CUDA_SUCCESS) return;
  graph.is_timed = false;
  const bool was_slow = milliseconds / 1e3 > seconds_if_cut;
  graph.slow_whole_launches = was_slow ? graph.slow_whole_launches + 1 : 0;
}

WhyWhole why_no_gain(const Process& process, ExecutableGraph& graph) {
  Pager* pager = process.pager_for(device_of(process.driver, graph.context));
  if (pager == nullptr || process.services.bypass.watchers == 0) return WhyWhole::fits_the_budget;
  // A whole graph needs every page to have a frame, and a step only its own.
  if (pager->has_stored_pages()) return WhyWhole::no;
  // A replay under a smaller budget needs the steps.
  if (process.services.trace.is_wanted()) return WhyWhole::no;
  const double link_seconds = pager->link_seconds_beyond_budget(graph.addresses);
  if (link_seconds == 0) return WhyWhole::fits_the_budget;
  if (process.services.settings.policy == PolicyKind::first_fit) return WhyWhole::nothing_moves;
  const double seconds_if_cut = kSecondsPerStep * static_cast<double>(graph.steps.in_order.size());
  if (link_seconds >= seconds_if_cut) return WhyWhole::no;
  // Only a measurement tells whether it reads its host pages once or many times.
  note_last_whole_launch(process.driver, graph, seconds_if_cut);
  return graph.slow_whole_launches < kSlowLaunchesBeforeCut ? WhyWhole::quicker_whole
                                                            : WhyWhole::no;
}

WhyWhole why_whole(const Process& process, ExecutableGraph& graph, CUstream stream) {
  if (graph.missed_update || graph.missed_for_good) return WhyWhole::change_not_followed;
  if (graph.must_be_cut) return can_be_cut(graph.obstacle) ? WhyWhole::no : graph.obstacle;
  WhyWhole reason = why_never_cut(process, graph);
  if (reason == WhyWhole::no) reason = graph.obstacle;
  if (reason == WhyWhole::no) reason = why_no_gain(process, graph);
  return reason == WhyWhole::no ? obstacle_on(process, graph, stream) : reason;
}

WhyWhole decide(Process& process, CUgraphExec executable, ExecutableGraph& graph, CUstream stream) {
  if (!std::exchange(graph.is_summed_up, true)) {
    graph.addresses = graph.steps.sorted_addresses();
    graph.obstacle = graph.steps.obstacle();
    process.graphs.set_addresses(executable, graph.addresses);
  }
  const WhyWhole reason = why_whole(process, graph, stream);
  if (std::exchange(graph.logged, reason) != reason) {
    process.services.log.record("graph",
                                {{"kernel", graph.kernel->id}, {"reason", name_of(reason)}});
  }
  return reason;
}

CUresult make_events(const Driver& driver, ExecutableGraph& graph) {
  const DriverScope scope(driver, graph.context);
  for (CUevent* event : {&graph.began, &graph.ended}) {
    if (*event == nullptr) SPILLWAY_TRY(driver.event_create(event, CU_EVENT_DEFAULT));
  }
  return CUDA_SUCCESS;
}

CUresult launch_cut(Process& process, CUgraphExec executable, ExecutableGraph& graph,
                    CUstream stream) {
  const Driver& driver = process.driver;
  SPILLWAY_TRY(make_events(driver, graph));
  const DriverScope scope(driver, graph.context);
  if (!graph.is_awaited) {
    const auto upload = [&](const GraphSteps* /*steps*/) {
      return driver.graph_upload(executable, stream);
    };
    SPILLWAY_TRY(BuildsGraph<0>::run(process, Real<decltype(upload)>{upload}, &graph.steps));
  }
  const CUresult result = submit_steps(process, graph.steps, stream);
  const CUresult recorded = driver.event_record(graph.ended, stream);
  graph.is_timed = false;
  graph.is_awaited = recorded == CUDA_SUCCESS;
  return result != CUDA_SUCCESS ? result : recorded;
}

CUresult launch_whole(const Driver& driver, ExecutableGraph& graph, CUstream stream,
                      bool wants_time, auto call) {
  const bool times = wants_time && !graph.is_timed && make_events(driver, graph) == CUDA_SUCCESS &&
                     driver.event_record(graph.began, stream) == CUDA_SUCCESS;
  SPILLWAY_TRY(call());
  graph.is_awaited = false;
  if (times) graph.is_timed = driver.event_record(graph.ended, stream) == CUDA_SUCCESS;
  return CUDA_SUCCESS;
}

}  // namespace

CUresult launch(Process& process, Real<PFN_cuGraphLaunch_v10000> real, CUgraphExec executable,
                CUstream stream) {
  const auto whole = [&] {
    return Launch<describe::graph>::run(process, real, executable, stream);
  };
  if (process.services.bypass.watchers == 0 && process.graphs.needing_care == 0) return whole();
  CUstream resolved = real.resolve(stream);
  const std::shared_ptr<ExecutableGraph> graph = process.graphs.find(executable);
  if (!graph || process.is_capturing(resolved)) return whole();

  const std::lock_guard lock(graph->mutex);
  const WhyWhole reason = decide(process, executable, *graph, resolved);
  if (reason != WhyWhole::no && graph->must_be_cut) {
    print_line(std::string("cannot launch a graph whose copies were changed while their memory was "
                           "paged, and which now has to run whole: ") +
               name_of(reason));
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  if (graph->is_awaited) SPILLWAY_TRY(process.driver.stream_wait_event(resolved, graph->ended, 0));
  const CUresult result = reason == WhyWhole::no
                              ? launch_cut(process, executable, *graph, resolved)
                              : launch_whole(process.driver, *graph, resolved,
                                             reason == WhyWhole::quicker_whole, whole);
  process.graphs.recount(*graph);
  return result;
}

}  // namespace spillway::graphs
