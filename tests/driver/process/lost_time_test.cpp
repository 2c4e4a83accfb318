// What the log says that paging cost. The simulator's host memory is no slower than its device
// memory, so these programs hold a kernel for as long as a slow read would take.

#include "tests/driver/harness/graphs.hpp"
#include "tests/driver/harness/held_kernel.hpp"
#include "tests/driver/harness/known_code.hpp"
#include "tests/driver/harness/pressure.hpp"
#include "tests/driver/harness/setups.hpp"
#include "tests/driver/harness/sweep.hpp"

namespace {

double total_of(const Outcome& outcome, const std::string& event, const std::string& field) {
  double total = 0;
  for (const LogLine& line : outcome.all(event)) total += line.decimals.at(field);
  return total;
}

void check_lost_time_adds_up(const Outcome& outcome) {
  CHECK(total_of(outcome, "summary", "lost_seconds") ==
        Approx(total_of(outcome, "stall", "idle_seconds") +
               total_of(outcome, "in_place", "lost_seconds") +
               total_of(outcome, "time", "late_seconds") +
               total_of(outcome, "time", "allocating_seconds")));
}

Child by_first_fit(const Child& child) { return child.with({{"SPILLWAY_POLICY", "first-fit"}}); }

// Takes at least 0.3 s.
void run_slow_kernel_on(Array& array) {
  HeldKernel kernel;
  kernel.start(array, nullptr);
  const std::jthread timer = kernel.let_go_soon();
  MUST(cuCtxSynchronize());
}

}  // namespace

// The first array is on the device and the last on the host.
PROGRAM(run_slow_kernels) {
  const Gpu gpu;
  Arrays arrays = pressure(gpu);
  // A kernel's first launch is sampled for addresses, and so is not timed.
  if (argument == "both") run_slow_kernel_on(arrays.each.front());
  if (argument != "host") run_slow_kernel_on(arrays.each.front());
  if (argument != "device") run_slow_kernel_on(arrays.each.back());
  arrays.verify();
}

TEST_CASE("lost time: a kernel loses what it takes in place beyond its resident time") {
  const std::vector outcomes = run_all({by_first_fit(tight(run_slow_kernels, "host")),
                                        by_first_fit(tight(run_slow_kernels, "device")),
                                        by_first_fit(tight(run_slow_kernels, "both"))});
  for (const Outcome& outcome : outcomes) {
    INFO(outcome.report);
    REQUIRE(outcome.status == 0);
    moved_nothing(outcome);
    check_lost_time_adds_up(outcome);
    CHECK(total_of(outcome, "time", "allocating_seconds") > 0);
  }
  const auto lost_fraction = [](const Outcome& outcome) {
    return total_of(outcome, "in_place", "lost_seconds") /
           total_of(outcome, "time", "busy_seconds");
  };
  CHECK(total_of(outcomes[0], "in_place", "guessed_seconds") > 0.25);
  CHECK(total_of(outcomes[1], "time", "busy_seconds") > 0.25);
  CHECK(lost_fraction(outcomes[1]) < 0.3);
  CHECK(total_of(outcomes[2], "time", "busy_seconds") > 0.5);
  CHECK(lost_fraction(outcomes[2]) < 0.2);
}

PROGRAM(replay_over_twice_the_budget) {
  const Gpu gpu;
  Arrays arrays = pressure(gpu);
  CUstream stream = new_stream();
  MUST(cuCtxSynchronize());
  // Each node sleeps for at least 10 ms.
  CUgraphExec graph = captured(stream, [&] {
    for (const Array& array : arrays.each) {
      gpu.launch("flicker_and_step", stream, CUdeviceptr{0}, 0U, std::uint64_t{0}, std::uint64_t{0},
                 100U, array.address, std::uint64_t{0});
    }
  });
  for (int step = 0; step < 4; ++step) {
    MUST(cuGraphLaunch(graph, stream));
    MUST(cuStreamSynchronize(stream));
  }
}

TEST_CASE("lost time: a graph larger than the budget is seen to read in place", "[sim]") {
  check(by_first_fit(tight(replay_over_twice_the_budget)), [](const Outcome& outcome) {
    CHECK(total_of(outcome, "in_place", "lost_seconds") > 0.2);
    CHECK(total_of(outcome, "time", "floor_bytes") >= kTightBudget);
    CHECK(total_of(outcome, "time", "floor_bytes") <= 5 * kTightBudget);
  });
}

// A known kernel's first launch waits for its page, and then for a sample of it on the GPU.
PROGRAM(stall_before_a_sample) {
  const Gpu own;
  const CodeHolder holder;
  const Gpu gpu = holder.load(own);
  Arrays arrays = pressure(gpu);
  MUST(cuCtxSynchronize());
  arrays.each.front().step(1);
  MUST(cuCtxSynchronize());
}

TEST_CASE("lost time: the pager's own sample does not hide that the GPU was idle", "[sim]") {
  const Child child = tight(stall_before_a_sample).with({{"SPILLWAY_SIM_SLOW", "cuMemUnmap"}});
  check(child, [](const Outcome& outcome) {
    CHECK(outcome.all("stall").back().decimals.at("idle_seconds") >= 0.05);
  });
}

// Each of the other thread's copies waits for an eviction.
PROGRAM(launch_beside_moves) {
  const Gpu gpu = CodeHolder().load(Gpu());
  const Sweep sweep;
  CUstream stream = new_stream();
  Array array(gpu, kTouchedBytes, stream);
  std::atomic<bool> has_swept = false;
  const std::jthread other([&] {
    gpu.make_current();
    sweep.run();
    has_swept = true;
  });
  while (!has_swept) array.step(1, stream);
}

TEST_CASE("lost time: a launch that is slow in the driver beside moves has waited", "[sim]") {
  const Child child = by_lru(tight(launch_beside_moves));
  check(child.with({{"SPILLWAY_SIM_SLOW", "cuLaunchKernel"}}), [](const Outcome& outcome) {
    check_lost_time_adds_up(outcome);
    CHECK(total_of(outcome, "time", "late_seconds") > 0.04);
  });
}

// The spill makes Spillway stock host frames, for a quarter of the budget.
PROGRAM(pause_while_frames_are_made) {
  const Gpu gpu;
  Array array(gpu, kTouchedBytes, nullptr, device_memory(64 * kMiB));
  device_memory(2 * kMiB);
  MUST(cuCtxSynchronize());
  MUST(cuMemsetD32Async(array.address, 0, 1, nullptr));
  if (argument == "waits") MUST(cuCtxSynchronize());
  std::this_thread::sleep_for(std::chrono::milliseconds(600));
}

TEST_CASE("lost time: making frames delays a program that is submitting work", "[sim]") {
  const auto child = [](const char* argument) {
    return tight(pause_while_frames_are_made, argument)
        .with({{"SPILLWAY_VRAM", "64M"}, {"SPILLWAY_SIM_SLOW", "cuMemCreate"}});
  };
  const std::vector outcomes = run_all({child("submits"), child("waits")});
  const double submitting = total_of(outcomes[0], "time", "allocating_seconds");
  CHECK(submitting > 0.2);
  CHECK(total_of(outcomes[1], "time", "allocating_seconds") < submitting);
  check_lost_time_adds_up(outcomes[0]);
}

PROGRAM(stall_on_two_threads) {
  const Gpu gpu;
  const auto loop = [&] {
    gpu.make_current();
    CUstream stream = new_stream();
    Arrays arrays = pressure(gpu, stream);
    arrays.step(3, stream);
    arrays.verify(stream);
  };
  const std::jthread other(loop);
  loop();
}

TEST_CASE("lost time: threads that wait side by side lose no more than the run took", "[threads]") {
  check(by_lru(tight(stall_on_two_threads)), [](const Outcome& outcome) {
    check_lost_time_adds_up(outcome);
    CHECK(total_of(outcome, "stall", "idle_seconds") > 0);
    CHECK(total_of(outcome, "stall", "idle_seconds") < total_of(outcome, "summary", "t"));
  });
}
