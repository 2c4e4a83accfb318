// The policies on traces of the workloads, recorded on an H100. docs/testing.md says how.
#include "support/file.hpp"
#include "tests/catch.hpp"
#include "tools/replay.hpp"

namespace spillway::test {
namespace {

struct Recording {
  const char* name;
  Bytes budget;
  double warm_from;  // as a share of its launches
};

constexpr Recording kJax{"jax_mlp", 6 * kGiB, 0.71};
constexpr Recording kArrays{"arrays", 8 * kGiB, 0.26};
constexpr Recording kExperts{"moe", 1536 * kMiB, 0.5};
constexpr Recording kServer{"server", 3 * kGiB, 0.5};

class Replayed {
 public:
  explicit Replayed(const Recording& recording, double link_rate = 50e9)
      : trace_(load(recording.name)),
        options_{.budget = recording.budget,
                 .link_rate = link_rate,
                 .largest_page = Settings().page,
                 .first_counted = static_cast<std::size_t>(
                     recording.warm_from * static_cast<double>(trace_.launches.size()))} {}

  [[nodiscard]] double fetched(PolicyKind policy) const {
    return static_cast<double>(replay_.run(policy, options_).fetched);
  }
  [[nodiscard]] double least_fetched() const {
    return static_cast<double>(replay_.optimum(options_).fetched);
  }
  [[nodiscard]] double seconds(Overlap overlap) const {
    ReplayOptions options = options_;
    options.overlap = overlap;
    return replay_.run(PolicyKind::learned, options).seconds;
  }
  [[nodiscard]] double recorded_seconds() const {
    return replay_.recorded_seconds(options_.first_counted);
  }

 private:
  static DeviceTrace load(const std::string& name) {
    Trace trace = parse_trace(read_file("tests/data/" + name + ".trace").value_or(""));
    REQUIRE(trace.damage.empty());
    return trace.devices.at(0);
  }

  DeviceTrace trace_;
  Replay replay_{trace_};
  ReplayOptions options_;
};

}  // namespace

TEST_CASE("recorded: on loops, learned fetches little more than the optimum", "[plain]") {
  const Replayed run(GENERATE(kJax, kArrays), GENERATE(50e9, 25e9, 6e9));
  CHECK(run.fetched(PolicyKind::learned) <= 1.15 * run.least_fetched());
  CHECK(run.fetched(PolicyKind::learned) <= run.fetched(PolicyKind::lru));
}

TEST_CASE("recorded: on experts and a server, learned fetches less than lru", "[plain]") {
  const Replayed run(GENERATE(kExperts, kServer), GENERATE(50e9, 25e9, 6e9));
  CHECK(run.fetched(PolicyKind::learned) <= 0.85 * run.fetched(PolicyKind::lru));
}

TEST_CASE("recorded: extents hides the moves of a program with one pool") {
  const Replayed run(kJax);
  CHECK(run.seconds(Overlap::extents) < 0.7 * run.seconds(Overlap::allocations));
}

TEST_CASE("recorded: a wait through a callback is not taken for the program's own time") {
  const Replayed fitting({kJax.name, 80 * kGiB, kJax.warm_from});
  CHECK(std::abs(fitting.seconds(Overlap::allocations) / fitting.recorded_seconds() - 1) < 0.25);
  // Its kernels and its moves take about as long as each other.
  CHECK(Replayed(kJax).seconds(Overlap::allocations) < 2.4 * fitting.seconds(Overlap::allocations));
}

}  // namespace spillway::test
