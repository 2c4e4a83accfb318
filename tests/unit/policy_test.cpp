#include <random>

#include "policy/kernel_costs.hpp"
#include "policy/sequence.hpp"
#include "tests/catch.hpp"
#include "tests/unit/model_machine.hpp"

namespace spillway::test {
namespace {

using Launch = ModelMachine::Launch;

constexpr Bytes kWeightBytes = 128 * kMiB;
constexpr int kWeights = 64;
constexpr Bytes kBudget = 4 * kGiB;
constexpr Bytes kExcess = kWeights * kWeightBytes - kBudget;
constexpr double kLinkBound = static_cast<double>(kExcess) / ModelMachine::kLinkRate;

// Each weight is used once, between small launches that all look alike.
std::vector<Launch> weight_loop(ModelMachine& machine, double seconds_a_weight) {
  const auto* scratch = machine.allocate(2 * kMiB);
  std::vector<Launch> loop;
  for (int i = 0; i < kWeights; ++i) {
    loop.push_back({1, {machine.allocate(kWeightBytes), scratch}, seconds_a_weight, 1e-4});
    for (int j = 0; j < 4; ++j) loop.push_back({2, {scratch}, 2e-6, 1e-4});
  }
  return loop;
}

ModelMachine::Turn steady_turn(ModelMachine& machine, const std::vector<Launch>& loop, int turns) {
  for (int i = 1; i < turns; ++i) machine.run(loop);
  return machine.run(loop);
}

// Steps that each use the page of their own number.
class Steps {
 public:
  explicit Steps(std::uint32_t pages) {
    for (std::uint32_t page = 0; page < pages; ++page) sequence.added(PageId{page});
  }
  void record(std::uint32_t step) { sequence.record(step, 1, 1e-3, {PageId{step}}); }
  void record_range(std::uint32_t first, std::uint32_t end) {
    for (std::uint32_t step = first; step < end; ++step) record(step);
  }

  Sequence sequence;
};

}  // namespace

TEST_CASE("policy: first fit moves nothing") {
  ModelMachine machine(PolicyKind::first_fit, kBudget);
  CHECK(steady_turn(machine, weight_loop(machine, 1e-4), 3).fetched == 0);
}

TEST_CASE("policy: lru misses every weight of a loop larger than memory") {
  ModelMachine machine(PolicyKind::lru, kBudget);
  const auto turn = steady_turn(machine, weight_loop(machine, 1e-4), 3);
  CHECK(turn.fetched == kWeights * kWeightBytes);
  CHECK(turn.prefetched == 0);
  CHECK(machine.peak_device_bytes() <= kBudget);
}

TEST_CASE("policy: learned hides the moves of a compute-bound loop") {
  ModelMachine machine(PolicyKind::learned, kBudget);
  const auto turn = steady_turn(machine, weight_loop(machine, 5e-3), 4);
  CHECK(turn.seconds < 1.03 * kWeights * 5e-3);
  CHECK(turn.fetched < kExcess + kExcess / 4);
  CHECK(machine.peak_device_bytes() <= kBudget);
}

TEST_CASE("policy: learned keeps the link busy in a link-bound loop") {
  ModelMachine machine(PolicyKind::learned, kBudget);
  const auto turn = steady_turn(machine, weight_loop(machine, 6e-5), 30);
  CHECK(turn.seconds < 1.15 * kLinkBound);
  CHECK(turn.seconds * ModelMachine::kLinkRate < 1.03 * static_cast<double>(turn.fetched));
  CHECK(turn.prefetched > turn.fetched / 10 * 9);
}

TEST_CASE("policy: learned leaves a sparsely read table on the host, unless that proves slow") {
  const double times_read_in_place = GENERATE(0.001, 40.0);
  ModelMachine machine(PolicyKind::learned, kBudget);
  const auto* table = machine.allocate(512 * kMiB);
  std::vector<Launch> loop = weight_loop(machine, 5e-3);
  loop.push_back({3, {table}, 5e-6, 1e-4, times_read_in_place});
  const auto turn = steady_turn(machine, loop, 12);
  CHECK(turn.seconds < 1.05 * kWeights * 5e-3);
  if (times_read_in_place < 1) CHECK_FALSE(machine.is_resident(table));
}

TEST_CASE("policy: many sparse reads of one table add up to keeping it") {
  ModelMachine machine(PolicyKind::learned, kBudget);
  const auto* table = machine.allocate(512 * kMiB);
  std::vector<Launch> loop;
  for (const Launch& launch : weight_loop(machine, 5e-3)) {
    loop.push_back(launch);
    loop.push_back({3, {table}, 1e-5, 1e-5, 0.05});
  }
  steady_turn(machine, loop, 6);
  CHECK(machine.is_resident(table));
}

TEST_CASE("policy: random launches never take the device past its budget") {
  const PolicyKind kind = GENERATE(PolicyKind::lru, PolicyKind::learned);
  std::mt19937 random(GENERATE(1, 2, 3));
  ModelMachine machine(kind, kGiB);
  std::vector<const ModelMachine::Buffer*> buffers(30);
  for (auto& buffer : buffers) buffer = machine.allocate((1 + random() % 100) * 2 * kMiB);
  std::vector<Launch> launches(600);
  for (Launch& launch : launches) {
    const std::size_t first = random() % (buffers.size() - 1);
    launch = {random() % 5, {buffers[first], buffers[first + 1]}, 1e-3, 1e-5};
  }
  CHECK(machine.run(launches).fetched > 0);
  CHECK(machine.peak_device_bytes() <= kGiB);
}

TEST_CASE("sequence: the second turn of a loop predicts each page's next use") {
  Steps steps(101);
  steps.record_range(0, 100);
  CHECK(steps.sequence.period() == 0);
  steps.record_range(0, 30);
  CHECK(steps.sequence.period() == 100);
  CHECK(steps.sequence.next_use(PageId{30}) == 0U);
  CHECK(steps.sequence.next_use(PageId{29}) == 99U);
  CHECK_FALSE(steps.sequence.next_use(PageId{100}));
  CHECK(steps.sequence.age(PageId{29}) == 1);
}

TEST_CASE("sequence: a loop survives an extra launch and a missing one") {
  Steps steps(101);
  for (int turn = 0; turn < 2; ++turn) steps.record_range(0, 100);
  steps.record_range(0, 20);
  steps.record(100);
  steps.record_range(20, 23);
  CHECK(steps.sequence.next_use(PageId{23}) == 0U);
  steps.record_range(23, 50);
  steps.record_range(51, 54);
  CHECK(steps.sequence.next_use(PageId{54}) == 0U);
}

TEST_CASE("sequence: a freed page's uses are not predicted for its successor") {
  Steps steps(100);
  for (int turn = 0; turn < 2; ++turn) steps.record_range(0, 100);
  steps.sequence.added(PageId{0});
  CHECK_FALSE(steps.sequence.next_use(PageId{0}));
  std::vector<PageId> ahead;
  steps.sequence.walk_ahead(3, [&](PageId page, std::uint64_t, double) {
    ahead.push_back(page);
    return true;
  });
  CHECK(ahead == std::vector{PageId{1}, PageId{2}});
}

TEST_CASE("sequence: predictions hold after the oldest history is dropped") {
  Steps steps(50);
  for (int turn = 0; turn < 1400; ++turn) steps.record_range(0, 50);
  CHECK(steps.sequence.period() == 50);
  CHECK(steps.sequence.next_use(PageId{7}) == 7U);
}

TEST_CASE("kernel costs: a resident timing bounds the traffic, and one in place overrules it") {
  const Rates rates{.link = 10, .device = 1000};
  KernelCosts costs;
  const KernelCosts::Estimate first = costs.launched(1);
  CHECK_FALSE(first.traffic);
  CHECK(first.wants_timing);
  costs.timed({.key = 1, .seconds = 2, .host_share = 0}, rates);
  CHECK(costs.launched(1).traffic == 2000.0);
  costs.timed({.key = 1, .seconds = 3, .host_share = 0.5}, rates);
  CHECK(costs.launched(1).traffic == 60.0);
}

}  // namespace spillway::test
