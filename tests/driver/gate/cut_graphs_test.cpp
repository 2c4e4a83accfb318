// A graph that exceeds the budget is submitted node by node, unless that could change what it does.
#include <span>
#include <utility>

#include "tests/driver/harness/graph_nodes.hpp"
#include "tests/driver/harness/graphs.hpp"
#include "tests/driver/harness/known_code.hpp"
#include "tests/driver/harness/random_graph.hpp"
#include "tests/driver/harness/sweep.hpp"

namespace {

using Reasons = std::vector<std::string>;

Reasons graph_reasons(const Outcome& outcome) {
  Reasons reasons;
  for (const LogLine& line : outcome.all("graph")) reasons.push_back(line.texts.at("reason"));
  return reasons;
}

// A chain that steps every array, and what the tests do with it.
struct SteppingGraph {
  explicit SteppingGraph(const Gpu& gpu) : arrays(pressure(gpu, stream)) {
    for (const Array& array : arrays.each) chain.step(array);
    MUST(cuStreamSynchronize(stream));
  }

  void launch(CUgraphExec executable, CUstream on) {
    MUST(cuGraphLaunch(executable, on));
    for (std::size_t i = 0; i + skipped < arrays.each.size(); ++i)
      arrays.each[i].expect_step(StepNode::kSalt);
  }

  CUstream stream = new_stream();
  Arrays arrays;
  Chain chain;
  std::size_t skipped = 0;  // arrays at the end whose nodes do nothing
};

}  // namespace

PROGRAM(run_random_graphs) {
  const Gpu own;
  const CodeHolder holder;
  const Gpu gpu = holder.load(own);
  const std::array streams{new_stream(), new_stream()};
  Arrays arrays = pressure(gpu, streams[0]);
  for (unsigned shape = 1; shape <= 2; ++shape) {
    MUST(cuCtxSynchronize());
    RandomGraph original(arrays, shape, 0);
    CUgraphExec executable = instantiated(original.graph);
    for (unsigned round = 1; round <= 4; ++round) {
      MUST(cuGraphLaunch(executable, streams.at(round % 2)));
      original.expect_launch();
      const RandomGraph next(arrays, shape, round);
      original.update(executable, next, /*node_by_node=*/round % 2 == shape % 2);
      original.toggle_some(executable, round);
      MUST(cuGraphDestroy(next.graph));
    }
    MUST(cuGraphExecDestroy(executable));
    arrays.verify(streams[0]);
  }
}

TEST_CASE("cut graphs: random graphs and updates give the same cut and whole") {
  check(bare(run_random_graphs));
  check(preloaded(run_random_graphs),
        [](const Outcome& outcome) { CHECK(outcome.events("graph") == 0); });
  check_tight(tight(run_random_graphs),
              [](const Outcome& outcome) { CHECK(graph_reasons(outcome) == Reasons(2, "cut")); });
}

PROGRAM(order_cut_and_whole_launches) {
  const Gpu gpu;
  SteppingGraph graph(gpu);
  CUgraphExec executable = instantiated(graph.chain.graph);
  Array& last = graph.arrays.each.back();
  CUstream other = new_stream();
  const auto overtake = [&](auto change) {
    HeldCallback callback(graph.stream);
    last.step(1, graph.stream);
    graph.launch(executable, graph.stream);
    change();
    graph.launch(executable, other);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    EXPECT_EQUAL(cuStreamQuery(other), CUDA_ERROR_NOT_READY);
    callback.let_go();
    graph.arrays.verify(other);
  };
  overtake([] {});
  // With one array left, the graph fits.
  const auto enable_all_but_first = [&](unsigned is_enabled) {
    const auto kernels = nodes_of_type(graph.chain.graph, CU_GRAPH_NODE_TYPE_KERNEL);
    for (CUgraphNode node : std::span(kernels).subspan(1))
      MUST(cuGraphNodeSetEnabled(executable, node, is_enabled));
    graph.skipped = is_enabled != 0 ? 0 : kernels.size() - 1;
  };
  overtake([&] { enable_all_but_first(0); });
  overtake([&] { enable_all_but_first(1); });
}

TEST_CASE("cut graphs: launches on two streams keep their order, cut or whole") {
  check(tight(order_cut_and_whole_launches), [](const Outcome& outcome) {
    CHECK(graph_reasons(outcome) == Reasons{"cut", "fits the budget", "cut"});
  });
}

PROGRAM(capture_every_kind_of_step) {
  const Gpu gpu;
  CUstream stream = new_stream();
  Arrays arrays = pressure(gpu, stream);
  auto* host = pinned_memory<std::uint32_t>(arrays.each[0].words());
  CUgraphExec executable = captured(stream, [&] {
    arrays.step(1, stream);
    std::vector<Array>& each = arrays.each;
    MUST(cuMemcpyDtoHAsync(host, each[0].address, each[0].bytes(), stream));
    MUST(cuMemcpyHtoDAsync(each[1].address, host, each[1].bytes(), stream));
    each[1].expected = each[0].expected;
    MUST(cuMemsetD8Async(each[2].address, 7, 4, stream));
    MUST(cuMemsetD16Async(each[2].address + 4, 9, 2, stream));
    each[2].expected[0] = 0x07070707;
    each[2].expected[1] = 0x00090009;
    StepNode node(each[3]);
    MUST(cuLaunchCooperativeKernel(node.parameters.func, kTestBlocks, 1, 1, kTestThreads, 1, 1, 0,
                                   stream, node.arguments.data()));
    each[3].expect_step(StepNode::kSalt);
    MUST(cuMemsetD2D32Async(each[4].address, 512, 5, 1, 2, stream));
    each[4].expected[0] = each[4].expected[128] = 5;
    CUDA_MEMCPY3D rows = copy_between(each[5], each[4]);
    rows.WidthInBytes = 4;
    rows.srcPitch = rows.dstPitch = 512;
    rows.Height = rows.srcHeight = rows.dstHeight = 2;
    MUST(cuMemcpy3DAsync(&rows, stream));
    each[5].expected[0] = each[5].expected[128] = 5;
  });
  MUST(cuGraphLaunch(executable, stream));
  MUST(cuGraphExecDestroy(executable));
  arrays.verify(stream);
}

TEST_CASE("cut graphs: a capture of kernels and copies and memsets is cut") {
  check(by_lru(tight(capture_every_kind_of_step)), [](const Outcome& outcome) {
    CHECK(graph_reasons(outcome) == Reasons{"cut"});
    evicted_and_fetched(outcome);
  });
}

PROGRAM(signal_from_a_graph) {
  const Gpu gpu;
  SteppingGraph graph(gpu);
  std::array<CUevent, 4> events{};
  for (CUevent& event : events) MUST(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  std::array<std::atomic<int>, 2> calls{};
  CUDA_HOST_NODE_PARAMS count{[](void* data) { ++*static_cast<std::atomic<int>*>(data); },
                              calls.data()};
  CUgraphNode waits = graph.chain.add(cuGraphAddEventWaitNode, events[0]);
  CUgraphNode counts = graph.chain.add(cuGraphAddHostNode, &count);
  CUgraphNode records = graph.chain.add(cuGraphAddEventRecordNode, events[2]);
  CUgraphExec executable = instantiated(graph.chain.graph);
  CUstream other = new_stream();
  for (const std::size_t round : {0, 1}) {
    HeldCallback callback(other);
    MUST(cuEventRecord(events.at(round), other));
    graph.launch(executable, graph.stream);
    EXPECT_EQUAL(cuEventQuery(events.at(2 + round)), CUDA_ERROR_NOT_READY);
    EXPECT_EQUAL(calls.at(round), 0);
    callback.let_go();
    MUST(cuEventSynchronize(events.at(2 + round)));
    EXPECT_EQUAL(calls.at(round), 1);
    count.userData = &calls[1];
    MUST(cuGraphExecEventWaitNodeSetEvent(executable, waits, events[1]));
    MUST(cuGraphExecHostNodeSetParams(executable, counts, &count));
    MUST(cuGraphExecEventRecordNodeSetEvent(executable, records, events[3]));
  }
  graph.arrays.verify(graph.stream);
}

TEST_CASE("cut graphs: host and event nodes keep their places and take updates") {
  check(bare(signal_from_a_graph));
  check(tight(signal_from_a_graph),
        [](const Outcome& outcome) { CHECK(graph_reasons(outcome) == Reasons{"cut"}); });
}

// The argument is the reason to run whole.
PROGRAM(launch_with_obstacle) {
  const Gpu gpu;
  SteppingGraph graph(gpu);
  Chain& chain = graph.chain;
  Array spare = lone_array(gpu, graph.stream);
  StepNode idle(spare);
  idle.words = 0;
  CUgraphNode node = nullptr;
  if (argument == "kind of node") {
    chain.graph = captured_graph(graph.stream, [&] {
      CUdeviceptr address = 0;
      MUST(cuMemAllocAsync(&address, kKiB, graph.stream));
      MUST(cuMemFreeAsync(address, graph.stream));
    });
    graph.skipped = graph.arrays.each.size();
  } else if (argument == "parallel branches") {
    MUST(cuGraphAddKernelNode(&node, chain.graph, nullptr, 0, &idle.parameters));
  } else if (argument == "copy of host memory") {
    auto copy = copy_between(spare, spare);
    copy.srcMemoryType = CU_MEMORYTYPE_HOST;
    copy.srcHost = spare.expected.data();
    chain.add(cuGraphAddMemcpyNode, &copy, gpu.context());
  } else if (argument == "shared memory") {
    idle.parameters.sharedMemBytes = 64;  // the simulated driver reports no limit that allows it
    chain.add(cuGraphAddKernelNode, &idle.parameters);
  } else if (argument == "updated from the device") {
    CUlaunchAttributeValue value{};
    value.deviceUpdatableKernelNode.deviceUpdatable = 1;
    MUST(cuGraphKernelNodeSetAttribute(chain.last, CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE,
                                       &value));
  } else if (argument == "quicker whole") {
    for (int i = 0; i < 1000; ++i) chain.add(cuGraphAddKernelNode, &idle.parameters);
  } else if (argument == "fits the budget") {
    chain = {};
    graph.arrays.each.erase(graph.arrays.each.begin() + 2, graph.arrays.each.end());
    for (const Array& array : graph.arrays.each) chain.step(array);
  }
  CUgraphExec executable = nullptr;
  MUST(cuGraphInstantiateWithFlags(
      &executable, chain.graph,
      argument == "launch from the device" ? CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH : 0));
  graph.launch(executable, graph.stream);
  graph.arrays.verify(graph.stream);
  spare.verify(graph.stream);
}

TEST_CASE("cut graphs: what the steps would not reproduce or speed up runs whole", "[sim][plain]") {
  const std::string reason = GENERATE("kind of node", "parallel branches", "copy of host memory",
                                      "shared memory", "updated from the device", "quicker whole",
                                      "fits the budget", "launch from the device");
  check(tight(launch_with_obstacle, reason),
        [&](const Outcome& outcome) { CHECK(graph_reasons(outcome) == Reasons{reason}); });
}

PROGRAM(launch_a_slow_graph_of_many_nodes) {
  const Gpu gpu;
  SteppingGraph graph(gpu);
  StepNode idle(graph.arrays.each[0]);
  idle.words = 0;
  for (int i = 0; i < 1000; ++i) graph.chain.add(cuGraphAddKernelNode, &idle.parameters);
  const CUDA_HOST_NODE_PARAMS pause{
      [](void* /*data*/) { std::this_thread::sleep_for(std::chrono::milliseconds(20)); }, nullptr};
  graph.chain.add(cuGraphAddHostNode, &pause);
  CUgraphExec executable = instantiated(graph.chain.graph);
  for (int round = 0; round < 3; ++round) {
    graph.launch(executable, graph.stream);
    MUST(cuStreamSynchronize(graph.stream));
  }
  graph.arrays.verify(graph.stream);
}

TEST_CASE("cut graphs: one of many nodes is cut once it has proved slow whole", "[plain]") {
  check(tight(launch_a_slow_graph_of_many_nodes), [](const Outcome& outcome) {
    CHECK(graph_reasons(outcome) == Reasons{"quicker whole", "cut"});
  });
}

// The argument names the change. Afterwards the graph steps the second array, or neither.
PROGRAM(change_before_pressure) {
  const Gpu gpu;
  CUstream stream = new_stream();
  std::array arrays{lone_array(gpu, stream), lone_array(gpu, stream)};
  // No memory is behind these yet, so the job fits.
  constexpr int kLaterCount = 12;
  const CUdeviceptr later = reservation(kLaterCount * kFrameBytes);
  std::array<Chain, 2> chains;
  for (const std::size_t i : {0, 1}) {
    for (int piece = 0; piece < kLaterCount; ++piece)
      chains.at(i).step({gpu, later + piece * kFrameBytes, std::vector<std::uint32_t>(1)});
    chains.at(i).step(arrays.at(i));
  }
  CUgraphExec executable = instantiated(chains[0].graph);
  CUgraphExecUpdateResultInfo outcome{};
  const StepNode second(arrays[1]);
  if (argument == "update") MUST(cuGraphExecUpdate(executable, chains[1].graph, &outcome));
  if (argument == "setter")
    MUST(cuGraphExecKernelNodeSetParams(executable, chains[0].last, &second.parameters));
  if (argument == "disable") MUST(cuGraphNodeSetEnabled(executable, chains[0].last, 0));

  for (int piece = 0; piece < kLaterCount; ++piece)
    map_usable(later + piece * kFrameBytes, new_frame(Tier::device));
  MUST(cuGraphLaunch(executable, stream));
  if (argument != "disable") arrays[1].expect_step(StepNode::kSalt);
  for (const Array& array : arrays) array.verify(stream);
}

TEST_CASE("cut graphs: a change made while the job fitted arrives", "[plain]") {
  check(tight(change_before_pressure, GENERATE("update", "setter", "disable")),
        [](const Outcome& outcome) { CHECK(graph_reasons(outcome) == Reasons{"cut"}); });
}
