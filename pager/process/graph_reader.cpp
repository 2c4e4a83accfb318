#include "pager/process/graph_reader.hpp"

#include <algorithm>
#include <string_view>

namespace spillway::graphs {
namespace {

CUfunction function_of(const CUDA_KERNEL_NODE_PARAMS& kernel) {
  return kernel.func != nullptr ? kernel.func : reinterpret_cast<CUfunction>(kernel.kern);
}

std::uint64_t hash_of(const KernelStep& step) {
  std::uint64_t hash = std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(step.arguments.data()), step.arguments.size()});
  const CUlaunchConfig& shape = step.config;
  for (const unsigned extent : {shape.gridDimX, shape.gridDimY, shape.gridDimZ, shape.blockDimX,
                                shape.blockDimY, shape.blockDimZ}) {
    hash = hash_combine(hash, extent);
  }
  return hash_combine(hash, reinterpret_cast<std::uintptr_t>(step.function));
}

// Notes the address if it is paged.
std::optional<CUdevice> add_operand(const Process& process, GraphStep& step, DeviceAddress at) {
  if (process.owner_of(at) != nullptr) step.addresses.push_back(at);
  return device_holding(process, at);
}

class StepReader {
 public:
  StepReader(Process& process, CUcontext context, GraphSteps& steps)
      : process_(process), driver_(process.driver), context_(context), steps_(steps) {}

  // Returns the graph's topology.
  std::uint64_t add_graph(CUgraph graph) {
    const std::vector<CUgraphNode> nodes = nodes_of(driver_, graph);
    std::vector<Neighbours> neighbours(nodes.size());
    std::uint64_t topology = nodes.size();
    if (!read_edges(graph, nodes, neighbours, topology)) {
      add_obstacle(WhyWhole::unreadable_node);
      return topology;
    }
    std::vector<std::size_t> ready;
    for (std::size_t i = nodes.size(); i-- > 0;) {
      if (neighbours[i].unread_before == 0) ready.push_back(i);
    }
    // Depth first, since a branch tends to go on with the same data.
    std::size_t unread = nodes.size();
    for (; !ready.empty(); --unread) {
      steps_.has_branches = steps_.has_branches || ready.size() > 1;
      const std::size_t index = ready.back();
      ready.pop_back();
      topology = hash_combine(topology, add_node(nodes[index]));
      for (const std::size_t next : neighbours[index].after) {
        if (--neighbours[next].unread_before == 0) ready.push_back(next);
      }
    }
    if (unread != 0) add_obstacle(WhyWhole::unreadable_node);
    return topology;
  }

 private:
  struct Neighbours {
    std::size_t unread_before = 0;
    std::vector<std::size_t> after;
  };

  void add_obstacle(WhyWhole reason) { steps_.in_order.push_back({.obstacle = reason}); }

  bool read_edges(CUgraph graph, const std::vector<CUgraphNode>& nodes,
                  std::vector<Neighbours>& neighbours, std::uint64_t& topology) {
    std::size_t count = 0;
    if (driver_.graph_get_nodes(graph, nullptr, &count) != CUDA_SUCCESS || count != nodes.size() ||
        driver_.graph_get_edges(graph, nullptr, nullptr, nullptr, &count) != CUDA_SUCCESS) {
      return false;
    }
    if (count == 0) return true;
    std::vector<CUgraphNode> from(count);
    std::vector<CUgraphNode> to(count);
    std::vector<CUgraphEdgeData> data(count);
    if (driver_.graph_get_edges(graph, from.data(), to.data(), data.data(), &count) != CUDA_SUCCESS)
      return false;
    std::unordered_map<CUgraphNode, std::size_t> index_of;
    for (std::size_t i = 0; i < nodes.size(); ++i) index_of[nodes[i]] = i;
    for (std::size_t i = 0; i < count; ++i) {
      const std::size_t earlier = index_of[from[i]];
      const std::size_t later = index_of[to[i]];
      neighbours[earlier].after.push_back(later);
      ++neighbours[later].unread_before;
      topology = hash_combine(hash_combine(topology, earlier), later);
      // Such an edge is there to make both kernels run at once.
      if (data[i].from_port == CU_GRAPH_KERNEL_NODE_PORT_LAUNCH_ORDER) steps_.has_branches = true;
    }
    return true;
  }

  // Returns what the node adds to its graph's topology.
  std::uint64_t add_node(CUgraphNode node) {
    GraphSteps::Part part{steps_.in_order.size()};
    CUgraphNodeType type = CU_GRAPH_NODE_TYPE_KERNEL;
    driver_.graph_node_get_type(node, &type);
    if (CUgraph child = nullptr;
        type == CU_GRAPH_NODE_TYPE_GRAPH &&
        driver_.graph_child_graph_node_get_graph(node, &child) == CUDA_SUCCESS) {
      part.topology = add_graph(child);
    } else if (type != CU_GRAPH_NODE_TYPE_EMPTY) {
      steps_.in_order.emplace_back(read_step(node, type)).node = node;
    }
    part.count = steps_.in_order.size() - part.first;
    steps_.parts[node] = part;
    return hash_combine(part.topology, type);
  }

  GraphStep read_step(CUgraphNode node, CUgraphNodeType type) {
    switch (type) {
      case CU_GRAPH_NODE_TYPE_KERNEL:
        return read_kernel(node);
      case CU_GRAPH_NODE_TYPE_MEMCPY:
        return read_with(driver_.graph_memcpy_node_get_params, node);
      case CU_GRAPH_NODE_TYPE_MEMSET:
        return read_with(driver_.graph_memset_node_get_params, node);
      case CU_GRAPH_NODE_TYPE_HOST:
        return read_with(driver_.graph_host_node_get_params, node);
      case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
      case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
        return read_event(node, type == CU_GRAPH_NODE_TYPE_WAIT_EVENT);
      default:
        return {.obstacle = WhyWhole::kind_of_node};
    }
  }

  template <typename Parameters>
  GraphStep read_with(CUresult (*get)(CUgraphNode, Parameters*), CUgraphNode node) {
    Parameters parameters{};
    if (get(node, &parameters) != CUDA_SUCCESS) return {.obstacle = WhyWhole::unreadable_node};
    return step_of(process_, parameters);
  }

  GraphStep read_event(CUgraphNode node, bool waits) {
    EventStep event{.waits = waits};
    const auto get =
        waits ? driver_.graph_wait_node_get_event : driver_.graph_record_node_get_event;
    if (get(node, &event.event) != CUDA_SUCCESS) return {.obstacle = WhyWhole::unreadable_node};
    return step_of(process_, event);
  }

  GraphStep read_kernel(CUgraphNode node) {
    CUDA_KERNEL_NODE_PARAMS kernel{};
    if (driver_.graph_kernel_node_get_params(node, &kernel) != CUDA_SUCCESS)
      return {.obstacle = WhyWhole::unreadable_node};
    GraphStep step = step_of(process_, kernel);
    if (kernel.ctx != nullptr ? kernel.ctx != context_ : process_.pagers().size() != 1)
      step.obstacle = WhyWhole::other_context;
    if (step.obstacle == WhyWhole::no)
      step.obstacle = add_attributes(node, std::get<KernelStep>(step.action).attributes);
    return step;
  }

  // Priorities and hints for the caches are left out. They change no result.
  WhyWhole add_attributes(CUgraphNode node, std::vector<CUlaunchAttribute>& attributes) const {
    const auto add_if_set = [&](CUlaunchAttributeID id, auto is_set) {
      CUlaunchAttribute attribute{};
      attribute.id = id;
      if (driver_.graph_kernel_node_get_attribute(node, id, &attribute.value) != CUDA_SUCCESS)
        return false;
      if (is_set(attribute.value)) attributes.push_back(attribute);
      return true;
    };
    using Value = const CUlaunchAttributeValue&;
    add_if_set(CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE,
               [](Value value) { return value.deviceUpdatableKernelNode.deviceUpdatable != 0; });
    if (!attributes.empty()) return WhyWhole::updated_from_device;
    if (!add_if_set(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                    [](Value value) { return value.clusterDim.x != 0; })) {
      return WhyWhole::unreadable_node;
    }
    if (!attributes.empty()) {
      add_if_set(CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE, [](Value value) {
        return value.clusterSchedulingPolicyPreference != CU_CLUSTER_SCHEDULING_POLICY_DEFAULT;
      });
    }
    add_if_set(CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN, [](Value value) {
      return value.memSyncDomain != CU_LAUNCH_MEM_SYNC_DOMAIN_DEFAULT;
    });
    return add_if_set(CU_LAUNCH_ATTRIBUTE_COOPERATIVE,
                      [](Value value) { return value.cooperative != 0; })
               ? WhyWhole::no
               : WhyWhole::unreadable_node;
  }

  Process& process_;
  const Driver& driver_;
  CUcontext context_;
  GraphSteps& steps_;
};

}  // namespace

std::vector<CUgraphNode> nodes_of(const Driver& driver, CUgraph graph) {
  std::size_t count = 0;
  driver.graph_get_nodes(graph, nullptr, &count);
  std::vector<CUgraphNode> nodes(count);
  if (count != 0 && driver.graph_get_nodes(graph, nodes.data(), &count) != CUDA_SUCCESS) return {};
  return nodes;
}

std::optional<CUdevice> device_holding(const Process& process, DeviceAddress address) {
  if (const Pager* pager = process.owner_of(address)) return pager->card().device;
  const auto get = process.driver.pointer_get_attribute;
  unsigned type = 0;
  if (get(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address) != CUDA_SUCCESS) return std::nullopt;
  CUdevice device = GraphStep::kHost;
  if (type != CU_MEMORYTYPE_HOST) get(&device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address);
  return device;
}

GraphSteps read_steps(Process& process, CUgraph graph, CUcontext context) {
  GraphSteps steps;
  const std::uint64_t topology = StepReader(process, context, steps).add_graph(graph);
  steps.parts[nullptr] = {0, steps.in_order.size(), topology};
  return steps;
}

GraphStep step_of(Process& process, const CUDA_KERNEL_NODE_PARAMS& kernel) {
  KernelStep launch{function_of(kernel),
                    {kernel.gridDimX, kernel.gridDimY, kernel.gridDimZ, kernel.blockDimX,
                     kernel.blockDimY, kernel.blockDimZ, kernel.sharedMemBytes}};
  KernelArguments& reader = process.kernel_arguments;
  const auto read =
      reader.read(launch.function, kernel.kernelParams, kernel.extra, launch.arguments);
  if (kernel.kernelParams != nullptr) launch.offsets = reader.offsets(launch.function);
  launch.operands = process.graphs.operands.find(hash_of(launch));
  GraphStep step{.obstacle = read.readable ? WhyWhole::no : WhyWhole::unreadable_node,
                 .may_wait = !read.kernel->origin.is_known && !launch.operands};
  process.find_pointers(launch.arguments, 1, step.addresses);
  step.action = std::move(launch);
  return step;
}

GraphStep step_of(Process& process, const CUDA_MEMCPY3D& copy) {
  GraphStep step{copy};
  const auto side = [&](CUmemorytype type, const void* host, CUdeviceptr device) {
    if (type == CU_MEMORYTYPE_ARRAY) return std::optional<CUdevice>(0);
    return add_operand(process, step,
                       type == CU_MEMORYTYPE_HOST ? reinterpret_cast<DeviceAddress>(host) : device);
  };
  const auto to = side(copy.dstMemoryType, copy.dstHost, copy.dstDevice);
  const auto from = side(copy.srcMemoryType, copy.srcHost, copy.srcDevice);
  // On a stream, these copies are made during the call and not in their turn.
  if (!to || !from || (to == GraphStep::kHost && from == GraphStep::kHost)) {
    step.obstacle = WhyWhole::copy_of_host_memory;
  } else if (const std::optional<LinearCopy> linear = LinearCopy::of(copy)) {
    step.action = *linear;
    if (linear->bytes != 0) step.devices = {*to, *from};
  }
  return step;
}

GraphStep step_of(Process& process, const CUDA_MEMSET_NODE_PARAMS& fill) {
  GraphStep step{fill};
  const std::optional<CUdevice> device = add_operand(process, step, fill.dst);
  const bool is_element = fill.elementSize == 1 || fill.elementSize == 2 || fill.elementSize == 4;
  if (device && is_element && fill.dst % fill.elementSize == 0 && fill.height == 1 &&
      fill.width != 0) {
    step.devices = {*device, *device};
  }
  return step;
}

GraphStep step_of(Process& /*process*/, const CUDA_HOST_NODE_PARAMS& call) {
  return {.action = call, .may_wait = true};
}

GraphStep step_of(Process& process, const EventStep& event) {
  process.graphs.events.add(event.event);
  return {event};
}

WhyWhole why_never_cut(const Process& process, const ExecutableGraph& graph) {
  if (graph.context == nullptr) return WhyWhole::other_context;
  // Its kernels may launch that graph, which only a graph's kernels can.
  return process.graphs.any_for_device_launch ? WhyWhole::launch_from_device : WhyWhole::no;
}

void note_if_captured(Process& process, CUfunction function, CUstream stream,
                      const std::optional<NamedOperands>& operands) {
  const Driver& driver = process.driver;
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUgraphNode* last = nullptr;
  const CUgraphEdgeData* edges = nullptr;
  std::size_t count = 0;
  CUDA_KERNEL_NODE_PARAMS node{};
  if (driver.stream_get_capture_info(stream, &status, nullptr, nullptr, &last, &edges, &count) !=
          CUDA_SUCCESS ||
      status != CU_STREAM_CAPTURE_STATUS_ACTIVE || count != 1 ||
      driver.graph_kernel_node_get_params(*last, &node) != CUDA_SUCCESS) {
    return;
  }
  // For a CUkernel, the node holds the context's function, which no hook has handed out.
  if (function_of(node) != function) process.code.add_function(function_of(node), function);
  if (!operands) return;
  if (const GraphStep step = step_of(process, node); step.obstacle == WhyWhole::no)
    process.graphs.operands.add(hash_of(std::get<KernelStep>(step.action)), *operands);
}

}  // namespace spillway::graphs
