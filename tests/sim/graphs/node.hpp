// One operation, as a stream runs it and as a graph describes it.
#pragma once

#include <cuda.h>

#include <functional>
#include <map>
#include <memory>
#include <variant>
#include <vector>

namespace sim {

// Runs on a stream's thread without the driver's lock.
using Work = std::function<void()>;

struct GraphAllocation;

// Owns the values that `parameters.kernelParams` points to.
struct KernelCall {
  CUDA_KERNEL_NODE_PARAMS parameters;
  std::vector<std::uint64_t> arguments;  // in words, so that they can be searched for addresses
  std::vector<void*> pointers;
};

enum class MemoryKind : std::uint8_t { device, host, mixed, pinned };

struct Node {
  CUgraphNodeType type;
  Work work;
  std::variant<std::monostate, std::shared_ptr<KernelCall>, CUDA_MEMCPY3D, CUDA_MEMSET_NODE_PARAMS,
               CUgraph, std::shared_ptr<GraphAllocation>, CUDA_HOST_NODE_PARAMS, CUevent>
      description;
  std::map<CUlaunchAttributeID, CUlaunchAttributeValue> attributes;
  std::vector<std::size_t> after;  // the earlier nodes of its graph that it depends on
  bool enabled = true;
  // Where the operands of its copies lay when it was made. An executable cannot change that.
  std::vector<MemoryKind> operand_kinds;
  std::vector<Node> children;    // of a child graph
  CUgraphNode origin = nullptr;  // of a snapshot
};

struct Context;

// Each refuses what the same call on a stream would.
Node kernel_node(const CUDA_KERNEL_NODE_PARAMS& parameters, Context& context);
Node copy_node(const CUDA_MEMCPY3D* copy);
Node memset_node(const CUDA_MEMSET_NODE_PARAMS* parameters);
Node host_node(const CUDA_HOST_NODE_PARAMS* parameters);

// An event node does no work of its own. Its event is awaited before the whole launch, or recorded
// after it.
void await_event(CUstream stream_handle, CUevent handle);
void record_event(CUevent handle, CUstream stream_handle);

// In a random order that the edges allow. A process always draws the same orders.
void run_graph(const std::vector<Node>& nodes);

}  // namespace sim
