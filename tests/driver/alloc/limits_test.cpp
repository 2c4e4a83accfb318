// The sizes that a program is told, and what happens at each limit.
#include <thread>

#include "tests/driver/harness/files.hpp"
#include "tests/driver/harness/gpu.hpp"
#include "tests/driver/harness/setups.hpp"
#include "tests/driver/harness/simulator.hpp"
#include "tests/driver/harness/small_machine.hpp"

namespace {

// Allocates 4 MiB arrays until refused.
Arrays allocate_all(const Gpu& gpu) {
  Arrays arrays(gpu, 0, 0);
  CUdeviceptr address = 0;
  CUresult result = CUDA_SUCCESS;
  while (arrays.each.size() < 64 && (result = cuMemAlloc(&address, 4 * kMiB)) == CUDA_SUCCESS) {
    arrays.each.emplace_back(gpu, 4 * kMiB, nullptr, address);
  }
  EXPECT_EQUAL(result, CUDA_ERROR_OUT_OF_MEMORY);
  return arrays;
}

}  // namespace

PROGRAM(run_out_of_memory) {
  const Gpu gpu;
  Arrays arrays = allocate_all(gpu);
  CUdeviceptr address = 0;
  EXPECT_EQUAL(cuMemAlloc(&address, 16 * kMiB), CUDA_ERROR_OUT_OF_MEMORY);
  arrays.step(2);
  arrays.verify();
  MUST(cuMemFree(arrays.each.front().address));
  arrays.each.front() = Array(gpu, 4 * kMiB);
  arrays.verify();
  EXPECT_EQUAL(cuMemAlloc(&address, 16 * kMiB), CUDA_ERROR_OUT_OF_MEMORY);
}

// The argument is the MiB that it asks for once it has freed all that it held.
PROGRAM(recover_from_refusal) {
  const Gpu gpu;
  allocate_all(gpu).free();
  Array(gpu, std::stoul(argument) * kMiB).verify();
}

PROGRAM(die_at_refusal) {
  const Gpu gpu;
  CUdeviceptr address = 0;
  MUST(cuMemAlloc(&address, 16 * kMiB));
}

TEST_CASE("a program that dies of a refusal without exit handlers leaves it in the log") {
  const Outcome outcome = run(paged(die_at_refusal).with({{"SPILLWAY_LIMIT", "8M"}}));
  CHECK(outcome.events("summary") == 0);
  CHECK(outcome.events("out_of_memory") == 1);
}

TEST_CASE("a refusal that the program recovers from is logged, and nothing is printed") {
  const Variables limited{{"SPILLWAY_LIMIT", "8M"}};
  check_all({paged(recover_from_refusal, "4").with(limited),
             paged(recover_from_refusal, "2").with(limited)},
            [](const Outcome& outcome) {
              CHECK(outcome.err == "");
              CHECK_THAT(outcome.all("out_of_memory").at(0).texts.at("reason"),
                         ContainsSubstring("SPILLWAY_LIMIT"));
            });
}

TEST_CASE("past SPILLWAY_LIMIT comes out-of-memory with one message and old data whole") {
  const Child child = paged(run_out_of_memory).with({{"SPILLWAY_LIMIT", "40M"}});
  check(child.with({{"SPILLWAY_QUIET", "1"}}), [](const Outcome& outcome) {
    CHECK(outcome.summary("peak_allocated_bytes") == 40 * kMiB);
    CHECK(outcome.lines_with("SPILLWAY_LIMIT") == 1);
  });
}

TEST_CASE("past SPILLWAY_HOST comes out-of-memory with one message and old data whole") {
  const Child child = paged(run_out_of_memory).with({{"SPILLWAY_HOST", "32M"}});
  check_all(in_all_modes(child.with({{"SPILLWAY_QUIET", "1"}})), [](const Outcome& outcome) {
    CHECK(outcome.summary("peak_allocated_bytes") > kBudget);
    CHECK(outcome.summary("peak_host_bytes") <= 32 * kMiB);
    CHECK(outcome.lines_with("SPILLWAY_HOST") == 1);
  });
}

PROGRAM(reallocate_at_the_limit) {
  const Gpu gpu;
  Arrays arrays = allocate_all(gpu);
  CUdeviceptr last = arrays.each.back().address;
  arrays.each.pop_back();
  std::atomic<bool> is_paging = true;
  const std::jthread paging([&] {
    gpu.make_current();
    arrays.step(3);
    arrays.verify();
    is_paging = false;
  });
  while (is_paging) {
    MUST(cuMemFree(last));
    std::this_thread::sleep_for(std::chrono::milliseconds(1));  // for moves to take the room
    last = device_memory(4 * kMiB);
  }
}

TEST_CASE("what was freed at the limit can be allocated again while pages move", "[threads]") {
  check(paged(reallocate_at_the_limit).with({{"SPILLWAY_HOST", "32M"}}));
}

PROGRAM(run_out_in_cgroup) {
  run_out_of_memory.body("");
  if (simulated()) EXPECT_AT_MOST(spillway_sim_counter("peak_host_bytes"), 32 * kMiB);
}

TEST_CASE("a small memory cgroup gives out-of-memory within its limit and old data whole",
          "[plain]") {
  const auto on = [](const SmallMachine& machine) {
    machine.limit_cgroup(32 * kMiB);
    return tight(run_out_in_cgroup).with(machine.variables());
  };
  const std::array<SmallMachine, 2> machines;
  std::vector children = {on(machines[0])};
  // A setting that promises more than the cgroup has must not be believed.
  if (simulated()) children.push_back(on(machines[1]).with({{"SPILLWAY_HOST", "1G"}}));
  check_all(children, [](const Outcome& outcome) {
    CHECK(outcome.summary("peak_allocated_bytes") >= 2 * kTightBudget);
    CHECK(outcome.summary("peak_host_bytes") <= 32 * kMiB);
    CHECK(outcome.events("out_of_memory") > 0);
  });
}

PROGRAM(ask_memory_size) {
  const Gpu gpu;
  const std::uint64_t told = std::stoull(argument) * kMiB;
  std::size_t free = 0;
  std::size_t total = 0;
  MUST(cuDeviceTotalMem(&total, 0));
  EXPECT_EQUAL(total, told);
  MUST(cuMemGetInfo(&free, &total));
  EXPECT_EQUAL(total, told);
  EXPECT_AT_MOST(free, total);
  const std::size_t free_at_first = free;

  const Array advertised(gpu, free);
  advertised.verify();
  MUST(cuMemGetInfo(&free, &total));
  EXPECT_EQUAL(free, 0);
  MUST(cuMemFree(advertised.address));
  MUST(cuMemGetInfo(&free, &total));
  EXPECT_EQUAL(free, free_at_first);

  CUdeviceptr beyond = 0;
  if (cuMemAlloc(&beyond, told + 8 * kMiB) != CUDA_SUCCESS) return;
  MUST(cuMemGetInfo(&free, &total));
  EXPECT(free == 0 && total == told);
}

TEST_CASE("the card's size is the budget or SPILLWAY_SIZE and all of it can be used") {
  check_all(
      {paged(ask_memory_size, "24"), paged(ask_memory_size, "48").with({{"SPILLWAY_SIZE", "48M"}}),
       paged(ask_memory_size, "40").with({{"SPILLWAY_SIZE", "max"}, {"SPILLWAY_LIMIT", "40M"}})});
}

PROGRAM(print_card_size) {
  const Gpu gpu;
  std::size_t total = 0;
  MUST(cuDeviceTotalMem(&total, 0));
  show(total, "device");
  MUST(cuMemGetInfo(nullptr, &total));
  show(total, "context");
}

TEST_CASE("with no budget the card's size is told truthfully", "[plain]") {
  const std::string truth = run(bare(print_card_size)).out;
  check_all({preloaded(print_card_size), paged(print_card_size).with({{"SPILLWAY_DISABLE", "1"}})},
            [&](const Outcome& outcome) { CHECK(outcome.out == truth); });
}

PROGRAM(fail_to_initialise) {
  EXPECT(cuInit(0) != CUDA_SUCCESS);
  EXPECT(cuInit(0) != CUDA_SUCCESS);
}

TEST_CASE("a bad setting names itself and fails cuInit") {
  check(preloaded(fail_to_initialise).with({{"SPILLWAY_VRAM", "plenty"}}),
        [](const Outcome& outcome) {
          CHECK(outcome.lines_with("SPILLWAY_VRAM") == 1);
          CHECK(outcome.lines_with("plenty") == 1);
        });
}
