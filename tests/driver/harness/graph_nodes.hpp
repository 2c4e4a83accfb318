// Graphs that are built by hand.
#pragma once

#include "tests/driver/harness/gpu.hpp"

// The parameters of a node that steps an array.
struct StepNode {
  explicit StepNode(const Array& array) : address(array.address), words(array.words()) {
    parameters = {array.gpu->function("step_words"),
                  kTestBlocks,
                  1,
                  1,
                  kTestThreads,
                  1,
                  1,
                  0,
                  arguments.data()};
  }
  StepNode(const StepNode&) = delete;

  static constexpr std::uint32_t kSalt = 3;
  CUdeviceptr address;
  std::uint64_t words;
  std::uint32_t salt = kSalt;
  std::array<void*, 3> arguments{&address, &words, &salt};
  CUDA_KERNEL_NODE_PARAMS parameters{};
};

// Each node depends on the one before.
struct Chain {
  Chain() {
    MUST(cuGraphCreate(&graph, 0));
    MUST(cuGraphAddEmptyNode(&last, graph, nullptr, 0));
  }

  template <typename Add, typename... Parameters>
  CUgraphNode add(Add add_node, Parameters... parameters) {
    CUgraphNode earlier = last;
    MUST(add_node(&last, graph, &earlier, 1, parameters...));
    return last;
  }

  CUgraphNode step(const Array& array) {
    const StepNode node(array);
    return add(cuGraphAddKernelNode, &node.parameters);
  }

  CUgraph graph = nullptr;
  CUgraphNode last = nullptr;
};

inline CUDA_MEMSET_NODE_PARAMS memset_of(const Array& array, std::uint32_t value) {
  return {array.address, 0, value, sizeof value, array.words(), 1};
}

inline CUDA_MEMCPY3D copy_between(const Array& to, const Array& from) {
  CUDA_MEMCPY3D copy{};
  copy.srcMemoryType = copy.dstMemoryType = CU_MEMORYTYPE_DEVICE;
  copy.srcDevice = from.address;
  copy.dstDevice = to.address;
  copy.WidthInBytes = to.bytes();
  copy.Height = copy.Depth = 1;
  return copy;
}

inline std::vector<CUgraphNode> nodes_of_type(CUgraph graph, CUgraphNodeType wanted) {
  std::size_t count = 0;
  MUST(cuGraphGetNodes(graph, nullptr, &count));
  std::vector<CUgraphNode> nodes(count);
  MUST(cuGraphGetNodes(graph, nodes.data(), &count));
  std::erase_if(nodes, [&](CUgraphNode node) {
    CUgraphNodeType type{};
    MUST(cuGraphNodeGetType(node, &type));
    return type != wanted;
  });
  return nodes;
}
