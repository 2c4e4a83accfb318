// What SPILLWAY_TRACE records, as `spillway replay` sees it.
#include <nlohmann/json.hpp>

#include "tests/driver/harness/files.hpp"
#include "tests/driver/harness/frames.hpp"
#include "tests/driver/harness/graphs.hpp"
#include "tests/driver/harness/pressure.hpp"
#include "tests/driver/harness/setups.hpp"

namespace {

constexpr int kTracedTurns = 6;

nlohmann::json replayed(const std::string& trace, const std::vector<std::string>& flags) {
  Child command{{built("spillway"), "replay", trace, "--json"}, {}};
  command.command.insert(command.command.end(), flags.begin(), flags.end());
  const Outcome outcome = run(command);
  INFO(outcome.report);
  REQUIRE(outcome.status == 0);
  CHECK(outcome.err.empty());
  return nlohmann::json::parse(outcome.out);
}

}  // namespace

// Six arrays are rewritten in each turn, and six only read. One of those is a handle.
PROGRAM(read_and_write_in_turns) {
  const Gpu gpu;
  Arrays written;
  Arrays read;
  const Mapping mapping(new_frame(Tier::device, kFrameBytes), kFrameBytes);
  read.each.emplace_back(gpu, kTouchedBytes, nullptr, mapping.address);
  while (read.each.size() < 6) read.each.push_back(lone_array(gpu));
  while (written.each.size() < 6) written.each.push_back(lone_array(gpu));
  for (int turn = 0; turn < kTracedTurns; ++turn) {
    for (std::size_t i = 0; i < 6; ++i) written.each[i].mix(read.each[i]);
    MUST(cuCtxSynchronize());
  }
  written.verify();
  written.free();
  mapping.free();
}

TEST_CASE("a trace of a job that fits predicts what lru moves under a budget", "[plain]") {
  const ScratchFolder scratch;
  const std::string trace = scratch.path("trace");
  check(preloaded(read_and_write_in_turns).with({{"SPILLWAY_TRACE", trace}}), moved_nothing);
  const auto replay = replayed(trace, {"--vram", "12M", "--policy", "lru"});
  CHECK(replay["peak_bytes"] == 24 * kMiB);
  CHECK(replay["launches"] == 12 + 6 * kTracedTurns + 6);
  const auto& predicted = replay["results"][0];

  check(tight(read_and_write_in_turns).with({{"SPILLWAY_POLICY", "lru"}}),
        [&](const Outcome& outcome) {
          std::uint64_t fetched = 0;
          std::uint64_t pages_written = 0;
          for (const LogLine& line : outcome.all("fetch"))
            fetched += line.numbers.at("copied_bytes");
          for (const LogLine& line : outcome.all("evict")) {
            pages_written += line.numbers.at("copied_bytes") != 0 ? line.numbers.at("bytes") : 0;
          }
          // Which pages are pinned when a victim is chosen depends on timing.
          const auto is_near = [](double one, double other) {
            return std::abs(one / other - 1) < 0.2;
          };
          CHECK(is_near(predicted["fetched_bytes"], static_cast<double>(fetched)));
          CHECK(is_near(predicted["written_back_bytes"], static_cast<double>(pages_written)));
        });
}

TEST_CASE("tracing changes no result under any policy", "[every-build]") {
  const ScratchFolder scratch;
  check_all(
      in_all_modes(tight(read_and_write_in_turns).with({{"SPILLWAY_TRACE", scratch.path("%p")}})));
  int traces = 0;
  for (const auto& file : std::filesystem::directory_iterator(scratch.root())) {
    ++traces;
    if (!sanitized()) CHECK(replayed(file.path(), {})["launches"] == 12 + 6 * kTracedTurns + 6);
  }
  CHECK(traces >= 3);
}

PROGRAM(step_arrays_in_a_graph) {
  const Gpu gpu;
  CUstream stream = new_stream();
  Arrays arrays = pressure(gpu, stream);
  CUgraphExec executable = captured(stream, [&] { arrays.step(1, stream); });
  MUST(cuGraphLaunch(executable, stream));
  arrays.verify(stream);
}

TEST_CASE("a trace holds each step of a graph, also where the job fits", "[plain]") {
  const ScratchFolder scratch;
  const std::string trace = scratch.path("trace");
  check(preloaded(step_arrays_in_a_graph).with({{"SPILLWAY_TRACE", trace}}), moved_nothing);
  // Each array is filled, stepped and read back.
  CHECK(replayed(trace, {})["launches"] == 3 * 12);
}

PROGRAM(launch_many_times) {
  const Gpu gpu;
  const Array array = lone_array(gpu);
  for (int i = 0; i < 8000; ++i) MUST(cuMemsetD8Async(array.address + i, 0, 1, nullptr));
  MUST(cuCtxSynchronize());
}

TEST_CASE("a trace that is too long or cannot be written gives one line and stops nothing",
          "[plain]") {
  const ScratchFolder scratch;
  const std::string trace = scratch.path("trace");
  check(
      preloaded(launch_many_times).with({{"SPILLWAY_TRACE", trace}, {"SPILLWAY_LOG_SIZE", "64K"}}),
      [](const Outcome& outcome) { CHECK(outcome.lines_with("the trace has reached") == 1); });
  CHECK(std::filesystem::file_size(trace) <= 64 * kKiB);
  CHECK(replayed(trace, {})["launches"] > 1000);
  check(preloaded(launch_many_times).with({{"SPILLWAY_TRACE", "/dev/full"}}),
        [](const Outcome& outcome) { CHECK(outcome.lines_with("cannot write the trace") == 1); });
}
