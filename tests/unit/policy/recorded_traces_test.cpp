// The policies on traces of the workloads, recorded on a GPU. docs/testing.md says how.
#include "support/base/file.hpp"
#include "tests/catch.hpp"
#include "tools/replay/replay.hpp"

namespace spillway::test {
namespace {

struct Recording {
  const char* name;
  Bytes budget;
  double warm_from;  // as a share of its launches
  Overlap overlap = Overlap::allocations;
};

constexpr Recording kJax{"jax_mlp", 6 * kGiB, 0.71};
constexpr Recording kArrays{"arrays", 8 * kGiB, 0.26};
constexpr Recording kExpandablePrefill{"expandable_prefill", 8 * kGiB, 0.6875};
constexpr Recording kExperts{"moe", 1536 * kMiB, 0.5};
constexpr Recording kServer{"server", 3 * kGiB, 0.5};
constexpr Recording kConvnet{"convnet", 8 * kGiB, 0.5, Overlap::automatic};

class Replayed {
 public:
  explicit Replayed(const Recording& recording, double link_rate = 50e9)
      : trace_(load(recording.name)),
        options_{.budget = recording.budget,
                 .link_rate = link_rate,
                 .largest_page = Settings().page,
                 .overlap = recording.overlap,
                 .first_counted = static_cast<std::size_t>(
                     recording.warm_from * static_cast<double>(trace_.launches.size()))} {}

  [[nodiscard]] double fetched(PolicyKind policy) const {
    return static_cast<double>(replay_.run(policy, options_).fetched);
  }
  [[nodiscard]] double least_fetched() const {
    return static_cast<double>(replay_.optimum(options_).fetched);
  }
  [[nodiscard]] double seconds(PolicyKind policy = PolicyKind::learned) const {
    return replay_.run(policy, options_).seconds;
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

// The steps were measured on an H100, with this link.
double error_against_measured(const Recording& recording, int steps, double step_seconds) {
  return std::abs(Replayed(recording, 45.5e9).seconds() / steps / step_seconds - 1);
}

}  // namespace

TEST_CASE("recorded: on loops, learned fetches little more than the optimum", "[plain]") {
  const Replayed run(GENERATE(kJax, kArrays), GENERATE(50e9, 25e9, 6e9));
  // These need gaps, and a gap's batch takes room from pages that would otherwise stay.
  CHECK(run.fetched(PolicyKind::learned) <= 1.2 * run.least_fetched());
  CHECK(run.fetched(PolicyKind::learned) <= run.fetched(PolicyKind::lru));
}

TEST_CASE("recorded: on experts and a server, learned is quicker than lru", "[plain]") {
  const Replayed run(GENERATE(kExperts, kServer), GENERATE(50e9, 25e9, 6e9));
  CHECK(run.fetched(PolicyKind::learned) <= run.fetched(PolicyKind::lru));
  CHECK(run.seconds() <= 0.9 * run.seconds(PolicyKind::lru));
}

TEST_CASE("recorded: on activations of twice the budget, learned is quicker than lru", "[plain]") {
  const Replayed run(kConvnet, GENERATE(50e9, 6e9));
  CHECK(run.fetched(PolicyKind::learned) <= 1.15 * run.least_fetched());
  CHECK(run.seconds() <= 0.9 * run.seconds(PolicyKind::lru));
}

// A few wrong fetches ahead cost less than lru's waits.
TEST_CASE("recorded: experts that nearly fit take no longer than under lru", "[plain]") {
  const Replayed run({kExperts.name, GENERATE(3500, 3428, 3318, 3134) * kMiB, kExperts.warm_from});
  CHECK(run.seconds() <= run.seconds(PolicyKind::lru));
}

TEST_CASE("recorded: a server that nearly fits takes far less time than under lru", "[plain]") {
  const Replayed run({kServer.name, GENERATE(6052, 5806, 5622) * kMiB, kServer.warm_from});
  CHECK(run.seconds() <= 0.6 * run.seconds(PolicyKind::lru));
}

TEST_CASE("recorded: a wait through a callback is not taken for the program's own time") {
  const Replayed fitting({kJax.name, 80 * kGiB, kJax.warm_from});
  CHECK(std::abs(fitting.seconds() / fitting.recorded_seconds() - 1) < 0.25);
  CHECK(error_against_measured(kJax, 4, 0.385) < 0.1);
}

TEST_CASE("recorded: with small pages, the predicted time is near the measured one", "[plain]") {
  CHECK(error_against_measured(kExpandablePrefill, 2, 0.935) < 0.25);
}

TEST_CASE("recorded: a gather over a pool is charged for what is on the host", "[plain]") {
  const Replayed last_two_lookups({kArrays.name, kArrays.budget, 0.99885});
  // As on the GPU, where the two policies take the same time.
  const double ratio = last_two_lookups.seconds() / last_two_lookups.seconds(PolicyKind::first_fit);
  CHECK(std::abs(ratio - 1) < 0.1);
  CHECK(last_two_lookups.fetched(PolicyKind::learned) == 0);
}

}  // namespace spillway::test
