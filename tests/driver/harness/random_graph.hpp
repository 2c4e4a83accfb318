// A graph of every kind of work on arrays, beside what it should do to them.
#pragma once

#include <random>

#include "tests/driver/harness/graph_nodes.hpp"

// Its edges join only the nodes that share an array, so every order that they allow gives the same.
class RandomGraph {
 public:
  // Graphs of the same `shape` differ only in which array is which.
  RandomGraph(Arrays& arrays, unsigned shape, unsigned choice) {
    std::vector<Array*> shuffled;
    for (Array& array : arrays.each) shuffled.push_back(&array);
    std::shuffle(shuffled.begin(), shuffled.end(), std::mt19937(choice));
    std::mt19937 random(shape);
    MUST(cuGraphCreate(&graph, 0));
    const std::size_t count = shuffled.size();
    for (std::size_t i = 0; i < 2 * count; ++i) {
      const std::size_t to = i < count ? i : random() % count;
      const std::size_t from = (to + 1 + random() % (count - 1)) % count;
      // Few overwrite an array, since that hides what went before.
      const std::array kinds{Kind::step, Kind::nested, Kind::step, Kind::nested, Kind::mix,
                             Kind::mix,  Kind::mix,    Kind::copy, Kind::copy,   Kind::fill};
      add({kinds.at(random() % kinds.size()), shuffled[to], shuffled[from]});
    }
  }

  // Makes an executable of this graph do what `other` does.
  void update(CUgraphExec executable, const RandomGraph& other, bool node_by_node) {
    CUgraphExecUpdateResultInfo outcome{};
    if (!node_by_node) MUST(cuGraphExecUpdate(executable, other.graph, &outcome));
    for (std::size_t i = 0; i < operations_.size(); ++i) {
      Operation& own = operations_[i];
      own.to = other.operations_[i].to;
      own.from = other.operations_[i].from;
      if (!node_by_node) continue;
      with_parameters(
          own,
          [&](auto set, auto... parameters) { MUST(set(executable, own.node, parameters...)); },
          cuGraphExecKernelNodeSetParams, cuGraphExecMemcpyNodeSetParams,
          cuGraphExecMemsetNodeSetParams, cuGraphExecChildGraphNodeSetParams);
    }
  }

  void toggle_some(CUgraphExec executable, unsigned seed) {
    std::mt19937 random(seed);
    for (int i = 0; i < 3; ++i) {
      Operation& chosen = operations_[random() % operations_.size()];
      if (chosen.kind == Kind::nested) continue;
      chosen.is_enabled = !chosen.is_enabled;
      MUST(cuGraphNodeSetEnabled(executable, chosen.node, chosen.is_enabled ? 1 : 0));
    }
  }

  void expect_launch() const {
    for (const auto& [kind, to, from, node, is_enabled] : operations_) {
      if (!is_enabled) continue;
      if (kind == Kind::step || kind == Kind::nested) to->expect_step(StepNode::kSalt);
      if (kind == Kind::nested) from->expect_step(StepNode::kSalt);
      if (kind == Kind::mix) to->expect_mix(*from);
      if (kind == Kind::copy) to->expected = from->expected;
      if (kind == Kind::fill) std::ranges::fill(to->expected, kFilling);
    }
  }

  CUgraph graph = nullptr;

 private:
  enum class Kind : std::uint8_t { step, nested, mix, copy, fill };
  struct Operation {
    Kind kind;
    Array* to;
    Array* from;
    CUgraphNode node = nullptr;
    bool is_enabled = true;
  };
  static constexpr std::uint32_t kFilling = 0x01020304;

  // Calls use(the function for the operation's kind, its parameters).
  static void with_parameters(const Operation& operation, auto use, auto for_kernel, auto for_copy,
                              auto for_fill, auto for_child) {
    const Kind kind = operation.kind;
    Array& to = *operation.to;
    StepNode kernel(to);
    std::array<void*, 3> mixed{&to.address, &operation.from->address, &kernel.words};
    const auto copy = copy_between(to, *operation.from);
    const auto fill = memset_of(to, kFilling);
    if (kind == Kind::mix) {
      kernel.parameters.func = to.gpu->function("mix_words");
      kernel.parameters.kernelParams = mixed.data();
    }
    if (kind == Kind::step || kind == Kind::mix) use(for_kernel, &kernel.parameters);
    if (kind == Kind::copy) use(for_copy, &copy, to.gpu->context());
    if (kind == Kind::fill) use(for_fill, &fill, to.gpu->context());
    if (kind == Kind::nested) {
      Chain child;
      child.step(to);
      child.step(*operation.from);
      use(for_child, child.graph);
      MUST(cuGraphDestroy(child.graph));
    }
  }

  void add(const Operation& operation) {
    Operation& added = operations_.emplace_back(operation);
    std::vector<CUgraphNode> before{last_[added.to], last_[added.from]};
    if (before[0] == before[1]) before.pop_back();
    std::erase(before, nullptr);
    const auto add_with = [&](auto add_node, auto... parameters) {
      MUST(add_node(&added.node, graph, before.data(), before.size(), parameters...));
    };
    with_parameters(added, add_with, cuGraphAddKernelNode, cuGraphAddMemcpyNode,
                    cuGraphAddMemsetNode, cuGraphAddChildGraphNode);
    last_[added.from] = last_[added.to] = added.node;
  }

  std::vector<Operation> operations_;
  std::map<const Array*, CUgraphNode> last_;
};
