// Work that can reach parked pages gets them back first, or an error.
#include "tests/driver/harness/graph_nodes.hpp"
#include "tests/driver/harness/graphs.hpp"
#include "tests/driver/harness/held_kernel.hpp"
#include "tests/driver/harness/injection.hpp"
#include "tests/driver/harness/resolve.hpp"
#include "tests/driver/harness/tiers.hpp"
#include "tests/driver/harness/unpaged.hpp"

PROGRAM(follow_pointers_beyond_ram) {
  const Gpu gpu;
  Arrays arrays = pages_of(gpu, kBeyondRam + 2, samples::Kind::noise, kTouchedBytes);
  const CUdeviceptr table = page_of(gpu, samples::Kind::noise, 0).address;
  const auto through = [&](CUdeviceptr from, Array& array) {
    gpu.launch("step_through_table", nullptr, from, 0U, array.words(), 3U);
    array.expect_step(3);
  };
  // The second store is one that no earlier scan could have foreseen.
  for (const int target : {0, 1}) {
    gpu.launch("store_address", nullptr, table, arrays.each[target].address);
    read_all(arrays);
    through(table, arrays.each[target]);
  }

  auto* pinned = pinned_memory<CUdeviceptr>(2);
  *pinned = arrays.each[2].address;
  read_all(arrays);
  through(reinterpret_cast<CUdeviceptr>(pinned), arrays.each[2]);

  gpu.launch("store_in_global", nullptr, arrays.each[3].address);
  CUdeviceptr variable = 0;
  MUST(cuModuleGetGlobal(&variable, nullptr, gpu.module(), "global_target"));
  read_all(arrays);
  gpu.launch("step_through_global", nullptr, arrays.each[3].words(), 4U);
  arrays.each[3].expect_step(4);
  arrays.verify();
}

TEST_CASE("tiers: a scan narrows an opaque launch to the parked pages that it can reach") {
  const ScratchFolder folder;
  check_all(in_disk_modes(tight(follow_pointers_beyond_ram), folder), [](const Outcome& outcome) {
    used_the_disk(outcome);
    CHECK(outcome.summary("narrowed_launches") >= 4);
  });
}

PROGRAM(reach_more_than_fits) {
  const Gpu gpu;
  CUstream stream = new_stream();
  Array first = page_of(gpu, samples::Kind::noise);
  // Unknown kernels in parallel branches keep the graph whole.
  Chain branches;
  branches.step(first);
  StepNode idle(first);
  idle.words = 0;
  MUST(cuGraphAddKernelNode(&branches.last, branches.graph, nullptr, 0, &idle.parameters));
  CUgraphExec graph = instantiated(branches.graph);
  Arrays arrays = pages_of(gpu, kBeyondRam, samples::Kind::noise, kTouchedBytes);
  EXPECT_EQUAL(cuGraphLaunch(graph, stream), CUDA_ERROR_OUT_OF_MEMORY);

  std::vector<CUdeviceptr> all;
  for (const Array& array : arrays.each) all.push_back(array.address);
  const CUdeviceptr table = device_memory(2 * kMiB);
  MUST(cuMemcpyHtoD(table, all.data(), all.size() * sizeof all[0]));
  EXPECT_EQUAL(gpu.try_launch("step_through_table", nullptr, table, 0U, std::uint64_t{1}, 0U),
               CUDA_ERROR_OUT_OF_MEMORY);
  arrays.verify();

  // With less allocated, the same graph brings back all that is left.
  free_all_but(arrays, 7);
  MUST(cuGraphLaunch(graph, stream));
  first.expect_step(StepNode::kSalt);
  first.verify(stream);
  arrays.verify();
}

TEST_CASE("tiers: a launch that reaches more than fits is refused, and loses nothing") {
  const ScratchFolder folder;
  check_all(in_disk_modes(tight(reach_more_than_fits), folder), [](const Outcome& outcome) {
    used_the_disk(outcome);
    CHECK(outcome.events("no_room") == 2);
    CHECK(outcome.lines_with("(graph)") == 1);
  });
}

PROGRAM(launch_a_graph_beyond_ram) {
  const Gpu gpu;
  CUstream stream = new_stream();
  Arrays arrays = pages_of(gpu, kBeyondRam, samples::Kind::noise, kTouchedBytes);
  Chain chain;
  for (const Array& array : arrays.each) chain.step(array);
  const auto copy = copy_between(arrays.each[0], arrays.each[1]);
  chain.add(cuGraphAddMemcpyNode, &copy, gpu.context());
  CUgraphExec graph = instantiated(chain.graph);
  for (int round = 0; round < 2; ++round) {
    MUST(cuGraphLaunch(graph, stream));
    for (Array& array : arrays.each) array.expect_step(StepNode::kSalt);
    arrays.each[0].expected = arrays.each[1].expected;
  }
  arrays.verify(stream);
}

TEST_CASE("tiers: a graph that can be cut may use more than fits") {
  const ScratchFolder folder;
  check_all(in_disk_modes(tight(launch_a_graph_beyond_ram), folder), used_the_disk);
}

PROGRAM(bypass_the_gate_while_stored) {
  const Gpu gpu;
  const auto set = resolved<decltype(&cuMemsetD32Async)>("cuMemsetFutureAsync", 14000);
  Arrays arrays = pages_of(gpu, kBeyondRam, samples::Kind::bf16, kTouchedBytes);
  EXPECT_EQUAL(set(arrays.each[0].address, 1, 1, nullptr), CUDA_ERROR_OUT_OF_MEMORY);
  arrays.verify();
  free_all_but(arrays, 9);
  for (Array& array : arrays.each) MUST(set(array.address, array.expected[0] = 1, 1, nullptr));
  arrays.verify();
}

TEST_CASE("tiers: an unknown function is called only once nothing is parked", "[sim][plain]") {
  const ScratchFolder folder;
  check(on_disk(tight(bypass_the_gate_while_stored), folder)
            .with({{"SPILLWAY_SIM_DRIVER_VERSION", "14000"}}),
        [](const Outcome& outcome) { CHECK(outcome.events("no_room") == 1); });
}

PROGRAM(lose_the_budget) {
  const Gpu gpu;
  const bool has_disk = std::getenv("SPILLWAY_DISK") != nullptr;
  Arrays arrays = pages_of(gpu, 10, samples::Kind::noise, has_disk ? kTouchedBytes : 0);
  for (Array& array : arrays.each) array.expected.resize(kTouchedBytes / 4);
  MUST(cuCtxSynchronize());
  CUarray unpaged = flat_array(kTightBudget / (kFlatShape.Width * 4));
  await_in_log("\"reason\":\"budget\"", kTightBudget / (2 * kMiB));
  MUST(cuArrayDestroy(unpaged));
  arrays.step(1);
  arrays.verify();
}

TEST_CASE("tiers: an idle process whose budget falls to nothing is parked whole") {
  const ScratchFolder folder;
  const Child child = tight(lose_the_budget);
  check_all(
      {on_disk(child, folder).with({{"SPILLWAY_HOST", "6M"}}), compressing(with_small_host(child))},
      stayed_within_limits);
}

PROGRAM(contend_for_room) {
  const Gpu gpu;
  // Each kernel is given more than the budget, and two of them more than fits.
  const auto work = [&] {
    gpu.make_current();
    CUstream stream = new_stream();
    Array to(gpu, kTouchedBytes, stream, device_memory(8 * kMiB));
    const Array from(gpu, kTouchedBytes, stream, device_memory(6 * kMiB));
    for (int round = 0; round < 3; ++round) to.mix(from, stream);
    to.verify(stream);
  };
  const std::array threads{std::jthread(work), std::jthread(work), std::jthread(work)};
}

TEST_CASE("tiers: launches that fit only one at a time take turns", "[threads]") {
  const ScratchFolder folder;
  check_all(in_disk_modes(tight(contend_for_room), folder), stayed_within_limits);
}

PROGRAM(wait_for_room) {
  const Gpu gpu;
  HeldKernel held;
  Array busy(gpu, kTouchedBytes, nullptr, device_memory(12 * kMiB));
  Array waiting(gpu, kTouchedBytes, nullptr, device_memory(12 * kMiB));
  const Arrays others = pages_of(gpu, 4, samples::Kind::noise, kTouchedBytes);
  MUST(cuCtxSynchronize());
  held.start(busy, new_stream());
  const std::jthread release = held.let_go_soon();
  waiting.step(1, new_stream());
  MUST(cuCtxSynchronize());
  for (const Array& array : {busy, waiting}) array.verify();
  others.verify();
}

TEST_CASE("tiers: a running kernel's pages are not parked for another's") {
  const ScratchFolder folder;
  check(by_lru(on_disk(tight(wait_for_room), folder)), used_the_disk);
}

PROGRAM(share_stored_memory) {
  const Gpu gpu;
  CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                 .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemGenericAllocationHandle handle = 0;
  CUdeviceptr mapped = 0;
  MUST(cuMemCreate(&handle, 4 * kMiB, &properties, 0));
  MUST(cuMemAddressReserve(&mapped, 8 * kMiB, 0, 0, 0));  // its kernels are opaque
  MUST(cuMemMap(mapped, 4 * kMiB, 0, handle, 0));
  MUST(cuMemSetAccess(mapped, 4 * kMiB, &access, 1));
  Arrays shared = pages_of(gpu, 1, samples::Kind::bf16);
  for (const std::uint64_t at : {0 * kMiB, 2 * kMiB}) {
    shared.each.push_back(page_of(gpu, samples::Kind::bf16, 256 * kKiB, mapped + at));
  }
  const Arrays others = pages_of(gpu, kBeyondRam, samples::Kind::noise, kTouchedBytes);
  read_all(others);
  shared.step(1);
  read_all(others);

  int exported = -1;
  MUST(cuMemExportToShareableHandle(&exported, handle, properties.requestedHandleTypes, 0));
  const unsigned on = 1;
  MUST(cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, shared.each[0].address));
  read_all(others);
  shared.step(1);
  shared.verify();
  others.verify();
}

TEST_CASE("tiers: parked memory can be mapped in pieces, exported, and held in place") {
  const ScratchFolder folder;
  check_all(in_disk_modes(tight(share_stored_memory), folder), used_the_disk);
}

PROGRAM(outlive_the_context) {
  Arrays arrays;
  {
    const Gpu gpu;
    for (int i = 0; i < kBeyondRam; ++i) {
      CUdeviceptr address = 0;
      MUST(cuMemAllocAsync(&address, 2 * kMiB, nullptr));
      arrays.each.push_back(page_of(gpu, samples::Kind::bf16, kTouchedBytes, address));
    }
    // A freed block that is parked, and then used again.
    MUST(cuMemFreeAsync(arrays.each[0].address, nullptr));
    MUST(cuMemAllocAsync(&arrays.each[0].address, 2 * kMiB, nullptr));
    arrays.each[0] = page_of(gpu, samples::Kind::fp32, kTouchedBytes, arrays.each[0].address);
    read_all(arrays);
    MUST(cuDevicePrimaryCtxRelease(0));
  }
  const Gpu gpu;
  arrays.verify();
}

TEST_CASE("tiers: a pool's parked pages outlive their context", "[sim][plain]") {
  const ScratchFolder folder;
  check_all(in_disk_modes(tight(outlive_the_context), folder), used_the_disk);
}

PROGRAM(store_despite_failure) {
  const Gpu gpu;
  Arrays arrays = pages_of(gpu, 13, samples::Kind::bf16, 64 * kKiB);
  // Only one call fails, so a second attempt must work.
  const auto insist = [](auto call) {
    if (call() != CUDA_SUCCESS) MUST(call());
  };
  std::vector<std::uint32_t> read(arrays.each[0].words());
  const std::string symbol = argument.substr(0, argument.find(' '));
  for (std::uint64_t nth = 1; nth <= std::stoull(argument.substr(symbol.size())); ++nth) {
    fail_call(symbol, nth, CUDA_ERROR_UNKNOWN);
    for (std::uint64_t i = 0; i < 3; ++i) {
      Array& array = arrays.each[(3 * nth + i) % arrays.each.size()];
      if (i == 0) {
        insist([&] { return gpu.try_launch("step_words", nullptr, array.address, 8UL, 1U); });
        for (std::size_t word = 0; word < 8; ++word) {
          array.expected[word] = stepped(array.expected[word], 1);
        }
      }
      insist([&] { return cuMemcpyDtoH(read.data(), array.address, array.bytes()); });
      EXPECT(read == array.expected);
    }
  }
  fail_call(symbol, 0, CUDA_SUCCESS);
  arrays.verify();
  release_context_and_expect_no_leak();
}

TEST_CASE("tiers: a driver call that fails while pages are parked is rolled back",
          "[every-build]") {
  const ScratchFolder folder;
  const auto child = [&](const char* calls) {
    return failable(by_lru(on_disk(tight(store_despite_failure, calls), folder)));
  };
  std::vector children{compressing(child("cuLaunchKernel 12"))};
  if (!sanitized()) {
    children.insert(children.end(),
                    {compressing(child("cuEventRecord 12")), compressing(child("cuMemMap 5")),
                     child("cuMemUnmap 5"), child("cuMemcpyAsync 20")});
  }
  check_all(children, [](const Outcome& outcome) {
    used_the_disk(outcome);
    CHECK(outcome.summary("failed_moves") > 0);
  });
}
