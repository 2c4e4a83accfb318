// Short launches share an event. Their pages must stay until they have run, and no longer.
#include <dlfcn.h>
#include <link.h>

#include "tests/driver/harness/graphs.hpp"
#include "tests/driver/harness/known_code.hpp"
#include "tests/driver/harness/simulator.hpp"
#include "tests/driver/harness/sweep.hpp"
#include "tests/driver/harness/torch_cache.hpp"

namespace {

// Of this thread, from the library's own code.
std::uint64_t heap_allocations_during(const std::function<void()>& work) {
  using Restart = std::uintptr_t (*)(std::uintptr_t, std::uintptr_t);
  const auto restart = reinterpret_cast<Restart>(dlsym(RTLD_DEFAULT, "restart_heap_count"));
  const link_map* library = nullptr;
  dlinfo(dlopen("libspillway.so", RTLD_LAZY | RTLD_NOLOAD), RTLD_DI_LINKMAP, &library);
  // A library's dynamic section comes after its code.
  restart(library->l_addr, reinterpret_cast<std::uintptr_t>(library->l_ld));
  work();
  return restart(0, 0);
}

Child counting_heap(const Child& child) {
  return child.with(
      {{"LD_PRELOAD", built("libspillway.so") + ":" + built("tests/libheap_counter.so")}});
}

void saw_every_launch(const Outcome& outcome) {
  CHECK(outcome.all("code").back().numbers.at("launches") >= 8000);
}

}  // namespace

PROGRAM(launch_short_kernels) {
  constexpr std::uint64_t kLaunches = 4000;
  const Gpu gpu;
  const Sweep sweep;
  const Gpu code = CodeHolder(argument).load(gpu);
  CUstream stream = new_stream();
  Array data(code, 64, stream);
  const auto launch_all = [&] {
    for (std::uint64_t i = 1; i <= kLaunches; ++i) {
      data.step(i, stream);
      if (i % 500 == 0) MUST(cuStreamSynchronize(stream));
    }
  };
  EXPECT(heap_allocations_during(launch_all) > 0);
  const std::uint64_t events = spillway_sim_counter("cuEventRecord");
  EXPECT_AT_MOST(heap_allocations_during(launch_all), kLaunches / 4);
  // A batch holds 100 us of work, and a simulated kernel takes up to 20.
  EXPECT_AT_MOST(spillway_sim_counter("cuEventRecord") - events, kLaunches / 2);
  data.verify(stream);
}

TEST_CASE("a short launch while paging takes no event and no heap memory of its own",
          "[sim][plain]") {
  const Child child = tight(launch_short_kernels, GENERATE("libtorch_cuda.so", "libother.so"));
  check(counting_heap(child), saw_every_launch);
}

// The temporaries go round enough pages for each launch to begin a visit to one.
PROGRAM(launch_on_temporaries) {
  constexpr std::uint64_t kLaunches = 4000;
  constexpr std::uint64_t kTensorBytes = 512;
  const Gpu gpu = CodeHolder().load(Gpu());
  const Sweep sweep;
  TorchCache cache;
  CUstream stream = new_stream();
  std::array<CUdeviceptr, 4> segments{};
  for (CUdeviceptr& segment : segments) segment = cache.allocate(2 * kMiB);
  for (const CUdeviceptr segment : segments)
    cache.free(segment + kTensorBytes, 2 * kMiB - kTensorBytes);
  const auto launch_all = [&] {
    for (std::uint64_t i = 1; i <= kLaunches; ++i) {
      const CUdeviceptr block = segments[i % segments.size()] + (1 + i % 61) * kTensorBytes;
      gpu.launch("fill_words", stream, cache.allocate(block, kTensorBytes), std::uint64_t{1}, 0U);
      cache.free(block, kTensorBytes);
      if (i % 500 == 0) MUST(cuStreamSynchronize(stream));
    }
  };
  EXPECT(heap_allocations_during(launch_all) > 0);
  EXPECT_AT_MOST(heap_allocations_during(launch_all), kLaunches / 4);
}

TEST_CASE("a tensor that comes and goes while paging takes no heap memory", "[sim][plain]") {
  check(counting_heap(tight(launch_on_temporaries)), saw_every_launch);
}

PROGRAM(sweep_beside_open_batch) {
  const Gpu gpu;
  const Sweep sweep;
  CUstream stream = new_stream();
  const std::array data{device_memory(2 * kMiB), device_memory(2 * kMiB)};
  // A launch that is the first to use a fetched page gets an event of its own.
  for (const CUdeviceptr each : data) MUST(cuMemsetD32Async(each, 0, 4, stream));
  MUST(cuStreamSynchronize(stream));

  HeldCallback callback(stream);
  CUevent let_go = nullptr;
  MUST(cuEventCreate(&let_go, CU_EVENT_DISABLE_TIMING));
  MUST(cuEventRecord(let_go, stream));
  const auto submit = [&](CUdeviceptr to) {
    gpu.make_current();
    CUstream own = argument == "per-thread" ? CU_STREAM_PER_THREAD : stream;
    MUST(cuStreamWaitEvent(own, let_go, 0));
    MUST(cuMemsetD32Async(to, 7, 4, own));
  };
  if (argument == "per-thread" || argument == "two threads") {
    const std::jthread first(submit, data[0]);
    const std::jthread second(submit, data[1]);
  } else {
    std::ranges::for_each(data, submit);
  }
  const auto sweep_beside = [&] { sweep.run_between_marks({data[0], data[1]}); };
  if (argument == "destroyed") MUST(cuStreamDestroy(stream));
  if (argument == "captured") {
    // To ask the stream whether it is idle would spoil the capture.
    MUST(cuGraphDestroy(captured_graph(stream, sweep_beside, CU_STREAM_CAPTURE_MODE_RELAXED)));
  } else {
    sweep_beside();
  }
  callback.let_go();
  MUST(cuCtxSynchronize());
  for (const CUdeviceptr each : data) Array(gpu, each, {7, 7, 7, 7}).verify();
  sweep.run();
}

TEST_CASE("launches with no event yet keep their pages until they have run", "[sim]") {
  std::vector<Child> children;
  for (const char* stream : {"plain", "destroyed", "captured", "per-thread", "two threads"})
    children.push_back(by_lru(tight(sweep_beside_open_batch, stream)));
  check_all(children, others_moved_beside_it);
}

PROGRAM(share_stream_between_threads) {
  const Gpu gpu;
  const Gpu torch = CodeHolder().load(gpu);
  CUstream stream = new_stream();
  const auto work = [&] {
    gpu.make_current();
    Arrays arrays;
    for (int i = 0; i < 5; ++i) arrays.each.push_back(lone_array(torch, stream));
    for (unsigned launch = 0; launch < 300; ++launch)
      arrays.each[launch / 12 % 5].step(launch, stream);
    arrays.verify(stream);
  };
  const std::jthread first(work);
  const std::jthread second(work);
}

TEST_CASE("two threads fill the batches of one stream while pages move", "[threads]") {
  check(by_lru(tight(share_stream_between_threads)), evicted_and_fetched);
}
