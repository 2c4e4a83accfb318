// The driver checks the addresses of a graph's copies and memsets while the graph is built, so
// their pages have to be mapped then. It does not look at a kernel's arguments.
#include "interpose/graphs.hpp"
#include "pager/process/graph_reader.hpp"

namespace spillway::graphs {
namespace {

void describe_linear(describe::Call& call, const LinearCopy& copy) {
  describe::touch(call, copy.to, copy.bytes);
  describe::touch(call, copy.from, copy.bytes);
}

// Other nodes hold graphs or addresses that are not read here.
void describe_other(describe::Call& call, CUgraphNodeType type) {
  if (type == CU_GRAPH_NODE_TYPE_BATCH_MEM_OP || type >= CU_GRAPH_NODE_TYPE_CONDITIONAL)
    call.work.unknown_reach = UnknownReach::graph;
}

}  // namespace

void describe_part(describe::Call& call, CUgraph graph) {
  if (!call.watched) return;
  const Driver& driver = call.process.driver;
  for (CUgraphNode node : nodes_of(driver, graph)) {
    CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
    driver.graph_node_get_type(node, &type);
    if (CUDA_MEMCPY3D copy{}; type == CU_GRAPH_NODE_TYPE_MEMCPY &&
                              driver.graph_memcpy_node_get_params(node, &copy) == CUDA_SUCCESS) {
      describe_part(call, &copy);
    } else if (CUDA_MEMSET_NODE_PARAMS fill{};
               type == CU_GRAPH_NODE_TYPE_MEMSET &&
               driver.graph_memset_node_get_params(node, &fill) == CUDA_SUCCESS) {
      describe_part(call, &fill);
    } else if (CUgraph child = nullptr;
               type == CU_GRAPH_NODE_TYPE_GRAPH &&
               driver.graph_child_graph_node_get_graph(node, &child) == CUDA_SUCCESS) {
      describe_part(call, child);
    } else {
      describe_other(call, type);
    }
  }
  // Each node was in bounds when it was made. If its memory is gone, the driver will say so.
  call.overruns = false;
}

void describe_part(describe::Call& call, CUgraphExec executable) {
  const std::shared_ptr<ExecutableGraph> graph =
      call.watched ? call.process.graphs.find(executable) : nullptr;
  if (!graph) return;
  const std::lock_guard lock(graph->mutex);
  if (graph->missed_update || graph->missed_for_good) call.work.unknown_reach = UnknownReach::graph;
  describe_part(call, &graph->steps);
}

void describe_part(describe::Call& call, const GraphSteps* steps) {
  for (const GraphStep& step : steps->in_order) describe_part(call, step);
  call.overruns = false;
}

void describe_part(describe::Call& call, const GraphStep& step) {
  if (const auto* linear = std::get_if<LinearCopy>(&step.action)) describe_linear(call, *linear);
  describe_part(call, std::get_if<CUDA_MEMCPY3D>(&step.action));
  describe_part(call, std::get_if<CUDA_MEMSET_NODE_PARAMS>(&step.action));
  if (std::holds_alternative<std::monostate>(step.action))
    call.work.unknown_reach = UnknownReach::graph;
}

void describe_part(describe::Call& call, const CUgraphNodeParams* any) {
  if (any == nullptr) return;
  if (any->type == CU_GRAPH_NODE_TYPE_MEMCPY) describe_part(call, &any->memcpy.copyParams);
  if (any->type == CU_GRAPH_NODE_TYPE_GRAPH) describe_part(call, any->graph.graph);
  if (any->type == CU_GRAPH_NODE_TYPE_MEMSET) {
    const CUDA_MEMSET_NODE_PARAMS fill = without_context(any->memset);
    describe_part(call, &fill);
  }
  describe_other(call, any->type);
}

void describe_part(describe::Call& call, const CUDA_MEMCPY3D* copy) {
  if (copy == nullptr) return;
  const std::optional<LinearCopy> linear = LinearCopy::of(*copy);
  linear ? describe_linear(call, *linear) : describe::copy_3d(call, copy);
}

void describe_part(describe::Call& call, const CUDA_MEMSET_NODE_PARAMS* fill) {
  if (fill == nullptr) return;
  const Bytes bytes = fill->width * fill->height * fill->elementSize;
  fill->height == 1 ? describe::touch(call, fill->dst, bytes)
                    : describe::touch_rows(call, fill->dst, bytes);
}

void describe_part(describe::Call& call, const CUDA_BATCH_MEM_OP_NODE_PARAMS* /*operations*/) {
  describe_other(call, CU_GRAPH_NODE_TYPE_BATCH_MEM_OP);
}

}  // namespace spillway::graphs
