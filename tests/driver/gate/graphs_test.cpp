// Graphs that are built by hand, nested and updated, over more memory than the budget.
#include <utility>

#include "tests/driver/harness/graph_nodes.hpp"
#include "tests/driver/harness/graphs.hpp"
#include "tests/driver/harness/pressure.hpp"
#include "tests/driver/harness/setups.hpp"

PROGRAM(read_captured_nodes) {
  const Gpu gpu;
  CUstream stream = new_stream();
  Arrays arrays(gpu, 3, kKiB, stream);
  const CUdeviceptr stepped_address = arrays.each[0].address;
  const CUdeviceptr to = arrays.each[1].address;
  const CUdeviceptr from = arrays.each[2].address;
  Chain parent;
  CUgraphNode holder = parent.add(cuGraphAddChildGraphNode, captured_graph(stream, [&] {
                                    arrays.each[0].step(1, stream);
                                    MUST(cuMemsetD32Async(from, 5, kKiB / 4, stream));
                                    MUST(cuMemcpyDtoDAsync(to, from, kKiB, stream));
                                  }));
  CUgraph child = nullptr;
  MUST(cuGraphChildGraphNodeGetGraph(holder, &child));

  CUDA_KERNEL_NODE_PARAMS kernel{};
  MUST(cuGraphKernelNodeGetParams(nodes_of_type(child, CU_GRAPH_NODE_TYPE_KERNEL).at(0), &kernel));
  EXPECT(kernel.func == gpu.function("step_words"));
  EXPECT_EQUAL(*static_cast<CUdeviceptr*>(kernel.kernelParams[0]), stepped_address);
  CUDA_MEMSET_NODE_PARAMS fill{};
  MUST(cuGraphMemsetNodeGetParams(nodes_of_type(child, CU_GRAPH_NODE_TYPE_MEMSET).at(0), &fill));
  EXPECT(fill.dst == from && fill.width * fill.elementSize == kKiB);
  CUDA_MEMCPY3D copy{};
  MUST(cuGraphMemcpyNodeGetParams(nodes_of_type(child, CU_GRAPH_NODE_TYPE_MEMCPY).at(0), &copy));
  EXPECT(copy.dstDevice == to && copy.srcDevice == from && copy.WidthInBytes == kKiB);
}

PROGRAM(build_nested_graph) {
  const Gpu gpu;
  Evictor evictor(gpu);
  CUstream stream = new_stream();
  Arrays arrays = pressure(gpu, stream);
  Array filled_array = lone_array(gpu, stream);
  Array copied_array = lone_array(gpu, stream);
  // Each level holds the one below and steps arrays of its own.
  Chain top;
  for (std::size_t i = 0; i < arrays.each.size(); ++i) {
    if (i % 4 == 3) {
      const Chain inner = std::exchange(top, {});
      top.add(cuGraphAddChildGraphNode, inner.graph);
      MUST(cuGraphDestroy(inner.graph));
    }
    top.step(arrays.each[i]);
  }
  const auto fill = memset_of(filled_array, 5);
  const auto copy = copy_between(copied_array, arrays.each[0]);
  top.add(cuGraphAddMemsetNode, &fill, gpu.context());
  top.add(cuGraphAddMemcpyNode, &copy, gpu.context());
  CUgraphExec executable = instantiated(top.graph);
  MUST(cuGraphDestroy(top.graph));
  evictor.repeat({filled_array, copied_array, arrays.each[0]}, stream, [&](unsigned /*round*/) {
    MUST(cuGraphLaunch(executable, stream));
    for (Array& array : arrays.each) array.expect_step(StepNode::kSalt);
  });
  MUST(cuGraphExecDestroy(executable));
  std::ranges::fill(filled_array.expected, 5);
  copied_array.expected = arrays.each[0].expected;
  filled_array.verify(stream);
  copied_array.verify(stream);
  arrays.verify(stream);
}

PROGRAM(update_graph) {
  const Gpu gpu;
  Evictor evictor(gpu);
  CUstream stream = new_stream();
  std::array targets = {lone_array(gpu, stream), lone_array(gpu, stream), lone_array(gpu, stream)};
  const auto stepping = [&](const Array& array) {
    return captured_graph(stream, [&] {
      gpu.launch("step_words", stream, array.address, array.words(), StepNode::kSalt);
    });
  };
  CUgraph original = stepping(targets[0]);
  CUgraphExec executable = instantiated(original);
  const auto replay_on = [&](Array& target) {
    evictor.repeat({target}, stream, [&](unsigned /*round*/) {
      MUST(cuGraphLaunch(executable, stream));
      target.expect_step(StepNode::kSalt);
    });
  };
  // This launch is in flight during the update, which must not change it.
  MUST(cuGraphLaunch(executable, stream));
  targets[0].expect_step(StepNode::kSalt);

  const StepNode second(targets[1]);
  MUST(cuGraphExecKernelNodeSetParams(
      executable, nodes_of_type(original, CU_GRAPH_NODE_TYPE_KERNEL).at(0), &second.parameters));
  replay_on(targets[1]);

  CUgraphExecUpdateResultInfo outcome{};
  MUST(cuGraphExecUpdate(executable, stepping(targets[2]), &outcome));
  // An update that is refused leaves the graph as it was.
  Chain longer;
  longer.step(targets[0]);
  EXPECT_EQUAL(cuGraphExecUpdate(executable, longer.graph, &outcome),
               CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
  replay_on(targets[2]);
  for (const Array& target : targets) target.verify(stream);
}

PROGRAM(replay_graphs_in_turn) {
  const Gpu gpu;
  CUstream stream = new_stream();
  std::vector<Arrays> layers;
  std::vector<CUgraphExec> executables;
  for (int i = 0; i < 4; ++i) {
    Arrays& layer = layers.emplace_back(gpu, 3, 2 * kMiB, stream);
    executables.push_back(captured(stream, [&] { layer.step(1, stream); }));
    MUST(cuGraphLaunch(executables.back(), stream));
  }
  for (int round = 0; round < 2; ++round) {
    for (CUgraphExec executable : executables) MUST(cuGraphLaunch(executable, stream));
    for (Arrays& layer : layers) {
      for (Array& array : layer.each) array.expect_step(7);
    }
  }
  for (const Arrays& layer : layers) layer.verify(stream);
}

TEST_CASE("driver: graphs are built and read and nested and updated", "[plain]") {
  check_all({bare(read_captured_nodes), bare(build_nested_graph), bare(update_graph),
             bare(replay_graphs_in_turn)});
}

TEST_CASE("a nested graph built by hand may use more than the budget") {
  check_tight(tight(build_nested_graph));
}

TEST_CASE("a graph reaches new memory after either kind of update") {
  check_tight(tight(update_graph));
}

TEST_CASE("captured graphs that take turns bring their pages in", "[plain]") {
  check_tight(tight(replay_graphs_in_turn), evicted_and_fetched);
}
