// An executable's copy keeps the kind of each operand: device, host or mixed. The driver compares
// kinds only if the addresses change, and otherwise takes the new kinds. So a copy gets to any
// operands in three steps, which touch no page of the program:
//
// 1. It is pointed at stand-ins of the kinds that it has.
// 2. Those are mapped as the wanted operands are, and it is pointed at them again.
// 3. It is pointed at the wanted operands.
//
// No call tells a kind, so each is tried until the driver accepts one.
#include "interpose/graphs/refused_copies.hpp"

#include <algorithm>
#include <functional>

#include "interpose/hook_kinds.hpp"
#include "pager/process/graph_reader.hpp"

namespace spillway::graphs {
namespace {

constexpr std::array<std::array<Tier, 2>, 3> kKinds{
    {{Tier::device, Tier::device}, {Tier::host, Tier::host}, {Tier::device, Tier::host}}};

// The driver also refuses another memory type, so this keeps those of `copy`.
CUDA_MEMCPY3D pointed_at(CUDA_MEMCPY3D copy, const LinearCopy& operands) {
  // NOLINTBEGIN(performance-no-int-to-ptr): an operand is an address of either type.
  if (copy.dstMemoryType == CU_MEMORYTYPE_HOST) copy.dstHost = reinterpret_cast<void*>(operands.to);
  if (copy.srcMemoryType == CU_MEMORYTYPE_HOST)
    copy.srcHost = reinterpret_cast<void*>(operands.from);
  // NOLINTEND(performance-no-int-to-ptr)
  if (copy.dstMemoryType != CU_MEMORYTYPE_HOST) copy.dstDevice = operands.to;
  if (copy.srcMemoryType != CU_MEMORYTYPE_HOST) copy.srcDevice = operands.from;
  copy.dstXInBytes = copy.srcXInBytes = copy.dstPitch = copy.srcPitch = 0;
  copy.WidthInBytes = operands.bytes;
  return copy;
}

class RedirectedCopy {
 public:
  RedirectedCopy(Process& process, const CUDA_MEMCPY3D& wanted, const LinearCopy& operands)
      : process_(process), wanted_(wanted), operands_(operands) {}

  // The wanted copy, until next_kinds() is called.
  [[nodiscard]] CUDA_MEMCPY3D parameters(bool is_final) const {
    if (is_final || (!to_ && !from_)) return wanted_;
    // Two bytes across the middle are enough to be mixed.
    return pointed_at(wanted_, {to_ ? to_->middle() - 1 : operands_.to,
                                from_ ? from_->middle() - 1 : operands_.from,
                                std::min<Bytes>(operands_.bytes, 2)});
  }

  // False once all have been tried.
  bool next_kinds() {
    std::size_t rest = tried_++;
    for (auto [address, stand_in] : {std::pair(operands_.from, &from_), {operands_.to, &to_}}) {
      Pager* pager =
          process_.pager_for(device_holding(process_, address).value_or(GraphStep::kHost));
      if (pager == nullptr || !pager->is_ready()) continue;
      if (!*stand_in) *stand_in = pager->make_stand_in();
      if ((*stand_in)->map(kKinds[rest % kKinds.size()]) != CUDA_SUCCESS) return false;
      rest /= kKinds.size();
    }
    return rest == 0;
  }
  void start_over() { tried_ = 0; }

 private:
  Process& process_;
  CUDA_MEMCPY3D wanted_;
  LinearCopy operands_;
  std::unique_ptr<StandIn> to_;
  std::unique_ptr<StandIn> from_;
  std::size_t tried_ = 0;
};

// `apply` gives the executable all copies' parameters. `next_kinds` is for the one that it refused.
CUresult redirect(const std::function<CUresult(bool is_final)>& apply,
                  const std::function<bool()>& next_kinds,
                  const std::function<void()>& start_over) {
  while (const CUresult refusal = apply(false)) {
    if (!next_kinds()) return refusal;
  }
  start_over();
  while (const CUresult refusal = apply(true)) {
    if (!next_kinds() || apply(false) != CUDA_SUCCESS) return refusal;
  }
  return CUDA_SUCCESS;
}

CUresult redirect_node(const Change& change, CUcontext context, CUgraphNode node,
                       const GraphStep& step) {
  const Driver& driver = change.process.driver;
  const std::optional<LinearCopy> operands = step.linear_copy();
  if (!operands) return CUDA_SUCCESS;
  CUDA_MEMCPY3D wanted{};
  SPILLWAY_TRY(driver.graph_memcpy_node_get_params(node, &wanted));
  wanted = pointed_at(wanted, *operands);
  RedirectedCopy copy(change.process, wanted, *operands);
  const auto apply = [&](bool is_final) {
    const CUDA_MEMCPY3D parameters = copy.parameters(is_final);
    return driver.graph_exec_memcpy_node_set_params(change.executable, node, &parameters, context);
  };
  return redirect(
      apply, [&] { return copy.next_kinds(); }, [&] { copy.start_over(); });
}

// No page of these steps moves during `action`.
CUresult with_pages_of(Process& process, std::span<const GraphStep> steps, auto action) {
  const DriverScope relaxed(process.driver, nullptr);
  const Bypassing bypassing(process.services.bypass);
  describe::Call call(process, !bypassing);
  call.work.runs = false;
  for (const GraphStep& step : steps) describe_part(call, step);
  return pass_gate(call, Real<decltype(action)>{action});
}

}  // namespace

bool is_sound(Process& process, const GraphStep& step, CUcontext context) {
  if (!step.linear_copy()) return false;
  const Driver& driver = process.driver;
  CUDA_MEMCPY3D copy{.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                     .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                     .Height = 1,
                     .Depth = 1};
  if (const auto* linear = std::get_if<LinearCopy>(&step.action)) copy = pointed_at(copy, *linear);
  if (const auto* other = std::get_if<CUDA_MEMCPY3D>(&step.action)) copy = *other;
  const auto make_node = [&] {
    CUgraph graph = nullptr;
    CUgraphNode node = nullptr;
    SPILLWAY_TRY(driver.graph_create(&graph, 0));
    const CUresult result = driver.graph_add_memcpy_node(&node, graph, nullptr, 0, &copy, context);
    driver.graph_destroy(graph);
    return result;
  };
  return with_pages_of(process, {&step, 1}, make_node) == CUDA_SUCCESS;
}

CUresult insist_on_node(const Change& change, const ExecutableGraph& graph,
                        std::span<const GraphStep> old, std::span<const GraphStep> fresh) {
  const auto redirect_all = [&](std::span<const GraphStep> steps) {
    for (std::size_t i = 0; i < old.size(); ++i)
      SPILLWAY_TRY(redirect_node(change, graph.context, old[i].node, steps[i]));
    return CUDA_SUCCESS;
  };
  const CUresult result = with_pages_of(change.process, fresh, [&] {
    SPILLWAY_TRY(redirect_all(fresh));
    return change.repeat();
  });
  if (result == CUDA_SUCCESS) return result;
  if (!graph.missed_update) with_pages_of(change.process, old, [&] { return redirect_all(old); });
  return change.answer;
}

// The executable's own nodes may be gone with their graph, so this goes through the new one's.
CUresult insist_on_update(const Change& change, std::span<const GraphStep> fresh) {
  const Driver& driver = change.process.driver;
  std::unordered_map<CUgraphNode, RedirectedCopy> copies;
  for (const GraphStep& step : fresh) {
    const std::optional<LinearCopy> operands = step.linear_copy();
    CUDA_MEMCPY3D wanted{};
    if (operands && driver.graph_memcpy_node_get_params(step.node, &wanted) == CUDA_SUCCESS)
      copies.try_emplace(step.node, change.process, wanted, *operands);
  }
  const auto set_nodes = [&](bool is_final) {
    CUresult result = CUDA_SUCCESS;
    for (const auto& [node, copy] : copies) {
      const CUDA_MEMCPY3D parameters = copy.parameters(is_final);
      if (const CUresult error = driver.graph_memcpy_node_set_params(node, &parameters))
        result = error;
    }
    return result;
  };
  const auto apply = [&](bool is_final) {
    *change.culprit = nullptr;
    SPILLWAY_TRY(set_nodes(is_final));
    return change.repeat();
  };
  const auto next_kinds = [&] {
    const auto refused = copies.find(*change.culprit);
    return refused != copies.end() && refused->second.next_kinds();
  };
  const auto start_over = [&] {
    for (auto& [node, copy] : copies) copy.start_over();
  };
  const CUresult result = with_pages_of(change.process, fresh, [&] {
    const CUresult redirected = redirect(apply, next_kinds, start_over);
    set_nodes(true);
    return redirected;
  });
  return result == CUDA_SUCCESS ? result : change.answer;
}

}  // namespace spillway::graphs
