// A graph lists its nodes in the order of their making, so a node depends only on earlier ones.
#pragma once

#include <cstring>

#include "tests/sim/core/context.hpp"
#include "tests/sim/graphs/node.hpp"

namespace sim {

CUgraph new_graph(const std::vector<Node>& nodes);
// The node depends on the one that was the last.
CUgraphNode append_to_chain(CUgraph graph, Node node);
std::vector<CUgraphNode> node_handles(CUgraph graph);

// A copy that later changes to the node, or to its child graph, do not affect.
Node snapshot(CUgraphNode node);

// Runs the graph as it is now.
Node child_node(CUgraph graph);

template <CUgraphNodeType kType>
Node event_node(CUevent event) {
  return {kType, nullptr, event};
}

// Keeps the node's edges, its attributes and whether it is enabled.
void set_parameters(Node& node, Node changed);

// The first form of the kernel node calls takes a prefix of today's parameters.
template <typename Parameters>
Node kernel_node_from(const Parameters* given) {
  CUDA_KERNEL_NODE_PARAMS parameters{};
  std::memcpy(&parameters, &output(given), sizeof *given);
  return kernel_node(parameters, current_context());
}

}  // namespace sim
