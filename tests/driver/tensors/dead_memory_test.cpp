// Memory that a framework's cache holds free is dropped, and nothing that may still be read is.
#include <random>
#include <set>
#include <thread>

#include "tests/catch.hpp"
#include "tests/driver/harness/graphs.hpp"
#include "tests/driver/harness/known_code.hpp"
#include "tests/driver/harness/sweep.hpp"
#include "tests/driver/harness/torch_cache.hpp"

namespace {

constexpr std::uint64_t kTensorBytes = 2 * kMiB;
constexpr std::uint32_t kPoison = 0xffffffff;

Child poisoned(const Program& program, const std::string& argument = "") {
  return tight(program, argument).with({{"SPILLWAY_POISON", "on"}});
}

// Launches enough for the grace of all that this thread has freed to end.
void outlast_grace(const Gpu& gpu, CUstream stream = nullptr) {
  for (int i = 0; i < 5; ++i)
    gpu.launch("step_words", stream, CUdeviceptr{0}, std::uint64_t{0}, 0U);
}

void dropped_some(const Outcome& outcome) { CHECK(outcome.summary("dropped_bytes") > 0); }

}  // namespace

// The cache grows to 3 times the budget, and a third of the budget is live at a time.
PROGRAM(outgrow_budget_with_free_blocks) {
  const Gpu own;
  const Gpu gpu = argument.ends_with("known") ? CodeHolder().load(own) : own;
  TorchCache cache;
  constexpr std::uint64_t kBlocks = 18;
  Array weights(gpu, kTouchedBytes, nullptr, cache.allocate(kTensorBytes));
  const CUdeviceptr arena =
      argument.starts_with("expandable") ? cache.expandable_segment(kBlocks * kTensorBytes) : 0;
  std::vector<CUdeviceptr> blocks;
  for (std::uint64_t step = 0; step < 2 * kBlocks; ++step) {
    if (step < kBlocks)
      blocks.push_back(arena != 0 ? arena + step * kTensorBytes : cache.segment(kTensorBytes));
    Array temporary(gpu, kTouchedBytes, nullptr,
                    cache.allocate(blocks[step % kBlocks], kTensorBytes));
    temporary.step(step);
    weights.mix(temporary);
    cache.free(temporary.address, kTensorBytes);
    weights.step(step);
  }
  weights.verify();
  EXPECT_EQUAL(cache.profiled_bytes(), kTensorBytes);
}

TEST_CASE("a job whose live tensors fit copies nothing and pins no RAM", "[threads]") {
  const char* kind = GENERATE("native", "native known", "expandable", "expandable known");
  check(poisoned(outgrow_budget_with_free_blocks, kind), [](const Outcome& outcome) {
    CHECK(outcome.summary("dropped_bytes") >= 2 * kTightBudget);
    CHECK(outcome.summary("written_back_bytes") == 0);
    CHECK(outcome.summary("copied_in_bytes") == 0);
    CHECK(outcome.summary("peak_host_bytes") <= kTensorBytes);  // the self-test's
  });
}

namespace {

constexpr int kLaunchesUntilBypass = 1500;
constexpr int kLaunchesAfterBypass = 6000;

void launch_many(const Gpu& gpu, int launches) {
  for (int i = 0; i < launches; ++i)
    gpu.launch("step_words", nullptr, CUdeviceptr{0}, std::uint64_t{0}, 0U);
  MUST(cuCtxSynchronize());
}

}  // namespace

// In the end, tensors go on the dropped pages, which share a scratch frame until then.
PROGRAM(launch_beside_outgrown_cache) {
  const Gpu gpu;
  TorchCache cache;
  Array weights(gpu, kTouchedBytes, nullptr, cache.allocate(kTensorBytes));
  std::vector<CUdeviceptr> blocks;
  for (std::uint64_t bytes = 0; bytes < 2 * kTightBudget; bytes += kTensorBytes) {
    Array temporary(gpu, kTouchedBytes, nullptr, blocks.emplace_back(cache.allocate(kTensorBytes)));
    cache.free(temporary.address, kTensorBytes);
    for (int use = 0; use < (argument == "late use" ? 6 : 1); ++use) weights.mix(temporary);
    outlast_grace(gpu);
    MUST(cuCtxSynchronize());
  }
  launch_many(gpu, kLaunchesUntilBypass);
  std::this_thread::sleep_for(std::chrono::milliseconds(300));
  launch_many(gpu, kLaunchesAfterBypass);

  if (argument == "miscounted") cache.miscount(512);
  std::vector<Array> tensors;
  for (const CUdeviceptr block : blocks) {
    if (argument != "held") cache.allocate(block, kTensorBytes);
    const unsigned on = 1;
    if (argument == "held")
      MUST(cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, block));
    tensors.emplace_back(gpu, kTouchedBytes, nullptr, block);
    tensors.back().step(tensors.size());
  }
  for (const Array& tensor : tensors) tensor.verify();
  weights.verify();
}

TEST_CASE("launches go around the gate while only free blocks are off the device", "[threads]") {
  const std::string way = GENERATE("reported", "miscounted", "held", "late use");
  check(poisoned(launch_beside_outgrown_cache, way), [&](const Outcome& outcome) {
    dropped_some(outcome);
    const std::uint64_t at_gate = outcome.all("code").back().numbers.at("launches");
    CHECK((at_gate > kLaunchesAfterBypass) == (way == "late use"));
  });
}

PROGRAM(wander_through_outgrown_cache) {
  const Gpu gpu;
  TorchCache cache;
  constexpr std::uint64_t kSlots = 8;  // for each thread
  const CUdeviceptr segment = cache.segment(2 * kSlots * kTensorBytes);
  const auto wander = [&](unsigned seed) {
    gpu.make_current();
    std::mt19937 random(seed);
    for (std::uint32_t round = 0; round < 8; ++round) {
      const CUdeviceptr at = segment + (random() % kSlots * 2 + seed % 2) * kTensorBytes;
      Array tensor(gpu, kTouchedBytes, nullptr, cache.allocate(at, kTensorBytes));
      tensor.step(seed + round);
      launch_many(gpu, static_cast<int>(random() % kLaunchesUntilBypass));
      tensor.verify();
      cache.free(at, kTensorBytes);
    }
  };
  const std::jthread other(wander, 1);
  wander(2);
}

TEST_CASE("tensors on two threads keep their data while the gate comes and goes", "[threads]") {
  check(poisoned(wander_through_outgrown_cache), [](const Outcome& outcome) {
    dropped_some(outcome);
    CHECK(outcome.summary("written_back_bytes") == 0);
  });
}

TEST_CASE("one setting turns every adapter off, and the log names those that are on") {
  const auto active = [](const Outcome& outcome) {
    std::set<std::string> names;
    for (const LogLine& line : outcome.all("adapter"))
      names.insert(line.texts.at("name") + " " + line.texts.at("kind"));
    return names;
  };
  const Child child = poisoned(outgrow_budget_with_free_blocks, "native known");
  check(child, [&](const Outcome& outcome) {
    CHECK(active(outcome) == std::set<std::string>{"PyTorch kernels", "PyTorch tensors"});
  });
  check(child.with({{"SPILLWAY_ADAPTERS", "off"}}), [&](const Outcome& outcome) {
    CHECK(active(outcome).empty());
    CHECK(outcome.summary("dropped_bytes") == 0);
    CHECK(reach_of_kernel(outcome, "step_words") ==
          std::vector<std::string>{"libtorch_cuda.so: unknown code"});
  });
}

// The control for the cases below: this is what a mistake would look like.
PROGRAM(read_tensor_long_after_free) {
  const Gpu gpu;
  const Sweep sweep;
  TorchCache cache;
  Array tensor(gpu, kTouchedBytes, nullptr, cache.allocate(kTensorBytes));
  const auto stealthy = [&] {
    auto* const table = pinned_memory<CUdeviceptr>(1);
    *table = tensor.address;
    gpu.launch("step_through_table", nullptr, table, 0U, tensor.words(), 1U);
  };
  cache.free(tensor.address, kTensorBytes);
  outlast_grace(gpu);
  MUST(cuCtxSynchronize());
  sweep.run();
  stealthy();  // a page that was left unmapped would crash this
  std::uint32_t word = 0;
  MUST(cuMemcpyDtoH(&word, cache.allocate(tensor.address, kTensorBytes), sizeof word));
  EXPECT_EQUAL(word, kPoison);
}

TEST_CASE("a dropped page stays mapped for unknown code, and comes back as NaNs") {
  check(by_lru(poisoned(read_tensor_long_after_free)), dropped_some);
}

PROGRAM(use_tensor_just_after_free) {
  const Gpu own;
  const Gpu gpu = argument == "known" ? CodeHolder().load(own) : own;
  const Sweep sweep;
  TorchCache cache;
  Array tensor(gpu, kTouchedBytes, nullptr, cache.allocate(kTensorBytes));
  cache.free(tensor.address, kTensorBytes);
  // Another thread's launches are no sign that this one is done with it.
  std::jthread([&] {
    gpu.make_current();
    outlast_grace(gpu);
  }).join();
  for (std::uint32_t use = 0; use < 6; ++use) {
    MUST(cuCtxSynchronize());
    sweep.run();
    tensor.step(use);
  }
  tensor.verify();
}

TEST_CASE("freed memory lives on while its thread's launches keep pointing to it") {
  check(by_lru(poisoned(use_tensor_just_after_free, GENERATE("known", "unknown"))),
        evicted_and_fetched);
}

// No work in flight points to the tensor, so only the wait for all streams protects it.
PROGRAM(free_tensor_under_other_stream) {
  const Gpu gpu = CodeHolder().load(Gpu());
  const Sweep sweep;
  TorchCache cache;
  CUstream side = new_stream();
  CUstream main = new_stream();
  Array result(gpu, kTouchedBytes, side, cache.allocate(kTensorBytes));
  const Array tensor(gpu, kTouchedBytes, side, cache.allocate(kTensorBytes));
  MUST(cuStreamSynchronize(side));
  HeldCallback callback(side);
  cache.free(tensor.address, kTensorBytes);
  for (int i = 0; i < 5; ++i) {
    result.step(i, main);
    MUST(cuStreamSynchronize(main));
  }
  sweep.run_between_marks({tensor.address});
  tensor.verify(main);
  callback.let_go();
  MUST(cuStreamSynchronize(side));
}

TEST_CASE("freed memory does not die before the work on every stream has ended", "[sim]") {
  check(by_lru(poisoned(free_tensor_under_other_stream)), [](const Outcome& outcome) {
    CHECK(has_move(moves_after_mark(outcome, 1), "evict", outcome.shown()));
    CHECK(outcome.summary("dropped_bytes") == 0);
  });
}

// The graphs' pool is a segment from before their capture, as after a warm-up.
PROGRAM(pass_data_between_graphs) {
  const Gpu gpu;
  TorchCache cache;
  CUstream stream = new_stream();
  Array result(gpu, kTouchedBytes, stream, cache.allocate(kTensorBytes));
  const CUdeviceptr block = cache.allocate(kTensorBytes);
  if (argument == "in pool") cache.free(block, kTensorBytes);
  outlast_grace(gpu, stream);
  std::optional<Array> passed;
  CUgraphExec writer = captured(stream, [&] {
    if (argument == "in pool") cache.allocate(block, kTensorBytes);
    passed.emplace(gpu, kTouchedBytes, stream, block);
    cache.free(block, kTensorBytes);
  });
  outlast_grace(gpu, stream);
  CUgraphExec reader = captured(stream, [&] { result.mix(*passed, stream); });
  const Sweep sweep;
  MUST(cuGraphLaunch(writer, stream));
  outlast_grace(gpu, stream);
  MUST(cuStreamSynchronize(stream));
  sweep.run();
  MUST(cuGraphLaunch(reader, stream));
  result.verify(stream);
}

TEST_CASE("freed memory that a graph may use never dies") {
  check(by_lru(poisoned(pass_data_between_graphs, GENERATE("in pool", "from before"))),
        evicted_and_fetched);
}

PROGRAM(free_tensor_that_is_not_surely_dead) {
  const Gpu gpu;
  const Sweep sweep;
  TorchCache cache;
  const CUdeviceptr segment =
      argument == "user's allocator" ? device_memory(kTensorBytes) : cache.segment(kTensorBytes);
  if (argument != "no cache") cache.allocate(segment, kTensorBytes);
  const Array tensor(gpu, kTouchedBytes, nullptr, segment);
  if (argument == "miscounted") cache.miscount(512);
  if (argument == "held") {
    const unsigned on = 1;
    MUST(cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, segment));
  }
  if (argument != "no cache") cache.free(segment, kTensorBytes);
  outlast_grace(gpu);
  MUST(cuCtxSynchronize());
  sweep.run();
  tensor.verify();
}

TEST_CASE("memory does not die if something but the cache may use it, or reports are missing") {
  const char* why = GENERATE("user's allocator", "no cache", "miscounted", "held");
  check(by_lru(poisoned(free_tensor_that_is_not_surely_dead, why)),
        [](const Outcome& outcome) { CHECK(outcome.summary("dropped_bytes") == 0); });
}

PROGRAM(spill_after_many_tensors) {
  const Gpu gpu;
  TorchCache cache;
  Array lasting(gpu, kTouchedBytes, nullptr, cache.allocate(kTensorBytes));
  const CUdeviceptr segment = cache.segment(kTensorBytes);
  for (int i = 0; i < 1500; ++i) {
    cache.free(cache.allocate(segment + i % 7 * 512, 512), 512);
    if (i % 100 == 99) outlast_grace(gpu);
  }
  MUST(cuCtxSynchronize());
  const Sweep sweep;
  sweep.run();
  lasting.verify();
}

TEST_CASE("what was freed while the job fitted is dead when it stops fitting") {
  check(by_lru(poisoned(spill_after_many_tensors)),
        [](const Outcome& outcome) { CHECK(outcome.summary("dropped_bytes") == kTensorBytes); });
}

PROGRAM(cycle_blocks_of_pool) {
  const Gpu gpu;
  const TorchCache cache;
  CUstream stream = new_stream();
  CUmemoryPool pool = nullptr;
  cuuint64_t threshold = ~cuuint64_t{0};
  MUST(cuDeviceGetDefaultMemPool(&pool, 0));
  MUST(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold));
  const Sweep sweep;
  for (std::uint32_t round = 0; round < 4; ++round) {
    Array block(gpu, kTouchedBytes, stream, cache.from_pool(kTensorBytes, stream));
    MUST(cuStreamSynchronize(stream));
    sweep.run();
    block.step(round, stream);
    block.verify(stream);
    MUST(cuMemFreeAsync(block.address, stream));
    MUST(cuStreamSynchronize(stream));
    sweep.run();
  }
}

TEST_CASE("the free blocks of PyTorch's stream-ordered allocator are dropped too") {
  check(by_lru(poisoned(cycle_blocks_of_pool)), dropped_some);
}

// Each thread cuts tensors of any size from segments of its own, and sometimes empties its cache.
PROGRAM(churn_tensors) {
  const Gpu own;
  const Gpu known = CodeHolder().load(own);
  TorchCache cache;
  const auto churn = [&](unsigned seed) {
    own.make_current();
    std::mt19937 random(seed);
    CUstream stream = new_stream();
    constexpr std::uint64_t kSlots = 8;
    constexpr std::uint64_t kSlotBytes = 3 * kMiB;
    const bool expands = seed == 1;
    for (int life = 0; life < 2; ++life) {
      const CUdeviceptr segment = expands ? cache.expandable_segment(kSlots * kSlotBytes)
                                          : cache.segment(kSlots * kSlotBytes);
      std::array<std::optional<Array>, kSlots> tensors;
      for (std::uint32_t step = 0; step < 60; ++step) {
        const std::uint64_t slot = random() % kSlots;
        std::optional<Array>& tensor = tensors[slot];
        if (!tensor) {
          const CUdeviceptr at = segment + slot * kSlotBytes + random() % 5 * (kMiB / 2);
          tensor.emplace(random() % 4 != 0 ? known : own, kTouchedBytes, stream,
                         cache.allocate(at, kTouchedBytes));
        } else if (random() % 2 == 0) {
          tensor->step(step, stream);
        } else {
          tensor->verify(stream);
          cache.free(tensor->address, kTouchedBytes);
          tensor.reset();
        }
      }
      for (const std::optional<Array>& tensor : tensors) {
        if (!tensor) continue;
        tensor->verify(stream);
        cache.free(tensor->address, kTouchedBytes);
      }
      MUST(expands ? cuMemUnmap(segment, kSlots * kSlotBytes) : cuMemFree(segment));
    }
  };
  const std::jthread other(churn, 1);
  churn(2);
}

TEST_CASE("random tensors on two threads keep their data while the rest is dropped", "[threads]") {
  check_all(in_moving_modes(poisoned(churn_tensors)), dropped_some);
}
