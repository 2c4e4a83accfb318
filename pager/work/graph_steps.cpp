#include "pager/work/graph_steps.hpp"

#include <algorithm>

namespace spillway {

const char* name_of(WhyWhole reason) {
  constexpr std::array kNames{"cut",
                              "fits the budget",
                              "nothing moves",
                              "quicker whole",
                              "kind of node",
                              "copy of host memory",
                              "parallel branches",
                              "unreadable node",
                              "other context",
                              "shared memory",
                              "change not followed",
                              "updated from the device",
                              "launch from the device"};
  return kNames.at(static_cast<std::size_t>(reason));
}

std::optional<LinearCopy> LinearCopy::of(const CUDA_MEMCPY3D& copy) {
  if (copy.Height != 1 || copy.Depth != 1 || (copy.srcY | copy.srcZ | copy.dstY | copy.dstZ) != 0 ||
      copy.srcMemoryType == CU_MEMORYTYPE_ARRAY || copy.dstMemoryType == CU_MEMORYTYPE_ARRAY) {
    return std::nullopt;
  }
  const auto start = [](CUmemorytype type, const void* host, CUdeviceptr device) {
    return type == CU_MEMORYTYPE_HOST ? reinterpret_cast<DeviceAddress>(host) : device;
  };
  return LinearCopy{start(copy.dstMemoryType, copy.dstHost, copy.dstDevice) + copy.dstXInBytes,
                    start(copy.srcMemoryType, copy.srcHost, copy.srcDevice) + copy.srcXInBytes,
                    copy.WidthInBytes};
}

std::optional<LinearCopy> GraphStep::linear_copy() const {
  if (const auto* linear = std::get_if<LinearCopy>(&action)) return *linear;
  const auto* copy = std::get_if<CUDA_MEMCPY3D>(&action);
  return copy != nullptr ? LinearCopy::of(*copy) : std::nullopt;
}

std::optional<std::span<GraphStep>> GraphSteps::of(CUgraphNode node) {
  const auto found = parts.find(node);
  if (found == parts.end()) return std::nullopt;
  return std::span(in_order).subspan(found->second.first, found->second.count);
}

std::optional<std::span<GraphStep>> GraphSteps::paired(CUgraphNode node, const GraphSteps& fresh) {
  const auto own = of(node);
  const bool pairs = own && own->size() == fresh.in_order.size() &&
                     parts.at(node).topology == fresh.parts.at(nullptr).topology;
  return pairs ? own : std::nullopt;
}

WhyWhole GraphSteps::obstacle() const {
  bool may_wait = false;
  for (const GraphStep& step : in_order) {
    if (!step.is_enabled) continue;
    if (step.obstacle != WhyWhole::no) return step.obstacle;
    may_wait = may_wait || step.may_wait;
  }
  return has_branches && may_wait ? WhyWhole::parallel_branches : WhyWhole::no;
}

std::vector<DeviceAddress> GraphSteps::sorted_addresses() const {
  std::vector<DeviceAddress> all;
  for (const GraphStep& step : in_order) {
    if (step.is_enabled) all.insert(all.end(), step.addresses.begin(), step.addresses.end());
  }
  std::ranges::sort(all);
  all.erase(std::unique(all.begin(), all.end()), all.end());
  return all;
}

}  // namespace spillway
