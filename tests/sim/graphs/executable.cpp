// Instantiated graphs: launching and updating them.
#include "tests/sim/core/entry.hpp"
#include "tests/sim/graphs/capture.hpp"
#include "tests/sim/graphs/graph.hpp"
#include "tests/sim/graphs/graph_memory.hpp"

namespace sim {
namespace {

struct Executable {
  std::vector<Node> nodes;
  cuuint64_t flags = 0;
  Milestones last_launch;
};
using Executables = HandleTable<CUgraphExec, Executable, CUDA_ERROR_INVALID_VALUE>;

Executable executable_from(CUgraph graph) {
  Executable executable;
  for (CUgraphNode node : node_handles(graph)) executable.nodes.push_back(snapshot(node));
  return executable;
}

void instantiate(CUgraphExec* handle, CUgraph graph) {
  require(handle != nullptr);
  *handle = the<Executables>().add(std::make_shared<Executable>(executable_from(graph)));
}

void instantiate_with_flags(CUgraphExec* handle, CUgraph graph, cuuint64_t flags) {
  instantiate(handle, graph);
  the<Executables>().at(*handle)->flags = flags;
}

void executable_flags(CUgraphExec handle, cuuint64_t* flags) {
  output(flags) = the<Executables>().at(handle)->flags;
}

void destroy_executable(CUgraphExec handle) { the<Executables>().remove(handle); }

void upload_graph(CUgraphExec handle, CUstream stream) {
  submit(stream_of(stream), nullptr, the<Executables>().at(handle)->last_launch);
}

void launch_graph(CUgraphExec handle, CUstream stream_handle) {
  const auto executable = the<Executables>().at(handle);
  const auto stream = stream_of(stream_handle);
  refuse_if_capturing(*stream);
  commit_graph_memory(executable->nodes);
  for (const Node& node : executable->nodes) {
    if (node.type == CU_GRAPH_NODE_TYPE_WAIT_EVENT)
      await_event(stream_handle, std::get<CUevent>(node.description));
  }
  submit(
      stream, [nodes = executable->nodes] { run_graph(nodes); }, executable->last_launch);
  for (const Node& node : executable->nodes) {
    if (node.type == CU_GRAPH_NODE_TYPE_EVENT_RECORD)
      record_event(std::get<CUevent>(node.description), stream_handle);
  }
  executable->last_launch = {{stream, stream->submitted}};
}

CUgraphExecUpdateResult compare(const std::vector<Node>& old, const std::vector<Node>& changed) {
  if (old.size() != changed.size()) return CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
  return std::ranges::equal(old, changed, {}, &Node::type, &Node::type)
             ? CU_GRAPH_EXEC_UPDATE_SUCCESS
             : CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED;
}

bool is_same_copy(const Node& one, const Node& other) {
  const auto* first = std::get_if<CUDA_MEMCPY3D>(&one.description);
  const auto* second = std::get_if<CUDA_MEMCPY3D>(&other.description);
  return first != nullptr && second != nullptr && first->srcDevice == second->srcDevice &&
         first->dstDevice == second->dstDevice && first->WidthInBytes == second->WidthInBytes &&
         first->srcHost == second->srcHost && first->dstHost == second->dstHost;
}

// The copy in `changed` whose operands are of another kind, if any.
const Node* refused_in(const Node& old, const Node& changed) {
  if (changed.operand_kinds != old.operand_kinds && !is_same_copy(changed, old)) return &changed;
  if (changed.children.size() != old.children.size()) return &changed;
  for (std::size_t i = 0; i < old.children.size(); ++i) {
    if (const Node* refused = refused_in(old.children[i], changed.children[i])) return refused;
  }
  return nullptr;
}

// The program goes on naming nodes by those that the executable was made from.
void keep_identity(const Node& old, Node& changed) {
  changed.origin = old.origin;
  changed.enabled = old.enabled;
  for (std::size_t i = 0; i < old.children.size(); ++i)
    keep_identity(old.children[i], changed.children[i]);
}

void update_v1(CUgraphExec handle, CUgraph graph, CUgraphNode* culprit,
               CUgraphExecUpdateResult* result) {
  const auto executable = the<Executables>().at(handle);
  std::vector<Node> changed = executable_from(graph).nodes;
  output(culprit) = nullptr;
  output(result) = compare(executable->nodes, changed);
  for (std::size_t i = 0; i < changed.size() && *result == CU_GRAPH_EXEC_UPDATE_SUCCESS; ++i) {
    const Node* refused = refused_in(executable->nodes[i], changed[i]);
    if (refused == nullptr) continue;
    *culprit = refused->origin;
    *result = CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED;
  }
  require(*result == CU_GRAPH_EXEC_UPDATE_SUCCESS, CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
  for (std::size_t i = 0; i < changed.size(); ++i) keep_identity(executable->nodes[i], changed[i]);
  executable->nodes = std::move(changed);
}

void update(CUgraphExec handle, CUgraph graph, CUgraphExecUpdateResultInfo* info) {
  output(info) = {};
  update_v1(handle, graph, &info->errorNode, &info->result);
}

Node* find_node(std::vector<Node>& nodes, CUgraphNode origin) {
  for (Node& node : nodes) {
    if (node.origin == origin) return &node;
    if (Node* nested = find_node(node.children, origin)) return nested;
  }
  return nullptr;
}

Node& node_in(CUgraphExec handle, CUgraphNode origin) {
  Node* found = find_node(the<Executables>().at(handle)->nodes, origin);
  require(found != nullptr);
  return *found;
}

template <auto kMake, typename Given>
void update_node(CUgraphExec handle, CUgraphNode origin, Given given) {
  Node& node = node_in(handle, origin);
  Node changed = kMake(given);
  require(refused_in(node, changed) == nullptr);
  keep_identity(node, changed);
  set_parameters(node, std::move(changed));
}

void enable_node(CUgraphExec handle, CUgraphNode origin, unsigned is_enabled) {
  node_in(handle, origin).enabled = is_enabled != 0;
}

template <typename Parameters>
constexpr auto kUpdateKernel = update_node<kernel_node_from<Parameters>, const Parameters*>;

}  // namespace

SIM_ENTRY("cuGraphInstantiate", "", 10000, context, instantiate)
SIM_ENTRY("cuGraphInstantiate", "_v2", 11000, context, instantiate)
SIM_ENTRY("cuGraphInstantiateWithFlags", "", 11040, context, instantiate_with_flags)
SIM_ENTRY("cuGraphExecGetFlags", "", 12000, init, executable_flags)
SIM_ENTRY("cuGraphNodeSetEnabled", "", 11060, init, enable_node)
SIM_PTSZ("cuGraphInstantiateWithParams", "", 12000, instantiate)
SIM_PTSZ("cuGraphUpload", "", 11010, upload_graph)
SIM_PTSZ("cuGraphLaunch", "", 10000, launch_graph)
SIM_ENTRY("cuGraphExecDestroy", "", 10000, init, destroy_executable)
SIM_ENTRY("cuGraphExecUpdate", "", 10020, init, update_v1)
SIM_ENTRY("cuGraphExecUpdate", "_v2", 12000, init, update)
SIM_ENTRY("cuGraphExecKernelNodeSetParams", "", 10010, context,
          kUpdateKernel<CUDA_KERNEL_NODE_PARAMS_v1>)
SIM_ENTRY("cuGraphExecKernelNodeSetParams", "_v2", 12000, context,
          kUpdateKernel<CUDA_KERNEL_NODE_PARAMS_v2>)
SIM_ENTRY("cuGraphExecMemcpyNodeSetParams", "", 10020, init,
          (update_node<copy_node, const CUDA_MEMCPY3D*>))
SIM_ENTRY("cuGraphExecMemsetNodeSetParams", "", 10020, init,
          (update_node<memset_node, const CUDA_MEMSET_NODE_PARAMS*>))
SIM_ENTRY("cuGraphExecHostNodeSetParams", "", 10020, init,
          (update_node<host_node, const CUDA_HOST_NODE_PARAMS*>))
SIM_ENTRY("cuGraphExecEventRecordNodeSetEvent", "", 11010, init,
          (update_node<event_node<CU_GRAPH_NODE_TYPE_EVENT_RECORD>, CUevent>))
SIM_ENTRY("cuGraphExecEventWaitNodeSetEvent", "", 11010, init,
          (update_node<event_node<CU_GRAPH_NODE_TYPE_WAIT_EVENT>, CUevent>))
SIM_ENTRY("cuGraphExecChildGraphNodeSetParams", "", 11010, init, (update_node<child_node, CUgraph>))

}  // namespace sim
