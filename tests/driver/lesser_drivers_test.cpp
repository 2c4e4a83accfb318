// Drivers that lack something. On a GPU, preload/failing_driver.cpp makes the real one seem to.
#include "tests/driver/gpu.hpp"
#include "tests/driver/injection.hpp"
#include "tests/driver/setups.hpp"

PROGRAM(loop_on_a_lesser_driver) {
  const Gpu gpu;
  Arrays arrays = twice_the_budget(gpu);
  arrays.step(2);
  arrays.verify();
}

// The simulator's own way to have the lack, and the stand-in's, wherever each can run.
static std::vector<Child> lacking(const std::string& lack, const Variables& on_the_simulator) {
  const Child child = paged(loop_on_a_lesser_driver);
  std::vector<Child> children;
  if (simulated()) children.push_back(child.with(on_the_simulator));
  if (!sanitized()) {
    children.push_back(before_failing_driver(child).with({{"FAILING_DRIVER_LACKS", lack}}));
  }
  return children;
}

TEST_CASE("paging works on a driver without cuCtxRecordEvent") {
  const std::string overlap = GENERATE("allocations", "off");
  std::vector<Child> children =
      lacking("cuCtxRecordEvent",
              {{"LD_LIBRARY_PATH", built("sim/old")}, {"SPILLWAY_SIM_DRIVER_VERSION", "12040"}});
  for (Child& child : children) child.variables["SPILLWAY_OVERLAP"] = overlap;
  check_all(children, [](const Outcome& outcome) {
    evicted_and_fetched(outcome);
    CHECK(outcome.lines_with("lacks cuCtxRecordEvent") == 1);
  });
}

TEST_CASE("a driver that cannot page gets one line and a correct unpaged run") {
  const auto check_unpaged = [](const std::string& lack, const std::string& reason) {
    check_all(lacking(lack, {{"SPILLWAY_SIM_" + lack, "1"}}), [&](const Outcome& outcome) {
      CHECK(outcome.lines_with("unpaged") == 1);
      CHECK(outcome.lines_with(reason) == 1);
      CHECK(outcome.lines_with("") == 1);
      CHECK(outcome.events("evict") == 0);
    });
  };
  check_unpaged("NO_VMM", "no virtual memory management");
  check_unpaged("NO_HOST_FRAMES", "cannot make host frames");
  check_unpaged("UNREADABLE_HOST_FRAMES", "kernels cannot use host frames");
}
