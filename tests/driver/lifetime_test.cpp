// Contexts, devices and processes come and go while pages are moving.
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "tests/driver/churn.hpp"
#include "tests/driver/resolve.hpp"
#include "tests/driver/setups.hpp"
#include "tests/driver/simulator.hpp"

namespace {

Gpu gpu_with_own_context() {
  CUcontext context = nullptr;
  MUST(cuInit(0));
  MUST(
      resolved<CUresult (*)(CUcontext*, unsigned, CUdevice)>("cuCtxCreate", 11030)(&context, 0, 0));
  return Gpu(context);
}

int status_of_fork(void (*in_child)()) {
  const pid_t child = fork();
  if (child == 0) in_child();
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

}  // namespace

PROGRAM(end_context_twice) {
  for (int life = 0; life < 2; ++life) {
    const Gpu gpu = argument == "destroy" ? gpu_with_own_context() : Gpu();
    Arrays arrays = twice_the_budget(gpu);
    const Array small(gpu, kKiB);
    arrays.step(1);
    arrays.verify();
    arrays.step(1);
    if (argument == "destroy") MUST(cuCtxDestroy(gpu.context()));
    if (argument == "reset") MUST(cuDevicePrimaryCtxReset(0));
    if (argument == "release") MUST(cuDevicePrimaryCtxRelease(0));
    expect_driver_holds_nothing();
  }
}

TEST_CASE("destroying or resetting or releasing a context frees all that it held") {
  check_all({paged(end_context_twice, "destroy"), paged(end_context_twice, "reset"),
             paged(end_context_twice, "release")},
            [](const Outcome& outcome) {
              evicted_and_fetched(outcome);
              CHECK(outcome.summary("peak_allocated_bytes") < 3 * kBudget);
            });
}

PROGRAM(outlive_another_context) {
  const Gpu survivor;
  Arrays kept(survivor, 5, 4 * kMiB);
  const Gpu doomed = gpu_with_own_context();
  Arrays(doomed, 7, 4 * kMiB).step(1);
  MUST(cuCtxDestroy(doomed.context()));
  survivor.make_current();
  kept.step(1);
  kept.verify();
}

TEST_CASE("one context's data outlives another context on the same device") {
  check(paged(outlive_another_context));
}

PROGRAM(work_across_devices) {
  const Gpu first(0);
  Arrays early = twice_the_budget(first);
  MUST(cuCtxSynchronize());
  const Gpu second(1);
  MUST(cuCtxEnablePeerAccess(first.context(), 0));
  Arrays own = twice_the_budget(second);
  first.make_current();
  Arrays late(first, 2, 4 * kMiB);
  MUST(cuCtxSynchronize());
  for (Arrays* remote : {&early, &late}) {
    // The owner keeps its pages moving while the peer reads them.
    first.make_current();
    const Churn churn(first);
    second.make_current();
    for (std::size_t i = 0; i < remote->each.size(); ++i) {
      const Array& from = remote->each[i];
      Array& to = own.each[i];
      second.launch("mix_words", nullptr, to.address, from.address, to.words());
      std::ranges::transform(to.expected, from.expected, to.expected.begin(), stepped);
    }
    MUST(cuMemcpyPeer(own.each.back().address, second.context(), remote->each.front().address,
                      first.context(), 4 * kMiB));
    own.each.back().expected = remote->each.front().expected;
    own.verify();
  }
}

TEST_CASE("two devices page while one reads the other's memory", "[sim]") {
  const Variables two = {{"SPILLWAY_SIM_DEVICES", "2"}};
  check(bare(work_across_devices).with(two));
  check_all(in_moving_modes(paged(work_across_devices).with(two)), evicted_and_fetched);
}

PROGRAM(fork_while_paging) {
  const Gpu gpu;
  const Churn churn(gpu);
  for (int round = 0; round < 3; ++round) {
    EXPECT_EQUAL(status_of_fork([] {
                   CUdeviceptr address = 0;
                   std::exit(cuMemAlloc(&address, kMiB) == CUDA_ERROR_NOT_INITIALIZED ? 0 : 1);
                 }),
                 0);
    EXPECT_EQUAL(status_of_fork([] { execlp("true", "true", nullptr); }), 0);
    EXPECT_EQUAL(status_of_fork([] { raise(SIGKILL); }), SIGKILL);
  }
}

// Sanitizers' runtimes do not survive a fork among busy threads.
TEST_CASE("a forked child that exits or execs or is killed leaves the parent whole", "[plain]") {
  check(paged(fork_while_paging), [](const Outcome& outcome) {
    CHECK(outcome.summary("evictions") > 0);
    CHECK(outcome.events("start") == 1);
    CHECK(outcome.events("summary") == 1);
    CHECK(outcome.events("malformed") == 0);
  });
}

PROGRAM(exit_with_work_in_flight) {
  const Gpu gpu;
  const Arrays arrays = twice_the_budget(gpu);
  for (int round = 0; round < 3; ++round) {
    for (const Array& array : arrays.each) {
      gpu.launch("step_words", nullptr, array.address, array.words(), 1U);
    }
  }
}

TEST_CASE("a program may exit with work and moves in flight") {
  check_all(in_moving_modes(paged(exit_with_work_in_flight)), evicted_and_fetched);
}
