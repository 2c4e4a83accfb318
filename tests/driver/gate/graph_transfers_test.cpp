// A graph's copies and memsets can be pointed at any page, wherever it lies at the time.
#include <span>
#include <thread>
#include <utility>

#include "tests/driver/harness/frames.hpp"
#include "tests/driver/harness/graph_nodes.hpp"
#include "tests/driver/harness/graphs.hpp"
#include "tests/driver/harness/sweep.hpp"

// This is why a change can be refused under paging that would succeed without it.
PROGRAM(point_a_copy_at_a_host_frame) {
  const Gpu gpu;
  const auto array_on = [&](Tier tier) {
    return Array(gpu, kTouchedBytes, nullptr, Mapping(new_frame(tier), kFrameBytes).address);
  };
  const Array to = array_on(Tier::device);
  const Array from = array_on(Tier::device);
  const auto first = copy_between(to, from);
  Chain chain;
  CUgraphNode node = chain.add(cuGraphAddMemcpyNode, &first, gpu.context());
  MUST(cuCtxSynchronize());
  MUST(cuMemUnmap(from.address, kFrameBytes));
  MUST(cuMemMap(from.address, kFrameBytes, 0, new_frame(Tier::host), 0));
  const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, 0},
                               CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  MUST(cuMemSetAccess(from.address, kFrameBytes, &access, 1));
  CUgraphExec executable = instantiated(chain.graph);
  const auto copy_from = [&](Tier tier) {
    const auto copy = copy_between(to, array_on(tier));
    return cuGraphExecMemcpyNodeSetParams(executable, node, &copy, gpu.context());
  };
  OBSERVE(copy_from(Tier::device), CUDA_SUCCESS);
  OBSERVE(copy_from(Tier::host), CUDA_ERROR_INVALID_VALUE);

  // An update that repeats the node is not checked, and changes its kind.
  executable = instantiated(chain.graph);
  OBSERVE(cuGraphExecMemcpyNodeSetParams(executable, node, &first, gpu.context()), CUDA_SUCCESS);
  OBSERVE(copy_from(Tier::device), CUDA_ERROR_INVALID_VALUE);

  // Pinned memory is a kind of its own, so a page's place never lets a change to it through.
  auto upload = first;
  upload.srcDevice = reinterpret_cast<CUdeviceptr>(pinned_memory<std::uint32_t>(to.words()));
  OBSERVE(cuGraphExecMemcpyNodeSetParams(executable, node, &upload, gpu.context()),
          CUDA_ERROR_INVALID_VALUE);
}

TEST_CASE("driver: a copy node keeps the kind of frame that it was made with", "[plain]") {
  check(bare(point_a_copy_at_a_host_frame));
}

namespace {

// After this, no graph of the process can be cut.
void instantiate_for_device_launch(const Array& array) {
  CUgraph graph = nullptr;
  CUgraphNode node = nullptr;
  CUgraphExec executable = nullptr;
  const StepNode step(array);
  MUST(cuGraphCreate(&graph, 0));
  MUST(cuGraphAddKernelNode(&node, graph, nullptr, 0, &step.parameters));
  MUST(cuGraphInstantiateWithFlags(&executable, graph, CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH));
}

// Like pressure(). Each array is at the second address of its frame.
Arrays mapped_twice(const Gpu& gpu, CUstream stream) {
  Arrays arrays;
  for (std::uint64_t bytes = 0; bytes < 2 * kTightBudget; bytes += kFrameBytes) {
    const Mapping first(new_frame(Tier::device), kFrameBytes);
    arrays.each.emplace_back(gpu, kTouchedBytes, stream, Mapping(first.frame, kFrameBytes).address);
  }
  return arrays;
}

}  // namespace

// Half of the arrays start on the host, so some of these changes cross from one kind of frame to
// the other. The graph is far smaller than the budget.
PROGRAM(point_a_copy_at_every_array) {
  const Gpu gpu;
  CUstream stream = new_stream();
  const bool is_mapped_twice = argument.find("twice") != std::string::npos;
  Arrays arrays = is_mapped_twice ? mapped_twice(gpu, stream) : pressure(gpu, stream);
  Array& to = arrays.each.front();
  if (argument.ends_with("whole")) instantiate_for_device_launch(to);
  const auto copying = [&](const Array& from) {
    const auto copy = copy_between(to, from);
    Chain chain;
    if (argument.starts_with("captured")) {
      chain.graph = captured_graph(
          stream, [&] { MUST(cuMemcpyDtoDAsync(to.address, from.address, to.bytes(), stream)); });
    } else {
      chain.add(cuGraphAddMemcpyNode, &copy, gpu.context());
    }
    return chain;
  };
  Chain original = copying(arrays.each[1]);
  if (argument.starts_with("child")) {
    const Chain inner = std::exchange(original, {});
    original.add(cuGraphAddChildGraphNode, inner.graph);
  }
  CUgraphExec executable = instantiated(original.graph);
  for (const Array& from : std::span(arrays.each).subspan(1)) {
    auto copy = copy_between(to, from);
    CUgraphExecUpdateResultInfo outcome{};
    if (argument.starts_with("node")) {
      MUST(cuGraphExecMemcpyNodeSetParams(executable, original.last, &copy, gpu.context()));
      // Bare, the program's own mappings may lie side by side, and a copy can run on through them.
      copy.WidthInBytes += (is_mapped_twice ? 1024 : 4) * kMiB;
      EXPECT_EQUAL(cuGraphExecMemcpyNodeSetParams(executable, original.last, &copy, gpu.context()),
                   CUDA_ERROR_INVALID_VALUE);
    } else if (argument.starts_with("child")) {
      MUST(cuGraphExecChildGraphNodeSetParams(executable, original.last, copying(from).graph));
    } else {
      MUST(cuGraphExecUpdate(executable, copying(from).graph, &outcome));
      EXPECT_EQUAL(outcome.result, CU_GRAPH_EXEC_UPDATE_SUCCESS);
    }
    MUST(cuGraphLaunch(executable, stream));
    to.expected = from.expected;
    to.verify(stream);
  }
  arrays.verify(stream);
  if (!argument.starts_with("node")) return;
  auto upload = copy_between(to, to);
  upload.srcMemoryType = CU_MEMORYTYPE_HOST;
  upload.srcHost = pinned_memory<std::uint32_t>(to.words());
  EXPECT_EQUAL(cuGraphExecMemcpyNodeSetParams(executable, original.last, &upload, gpu.context()),
               CUDA_ERROR_INVALID_VALUE);
}

TEST_CASE("graphs: a copy node can be pointed at any page") {
  const std::string way =
      GENERATE("node", "node, whole", "child, whole", "captured, whole", "node, mapped twice",
               "node, mapped twice, whole", "captured, mapped twice, whole");
  check(bare(point_a_copy_at_every_array, way));
  for (const char* policy : {"first-fit", "learned"})
    check(tight(point_a_copy_at_every_array, way).with({{"SPILLWAY_POLICY", policy}}));
}

TEST_CASE("graphs: a capture waits until the work before the first spill is followed", "[plain]") {
  Child child = tight(point_a_copy_at_every_array, "captured, whole");
  child.variables["LD_PRELOAD"] += ":" + built("tests/liblate_threads.so");
  check(child.with({{"SPILLWAY_POLICY", "first-fit"}}));
}

namespace {

// Two copies into `to`: all of `from`, and its first word again.
Chain copying_twice(const Gpu& gpu, const Array& to, const Array& from) {
  Chain chain;
  auto copy = copy_between(to, from);
  chain.add(cuGraphAddMemcpyNode, &copy, gpu.context());
  copy.WidthInBytes = sizeof(std::uint32_t);
  chain.add(cuGraphAddMemcpyNode, &copy, gpu.context());
  return chain;
}

// Two branches of two equal copies each. The second copies can be added in either order.
Chain copying_in_branches(const Gpu& gpu, const Array& to, const Array& from, bool is_reversed) {
  Chain chain;
  const auto copy = copy_between(to, from);
  const auto add_after = [&](CUgraphNode earlier) {
    chain.last = earlier;
    return chain.add(cuGraphAddMemcpyNode, &copy, gpu.context());
  };
  CUgraphNode root = chain.last;
  std::array firsts{add_after(root), add_after(root)};
  if (is_reversed) std::ranges::reverse(firsts);
  for (CUgraphNode first : firsts) add_after(first);
  return chain;
}

Chain parent_of(const Chain& child) {
  Chain parent;
  parent.add(cuGraphAddChildGraphNode, child.graph);
  return parent;
}

}  // namespace

// No page can be shown as device memory while work that may reach it waits for the program.
PROGRAM(update_behind_a_callback) {
  const Gpu gpu;
  CUstream stream = new_stream();
  Arrays arrays = pressure(gpu, stream);
  Array& to = arrays.each.front();
  MUST(cuStreamSynchronize(stream));
  if (argument.ends_with("whole")) instantiate_for_device_launch(to);
  const auto graph_for = [&](const Array& from) {
    if (argument.starts_with("node")) {
      Chain chain;
      const auto copy = copy_between(to, from);
      chain.add(cuGraphAddMemcpyNode, &copy, gpu.context());
      return chain;
    }
    if (argument == "reordered")
      return copying_in_branches(gpu, to, from, &from != &arrays.each[1]);
    const Chain copies = copying_twice(gpu, to, from);
    return argument.starts_with("graph") ? copies : parent_of(copies);
  };
  const Chain original = graph_for(arrays.each[1]);
  CUgraphExec executable = instantiated(original.graph);
  if (!argument.starts_with("node") && !argument.starts_with("child"))
    MUST(cuGraphDestroy(original.graph));
  HeldCallback callback(stream);
  to.step(1, stream);
  for (const Array& from : std::span(arrays.each).subspan(1)) {
    if (argument.starts_with("node")) {
      const auto copy = copy_between(to, from);
      MUST(cuGraphExecMemcpyNodeSetParams(executable, original.last, &copy, gpu.context()));
    } else if (argument.starts_with("child")) {
      MUST(cuGraphExecChildGraphNodeSetParams(executable, original.last,
                                              copying_twice(gpu, to, from).graph));
    } else {
      CUgraphExecUpdateResultInfo outcome{};
      MUST(cuGraphExecUpdate(executable, graph_for(from).graph, &outcome));
      EXPECT_EQUAL(outcome.result, CU_GRAPH_EXEC_UPDATE_SUCCESS);
    }
  }
  callback.let_go();
  MUST(cuGraphLaunch(executable, stream));
  to.expected = arrays.each.back().expected;
  arrays.verify(stream);
}

TEST_CASE("graphs: an update succeeds behind work that waits for the program") {
  const std::string way =
      GENERATE("graph", "graph, whole", "node, whole", "child, whole", "nested, whole");
  check(tight(update_behind_a_callback, way), [](const Outcome& outcome) {
    CHECK(std::ranges::any_of(outcome.all("timeout"), [](const LogLine& line) {
      return line.texts.at("reason") == "graph";
    }));
  });
}

TEST_CASE("graphs: an update with its nodes in another order succeeds behind blocked work") {
  check(tight(update_behind_a_callback, "reordered"), [](const Outcome& outcome) {
    CHECK(outcome.all("graph").back().texts.at("reason") == "change not followed");
  });
}

// The other thread's launches must never find a scratch frame in place of their array.
PROGRAM(point_a_copy_beside_launches) {
  const Gpu gpu;
  CUstream stream = new_stream();
  Arrays arrays = pressure(gpu, stream);
  instantiate_for_device_launch(arrays.each.front());
  std::vector<CUDA_MEMCPY3D> copies;
  for (const Array& from : std::span(arrays.each).subspan(1))
    copies.push_back(copy_between(arrays.each.front(), from));
  Chain chain;
  CUgraphNode node = chain.add(cuGraphAddMemcpyNode, &copies.front(), gpu.context());
  CUgraphExec executable = instantiated(chain.graph);
  std::thread launching([&] {
    MUST(cuCtxSetCurrent(gpu.context()));
    for (std::uint32_t salt = 1; salt <= 3; ++salt) {
      for (Array& array : arrays.each) array.step(salt, stream);
    }
  });
  for (const CUDA_MEMCPY3D& copy : copies) {
    MUST(cuGraphExecMemcpyNodeSetParams(executable, node, &copy, gpu.context()));
    chain.add(cuGraphAddMemcpyNode, &copy, gpu.context());
  }
  launching.join();
  arrays.verify(stream);
}

TEST_CASE("graphs: making nodes changes nothing for another thread's launches", "[threads]") {
  check(tight(point_a_copy_beside_launches));
}
