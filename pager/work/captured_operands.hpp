// A graph's node does not keep the cuBLAS call that it was captured in, so this does.
#pragma once

#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "pager/driver/address_space.hpp"

namespace spillway {

// What the library call that launched a kernel was given.
struct NamedOperands {
  std::vector<Span> spans;
  std::vector<DeviceAddress> pointers;

  bool operator==(const NamedOperands&) const = default;
};

// The operands of captured kernels, by a hash of the node's function, shape and arguments. So they
// follow a node into clones and parent graphs, and not past a change to it. Thread-safe.
class CapturedOperands {
 public:
  void add(std::uint64_t node, const NamedOperands& operands) {
    const std::lock_guard lock(mutex_);
    if (by_node_.size() >= kMostNodes) by_node_.clear();
    std::optional<NamedOperands>& known = by_node_.try_emplace(node, operands).first->second;
    // Two calls gave the same node, and a graph may hold either.
    if (known != operands) known.reset();
  }

  [[nodiscard]] std::optional<NamedOperands> find(std::uint64_t node) {
    const std::lock_guard lock(mutex_);
    const auto found = by_node_.find(node);
    return found == by_node_.end() ? std::nullopt : found->second;
  }

 private:
  static constexpr std::size_t kMostNodes = std::size_t{1} << 16U;  // about 12 MiB

  std::mutex mutex_;
  std::unordered_map<std::uint64_t, std::optional<NamedOperands>> by_node_;
};

}  // namespace spillway
