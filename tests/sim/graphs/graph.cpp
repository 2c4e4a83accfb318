// Building graphs by hand, and asking what is in them.
#include "tests/sim/graphs/graph.hpp"

#include <atomic>
#include <cstring>
#include <random>
#include <span>

#include "tests/sim/core/context.hpp"
#include "tests/sim/core/entry.hpp"

namespace sim {
namespace {

using Graph = std::vector<CUgraphNode>;
struct Graphs : HandleTable<CUgraph, Graph, CUDA_ERROR_INVALID_VALUE> {};
using Nodes = HandleTable<CUgraphNode, Node, CUDA_ERROR_INVALID_VALUE>;

CUgraph clone_of(CUgraph graph) {
  std::vector<Node> nodes;
  for (CUgraphNode node : node_handles(graph)) nodes.push_back(*the<Nodes>().at(node));
  return new_graph(nodes);
}

// A child graph is cloned, and belongs to the node.
CUgraphNode append(Graph& graph, Node node) {
  if (auto* child = std::get_if<CUgraph>(&node.description)) *child = clone_of(*child);
  return graph.emplace_back(the<Nodes>().add(std::make_shared<Node>(std::move(node))));
}

void create_graph(CUgraph* graph, unsigned flags) {
  require(graph != nullptr && flags == 0);
  *graph = new_graph({});
}

void clone_graph(CUgraph* clone, CUgraph graph) { output(clone) = clone_of(graph); }

void destroy_graph(CUgraph graph) {
  for (CUgraphNode handle : node_handles(graph)) {
    const auto node = the<Nodes>().at(handle);
    if (const auto* child = std::get_if<CUgraph>(&node->description)) destroy_graph(*child);
    the<Nodes>().remove(handle);
  }
  the<Graphs>().remove(graph);
}

template <auto kMake, typename... Given>
void add_node(CUgraphNode* node, CUgraph handle, const CUgraphNode* dependencies, std::size_t count,
              Given... given) {
  const auto graph = the<Graphs>().at(handle);
  require(node != nullptr && (dependencies != nullptr || count == 0));
  Node added = kMake(given...);
  for (CUgraphNode earlier : std::span(dependencies, count)) {
    added.after.push_back(std::ranges::find(*graph, earlier) - graph->begin());
    require(added.after.back() < graph->size());
  }
  *node = append(*graph, std::move(added));
}

template <auto kMake, typename Given>
void set_node(CUgraphNode handle, Given given) {
  set_parameters(*the<Nodes>().at(handle), kMake(given));
}

Node empty_node() { return {CU_GRAPH_NODE_TYPE_EMPTY}; }

void list_nodes(CUgraph handle, CUgraphNode* nodes, std::size_t* count) {
  const Graph graph = node_handles(handle);
  if (nodes == nullptr) {
    output(count) = graph.size();
    return;
  }
  std::fill_n(nodes, output(count), nullptr);
  *count = std::min(*count, graph.size());
  std::copy_n(graph.begin(), *count, nodes);
}

void list_edges(CUgraph handle, CUgraphNode* from, CUgraphNode* to, CUgraphEdgeData* data,
                std::size_t* count) {
  const Graph graph = node_handles(handle);
  const std::size_t room = from == nullptr ? 0 : output(count);
  std::size_t found = 0;
  for (CUgraphNode node : graph) {
    for (const std::size_t earlier : the<Nodes>().at(node)->after) {
      if (found < room) {
        from[found] = graph[earlier];
        to[found] = node;
        if (data != nullptr) data[found] = {};
      }
      ++found;
    }
  }
  output(count) = from == nullptr ? found : std::min(found, room);
}

void get_node_attribute(CUgraphNode node, CUlaunchAttributeID id, CUlaunchAttributeValue* value) {
  output(value) = the<Nodes>().at(node)->attributes[id];
}

void set_node_attribute(CUgraphNode node, CUlaunchAttributeID id,
                        const CUlaunchAttributeValue* value) {
  the<Nodes>().at(node)->attributes[id] = output(value);
}

// User objects are accepted, and never destroyed.
void create_user_object(CUuserObject* object) {
  output(object) = reinterpret_cast<CUuserObject>(next_id());
}

void retain_user_object(CUgraph graph, CUuserObject object) {
  require(the<Graphs>().at(graph) && object != nullptr);
}

void node_type(CUgraphNode node, CUgraphNodeType* type) {
  output(type) = the<Nodes>().at(node)->type;
}

template <typename Description>
void describe_node(CUgraphNode node, Description* description) {
  output(description) = output(std::get_if<Description>(&the<Nodes>().at(node)->description));
}

template <typename Parameters>
void describe_kernel_node(CUgraphNode node, Parameters* parameters) {
  std::shared_ptr<KernelCall> call;
  describe_node(node, &call);
  std::memcpy(&output(parameters), &call->parameters, sizeof *parameters);
}

}  // namespace

CUgraph new_graph(const std::vector<Node>& nodes) {
  const auto graph = std::make_shared<Graph>();
  for (const Node& node : nodes) append(*graph, node);
  return the<Graphs>().add(graph);
}

CUgraphNode append_to_chain(CUgraph graph, Node node) {
  Graph& nodes = *the<Graphs>().at(graph);
  if (!nodes.empty()) node.after = {nodes.size() - 1};
  return append(nodes, std::move(node));
}

void set_parameters(Node& node, Node changed) {
  require(changed.type == node.type);
  node.work = std::move(changed.work);
  node.description = std::move(changed.description);
  node.operand_kinds = std::move(changed.operand_kinds);
  node.children = std::move(changed.children);
}

void run_graph(const std::vector<Node>& nodes) {
  static std::atomic<unsigned> runs = 0;
  std::mt19937 random(runs++);
  std::vector<std::size_t> unfinished(nodes.size());
  std::vector<std::vector<std::size_t>> dependents(nodes.size());
  std::vector<std::size_t> ready;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    unfinished[i] = nodes[i].after.size();
    for (const std::size_t earlier : nodes[i].after) dependents[earlier].push_back(i);
    if (unfinished[i] == 0) ready.push_back(i);
  }
  while (!ready.empty()) {
    std::swap(ready[random() % ready.size()], ready.back());
    const std::size_t chosen = ready.back();
    ready.pop_back();
    if (nodes[chosen].work && nodes[chosen].enabled) nodes[chosen].work();
    if (!nodes[chosen].children.empty()) run_graph(nodes[chosen].children);
    for (const std::size_t next : dependents[chosen]) {
      if (--unfinished[next] == 0) ready.push_back(next);
    }
  }
}

std::vector<CUgraphNode> node_handles(CUgraph graph) { return *the<Graphs>().at(graph); }

Node snapshot(CUgraphNode node) {
  Node now = *the<Nodes>().at(node);
  now.origin = node;
  if (const auto* child = std::get_if<CUgraph>(&now.description))
    set_parameters(now, child_node(*child));
  if (const auto* copy = std::get_if<CUDA_MEMCPY3D>(&now.description))
    copy_node(copy);  // its operands must still be mapped
  return now;
}

Node child_node(CUgraph graph) {
  std::vector<Node> nodes;
  for (CUgraphNode node : node_handles(graph)) {
    require(nodes.emplace_back(snapshot(node)).type != CU_GRAPH_NODE_TYPE_MEM_ALLOC,
            CUDA_ERROR_NOT_SUPPORTED);
  }
  return {.type = CU_GRAPH_NODE_TYPE_GRAPH, .description = graph, .children = std::move(nodes)};
}

#define SIM_KERNEL_NODES(suffix, version, Parameters)                    \
  SIM_ENTRY("cuGraphAddKernelNode", suffix, version, context,            \
            (add_node<kernel_node_from<Parameters>, const Parameters*>)) \
  SIM_ENTRY("cuGraphKernelNodeSetParams", suffix, version, context,      \
            (set_node<kernel_node_from<Parameters>, const Parameters*>)) \
  SIM_ENTRY("cuGraphKernelNodeGetParams", suffix, version, init, describe_kernel_node<Parameters>)
SIM_KERNEL_NODES("", 10000, CUDA_KERNEL_NODE_PARAMS_v1)
SIM_KERNEL_NODES("_v2", 12000, CUDA_KERNEL_NODE_PARAMS_v2)

SIM_ENTRY("cuGraphCreate", "", 10000, init, create_graph)
SIM_ENTRY("cuGraphClone", "", 10000, init, clone_graph)
SIM_ENTRY("cuGraphDestroy", "", 10000, init, destroy_graph)
SIM_ENTRY("cuGraphAddEmptyNode", "", 10000, init, add_node<empty_node>)
SIM_ENTRY("cuGraphAddChildGraphNode", "", 10000, init, (add_node<child_node, CUgraph>))
SIM_ENTRY("cuGraphAddMemcpyNode", "", 10000, init, (add_node<copy_node, const CUDA_MEMCPY3D*>))
SIM_ENTRY("cuGraphAddMemsetNode", "", 10000, init,
          (add_node<memset_node, const CUDA_MEMSET_NODE_PARAMS*>))
SIM_ENTRY("cuGraphAddHostNode", "", 10000, init,
          (add_node<host_node, const CUDA_HOST_NODE_PARAMS*>))
SIM_ENTRY("cuGraphAddEventRecordNode", "", 11010, init,
          (add_node<event_node<CU_GRAPH_NODE_TYPE_EVENT_RECORD>, CUevent>))
SIM_ENTRY("cuGraphAddEventWaitNode", "", 11010, init,
          (add_node<event_node<CU_GRAPH_NODE_TYPE_WAIT_EVENT>, CUevent>))
SIM_ENTRY("cuGraphHostNodeGetParams", "", 10000, init, describe_node<CUDA_HOST_NODE_PARAMS>)
SIM_ENTRY("cuGraphEventRecordNodeGetEvent", "", 11010, init, describe_node<CUevent>)
SIM_ENTRY("cuGraphEventWaitNodeGetEvent", "", 11010, init, describe_node<CUevent>)
SIM_ENTRY("cuGraphMemcpyNodeSetParams", "", 10000, init,
          (set_node<copy_node, const CUDA_MEMCPY3D*>))
SIM_ENTRY("cuGraphMemsetNodeSetParams", "", 10000, init,
          (set_node<memset_node, const CUDA_MEMSET_NODE_PARAMS*>))
SIM_ENTRY("cuGraphGetNodes", "", 10000, init, list_nodes)
SIM_ENTRY("cuGraphGetEdges", "_v2", 12030, init, list_edges)
SIM_ENTRY("cuGraphKernelNodeGetAttribute", "", 11000, init, get_node_attribute)
SIM_ENTRY("cuGraphKernelNodeSetAttribute", "", 11000, init, set_node_attribute)
SIM_ENTRY("cuUserObjectCreate", "", 11030, init, create_user_object)
SIM_ENTRY("cuGraphRetainUserObject", "", 11030, init, retain_user_object)
SIM_ENTRY("cuGraphNodeGetType", "", 10000, init, node_type)
SIM_ENTRY("cuGraphMemcpyNodeGetParams", "", 10000, init, describe_node<CUDA_MEMCPY3D>)
SIM_ENTRY("cuGraphMemsetNodeGetParams", "", 10000, init, describe_node<CUDA_MEMSET_NODE_PARAMS>)
SIM_ENTRY("cuGraphChildGraphNodeGetGraph", "", 10000, init, describe_node<CUgraph>)

}  // namespace sim
