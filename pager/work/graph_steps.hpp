// A copy of an executable graph's nodes, from which they can be submitted one at a time.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <unordered_map>
#include <variant>
#include <vector>

#include "pager/work/captured_operands.hpp"

namespace spillway {

// Why a launch of a graph is not cut. The log gives the names.
enum class WhyWhole : std::uint8_t {
  no,
  fits_the_budget,
  nothing_moves,
  quicker_whole,
  kind_of_node,
  copy_of_host_memory,
  parallel_branches,
  unreadable_node,
  other_context,
  shared_memory,
  change_not_followed,
  updated_from_device,
  launch_from_device,
};
const char* name_of(WhyWhole reason);

// If there is no other way. CUDA does not promise that branches run at once.
inline bool can_be_cut(WhyWhole obstacle) {
  return obstacle == WhyWhole::no || obstacle == WhyWhole::parallel_branches;
}

struct KernelStep {
  CUfunction function = nullptr;
  CUlaunchConfig config{};  // without its stream and attributes
  std::vector<CUlaunchAttribute> attributes;
  std::vector<std::byte> arguments;
  std::vector<std::size_t> offsets;  // of each argument; empty if they were given as one buffer
  std::optional<NamedOperands> operands;
};

// A copy of one row, without arrays.
struct LinearCopy {
  DeviceAddress to = 0;
  DeviceAddress from = 0;
  Bytes bytes = 0;

  static std::optional<LinearCopy> of(const CUDA_MEMCPY3D& copy);
};

struct EventStep {
  CUevent event = nullptr;
  bool waits = false;
};

struct GraphStep {
  static constexpr CUdevice kHost = -1;

  std::variant<std::monostate, KernelStep, LinearCopy, CUDA_MEMCPY3D, CUDA_MEMSET_NODE_PARAMS,
               CUDA_HOST_NODE_PARAMS, EventStep>
      action;
  WhyWhole obstacle = WhyWhole::no;
  std::vector<DeviceAddress> addresses;  // the paged ones that it names
  bool may_wait = false;                 // for a step of another branch, as a collective does
  // For a transfer of one row: where the program takes its destination and source to be.
  std::optional<std::array<CUdevice, 2>> devices;
  CUgraphNode node = nullptr;  // that it was read from, or that the executable was made from
  bool is_enabled = true;
  bool is_missing_from_driver = false;  // which refused the change that led to it

  // Also if it touches pageable memory.
  [[nodiscard]] std::optional<LinearCopy> linear_copy() const;
};

struct GraphSteps {
  // The steps of one node: several for a child graph, and none for an empty node.
  struct Part {
    std::size_t first = 0;
    std::size_t count = 0;
    // Of a child graph's node types and edges, in their order. Equal ones pair node by node.
    std::uint64_t topology = 0;
  };

  std::vector<GraphStep> in_order;              // one that the edges allow
  std::unordered_map<CUgraphNode, Part> parts;  // null stands for the whole graph
  bool has_branches = false;

  // Both are empty if the node is not known. The second is, too, if `fresh` does not pair with it.
  [[nodiscard]] std::optional<std::span<GraphStep>> of(CUgraphNode node);
  [[nodiscard]] std::optional<std::span<GraphStep>> paired(CUgraphNode node,
                                                           const GraphSteps& fresh);
  [[nodiscard]] WhyWhole obstacle() const;
  [[nodiscard]] std::vector<DeviceAddress> sorted_addresses() const;
};

}  // namespace spillway
