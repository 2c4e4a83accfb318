// Reads a graph's nodes as steps that do exactly the same on a stream, or that say why none would.
#pragma once

#include "pager/process/process.hpp"

namespace spillway::graphs {

std::vector<CUgraphNode> nodes_of(const Driver& driver, CUgraph graph);

// Where the program takes the memory to be. Empty for pageable memory, which the driver does not
// know.
std::optional<CUdevice> device_holding(const Process& process, DeviceAddress address);

// `context` is the one that the steps will run in.
GraphSteps read_steps(Process& process, CUgraph graph, CUcontext context);

// A kernel's attributes are not among its parameters, so this leaves them out.
GraphStep step_of(Process& process, const CUDA_KERNEL_NODE_PARAMS& kernel);
GraphStep step_of(Process& process, const CUDA_MEMCPY3D& copy);
GraphStep step_of(Process& process, const CUDA_MEMSET_NODE_PARAMS& fill);
GraphStep step_of(Process& process, const CUDA_HOST_NODE_PARAMS& call);
GraphStep step_of(Process& process, const EventStep& event);

inline CUDA_MEMSET_NODE_PARAMS without_context(const CUDA_MEMSET_NODE_PARAMS_v2& fill) {
  return {fill.dst, fill.pitch, fill.value, fill.elementSize, fill.width, fill.height};
}

// What keeps the graph whole, whatever its steps are.
WhyWhole why_never_cut(const Process& process, const ExecutableGraph& graph);

// If the launch that has just returned made a node, notes what the node does not keep.
void note_if_captured(Process& process, CUfunction function, CUstream stream,
                      const std::optional<NamedOperands>& operands);

}  // namespace spillway::graphs
