#include <random>

#include "tests/catch.hpp"
#include "tests/unit/policy/modelled_program.hpp"

namespace spillway::test {
namespace {

using Launch = ModelledProgram::Launch;

constexpr Bytes kWeightBytes = 128 * kMiB;
constexpr int kWeights = 64;
constexpr Bytes kBudget = 4 * kGiB;
constexpr Bytes kExcess = kWeights * kWeightBytes - kBudget;
constexpr double kLinkBound = static_cast<double>(kExcess) / ModelledProgram::kLinkRate;

// Each weight is used once, between small launches that all look alike.
std::vector<Launch> weight_loop(ModelledProgram& machine, double seconds_a_weight) {
  const auto* scratch = machine.allocate(2 * kMiB);
  std::vector<Launch> loop;
  for (int i = 0; i < kWeights; ++i) {
    loop.push_back({1, {machine.allocate(kWeightBytes), scratch}, seconds_a_weight, 1e-4});
    for (int j = 0; j < 4; ++j) loop.push_back({2, {scratch}, 2e-6, 1e-4});
  }
  return loop;
}

ModelMachine::Totals steady_turn(ModelledProgram& machine, const std::vector<Launch>& loop,
                                 int turns) {
  for (int i = 1; i < turns; ++i) machine.run(loop);
  return machine.run(loop);
}

// What `learned` fetches over what `lru` does, in the later half of some requests.
template <typename MakeRequest>
double fetched_over_lru(int requests, Bytes buffer_bytes, MakeRequest make_request) {
  std::map<PolicyKind, double> fetched;
  for (const PolicyKind kind : {PolicyKind::learned, PolicyKind::lru}) {
    ModelledProgram machine(kind, 48 * buffer_bytes);
    std::vector<const ModelledProgram::Buffer*> buffers(96);
    for (auto& buffer : buffers) buffer = machine.allocate(buffer_bytes);
    std::mt19937 random(requests);
    for (int request = 0; request < requests; ++request) {
      std::vector<Launch> launches;
      for (const std::size_t index : make_request(random, request)) {
        launches.push_back({1, {buffers[index]}, 1e-4, 2e-5});
      }
      const Bytes bytes = machine.run(launches).fetched;
      if (request >= requests / 2) fetched[kind] += static_cast<double>(bytes);
    }
  }
  return fetched[PolicyKind::learned] / fetched[PolicyKind::lru];
}

std::vector<std::size_t> passes_through(std::size_t first, std::size_t count, std::size_t passes) {
  std::vector<std::size_t> buffers(count * passes);
  for (std::size_t i = 0; i < buffers.size(); ++i) buffers[i] = first + i % count;
  return buffers;
}

// Six layers of 16 experts, whose popularity follows Zipf's law.
std::vector<std::size_t> through_experts(std::mt19937& random, int /*request*/) {
  std::discrete_distribution<std::size_t> rank(16, 0, 16, [](double at) { return 1 / at; });
  std::vector<std::size_t> buffers;
  for (std::size_t layer = 0; layer < 6; ++layer)
    buffers.push_back(16 * layer + (rank(random) + 5 * layer) % 16);
  return buffers;
}

Advice advice_of(Policy& policy, Use use, const Residency& residency) {
  Advice advice;
  policy.used(use, residency, advice);
  return advice;
}

}  // namespace

TEST_CASE("policy: first fit moves nothing") {
  ModelledProgram machine(PolicyKind::first_fit, kBudget);
  CHECK(steady_turn(machine, weight_loop(machine, 1e-4), 3).fetched == 0);
}

TEST_CASE("policy: lru misses every weight of a loop larger than memory") {
  ModelledProgram machine(PolicyKind::lru, kBudget);
  const auto turn = steady_turn(machine, weight_loop(machine, 1e-4), 3);
  CHECK(turn.fetched == kWeights * kWeightBytes);
  CHECK(turn.prefetched == 0);
  CHECK(machine.peak_device_bytes() <= kBudget);
}

TEST_CASE("policy: learned hides the moves of a compute-bound loop") {
  ModelledProgram machine(PolicyKind::learned, kBudget);
  const auto turn = steady_turn(machine, weight_loop(machine, 5e-3), 4);
  CHECK(turn.seconds < 1.03 * kWeights * 5e-3);
  CHECK(turn.fetched < kExcess + kExcess / 4);
  CHECK(machine.peak_device_bytes() <= kBudget);
}

TEST_CASE("policy: learned keeps the link busy early in a link-bound loop") {
  ModelledProgram machine(PolicyKind::learned, kBudget);
  const auto turn = steady_turn(machine, weight_loop(machine, 6e-5), 4);
  CHECK(turn.seconds < 1.15 * kLinkBound);
  CHECK(turn.seconds * ModelledProgram::kLinkRate < 1.03 * static_cast<double>(turn.fetched));
  CHECK(turn.prefetched > turn.fetched / 10 * 9);
}

TEST_CASE("policy: a link-bound loop makes its host frames early, and then seldom") {
  ModelledProgram machine(PolicyKind::learned, kBudget);
  const std::vector<Launch> loop = weight_loop(machine, 6e-5);
  steady_turn(machine, loop, 3);
  // Nothing is written, so what goes to the host goes to a new frame.
  Bytes to_new_frames = 0;
  for (int turn = 0; turn < 8; ++turn) to_new_frames += machine.run(loop).written_back;
  CHECK(to_new_frames <= 2 * ModelledProgram::kPage);
}

TEST_CASE("policy: a falling budget takes first the pages that need no new frame") {
  const auto policy = make_policy(PolicyKind::learned);
  Residency residency{
      .budget = kGiB, .device_bytes = 2 * kGiB, .host_limit = 8 * kGiB, .rates = {50e9, 3e12}};
  for (const PageId id : {PageId{0}, PageId{1}}) {
    residency.pages.reset(id);
    const bool has_copy = id == PageId{1};
    residency.pages[id] = {
        .bytes = has_copy ? kGiB : kGiB / 2, .tier = Tier::device, .has_host_copy = has_copy};
    policy->added(id);
  }
  for (int use = 0; use < 1000; ++use) {
    advice_of(*policy, {.kernel = 1, .extents = {{kGiB, kGiB, 1}}, .pages = {PageId{1}}},
              residency);
  }
  CHECK(policy->choose_victim(residency, {}).victim == PageId{1});
}

TEST_CASE("policy: of two like pages, the one whose frame fits the newcomer leaves") {
  const auto policy = make_policy(PolicyKind::learned);
  Residency residency{.budget = kGiB, .host_limit = kGiB, .rates = {50e9, 3e12}};
  const std::map<PageId, Bytes> sizes{{PageId{0}, 44 * kMiB}, {PageId{1}, 48 * kMiB}};
  for (const auto& [id, bytes] : sizes) {
    residency.pages.reset(id);
    residency.pages[id] = {.bytes = bytes, .tier = Tier::device, .has_host_copy = true};
    policy->added(id);
  }
  advice_of(*policy, {.kernel = 1, .seconds_since_last = 1, .pages = {PageId{0}, PageId{1}}},
            residency);
  for (const auto& [id, bytes] : sizes)
    CHECK(policy->choose_victim(residency, {.bytes = bytes}).victim == id);
}

TEST_CASE("policy: small pages that are read once stop moving, unless they would stay") {
  constexpr Bytes kSmall = 16 * kMiB;
  ModelledProgram machine(PolicyKind::learned, 64 * kSmall);
  std::vector<Launch> loop(128);
  for (Launch& launch : loop) launch = {1, {machine.allocate(kSmall)}, 1e-5, 2e-5};
  const auto turn = steady_turn(machine, loop, 8);
  CHECK(turn.fetched <= 4 * kSmall);
  CHECK(turn.read_in_place <= 66 * kSmall);

  std::erase_if(loop, [&](const Launch& launch) { return machine.is_resident(launch.buffers[0]); });
  loop.resize(32);
  CHECK(steady_turn(machine, loop, 16).read_in_place == 0);
}

TEST_CASE("policy: learned leaves a sparsely read table on the host, unless that proves slow") {
  const double times_read_in_place = GENERATE(0.001, 40.0);
  ModelledProgram machine(PolicyKind::learned, kBudget);
  const auto* table = machine.allocate(512 * kMiB);
  std::vector<Launch> loop = weight_loop(machine, 5e-3);
  loop.push_back({3, {table}, 5e-6, 1e-4, times_read_in_place});
  const auto turn = steady_turn(machine, loop, 12);
  CHECK(turn.seconds < 1.05 * kWeights * 5e-3);
  if (times_read_in_place < 1) CHECK_FALSE(machine.is_resident(table));
}

TEST_CASE("policy: a sparse read that would hold the GPU for long is not left in place") {
  const auto policy = make_policy(PolicyKind::learned);
  policy->added(PageId{0});
  const Use use{.kernel = 1, .extents = {{kGiB, 8 * kGiB, 1}}, .pages = {PageId{0}}};
  const double link_rate = GENERATE(50e9, 6e9);
  Residency residency{.budget = 16 * kGiB, .rates = {link_rate, 1e12}};
  residency.pages.reset(PageId{0});
  // At most a gigabyte of the eight.
  policy->timed({.key = advice_of(*policy, use, residency).timing_key, .seconds = 1e-3},
                residency.rates);
  policy->added(PageId{0});
  CHECK(advice_of(*policy, use, residency).move.empty() == (link_rate == 50e9));
}

TEST_CASE("policy: many sparse reads of one table add up to keeping it") {
  ModelledProgram machine(PolicyKind::learned, kBudget);
  const auto* table = machine.allocate(512 * kMiB);
  std::vector<Launch> loop;
  for (const Launch& launch : weight_loop(machine, 5e-3)) {
    loop.push_back(launch);
    loop.push_back({3, {table}, 1e-5, 1e-5, 0.05});
  }
  steady_turn(machine, loop, 6);
  CHECK(machine.is_resident(table));
}

TEST_CASE(
    "policy: where moves drain the GPU, what is read once stays put, unless idle data is in its "
    "way") {
  ModelledProgram machine(PolicyKind::learned, kBudget);
  const auto* idle = machine.allocate(kGiB);
  std::vector<Launch> loop = weight_loop(machine, 5e-5);
  for (Launch& launch : loop) launch.unknown_reach = true;
  const auto turn = steady_turn(machine, loop, 6);
  CHECK(turn.fetched == 0);
  CHECK(turn.read_in_place <= kExcess + 2 * kWeightBytes);
  CHECK_FALSE(machine.is_resident(idle));

  for (Launch& launch : loop) launch = {launch.kernel + 2, launch.buffers, 5e-3, 1e-4, 30, true};
  CHECK(steady_turn(machine, loop, 3).read_in_place == 0);
}

TEST_CASE("policy: where moves drain the GPU, the few pages that are worth one come to stay") {
  ModelledProgram machine(PolicyKind::learned, kBudget);
  std::vector<Launch> loop = weight_loop(machine, 5e-5);
  for (Launch& launch : loop) launch.unknown_reach = true;
  for (std::size_t i = 0; i < loop.size(); i += loop.size() / 8) {
    loop[i] = {3, loop[i].buffers, 2e-4, 1e-4, 4, true};
  }
  const auto turn = steady_turn(machine, loop, 3);
  CHECK(turn.fetched == 0);
  CHECK(turn.read_in_place <= kExcess + 2 * kWeightBytes);
}

TEST_CASE(
    "policy: a kernel that keeps waiting for far more than it reads is left to read in place") {
  ModelledProgram machine(PolicyKind::learned, kBudget);
  const double times_read_in_place = GENERATE(0.01, 2.5);
  std::vector<Launch> loop(8);
  for (Launch& launch : loop)
    launch = {1, {machine.allocate(kGiB)}, 1e-3, 1e-5, times_read_in_place};
  const auto turn = steady_turn(machine, loop, 12);
  CHECK((turn.fetched == 0) == (times_read_in_place < 1));
}

TEST_CASE("policy: learned holds up when launches only nearly repeat") {
  ModelledProgram machine(PolicyKind::learned, kBudget);
  const std::vector<Launch> loop = weight_loop(machine, 5e-3);
  const auto* cache = machine.allocate(64 * kMiB);
  const bool alternates = GENERATE(false, true);
  std::mt19937 random(1);
  Bytes fetched = 0;
  for (int turn = 0; turn < 12; ++turn) {
    std::vector<Launch> varied = loop;
    // Another batch shape takes other kernels, and a growing cache a launch more here and there.
    for (Launch& launch : varied) launch.kernel += alternates ? 10 * (turn % 2) : 0;
    for (int i = 0; i < 3; ++i) {
      varied.insert(varied.begin() + static_cast<int>(random() % varied.size()),
                    {7, {cache}, 1e-4, 1e-4});
    }
    const Bytes bytes = machine.run(varied).fetched;
    if (turn >= 6) fetched += bytes;
  }
  CHECK(fetched / 6 < kExcess + kExcess / 4);
}

TEST_CASE(
    "policy: a loop that reads each weight once is no thrashing, though its timings are short") {
  ModelledProgram machine(PolicyKind::learned, kBudget);
  const auto turn = steady_turn(machine, weight_loop(machine, 47e-6), 12);
  CHECK(turn.read_in_place == 0);
}

TEST_CASE("policy: random launches never take the device past its budget") {
  const PolicyKind kind = GENERATE(PolicyKind::lru, PolicyKind::learned);
  std::mt19937 random(GENERATE(1, 2, 3));
  ModelledProgram machine(kind, kGiB);
  std::vector<const ModelledProgram::Buffer*> buffers(30);
  for (auto& buffer : buffers) buffer = machine.allocate((1 + random() % 100) * 2 * kMiB);
  std::vector<Launch> launches(600);
  for (Launch& launch : launches) {
    const std::size_t first = random() % (buffers.size() - 1);
    launch = {random() % 5, {buffers[first], buffers[first + 1]}, 1e-3, 1e-5};
  }
  CHECK(machine.run(launches).fetched > 0);
  CHECK(machine.peak_device_bytes() <= kGiB);
}

TEST_CASE("policy: learned keeps the popular experts") {
  CHECK(fetched_over_lru(800, 16 * kMiB, through_experts) < 0.85);
}

TEST_CASE("policy: learned is no worse than lru for requests that each loop over a model") {
  const auto request = [](std::mt19937& random, int) {
    return passes_through(random() % 3 * 32, 32, 4);
  };
  CHECK(fetched_over_lru(80, 64 * kMiB, request) < 1.05);
}

TEST_CASE("policy: learned is near lru where recency is all there is to know") {
  const auto recent = [](std::mt19937& random, int request) {
    static std::vector<std::size_t> by_recency;
    if (request == 0) by_recency = passes_through(0, 96, 1);
    const auto chosen = by_recency.begin() + std::geometric_distribution(0.04)(random) % 96;
    std::rotate(by_recency.begin(), chosen, chosen + 1);
    return std::vector{by_recency.front()};
  };
  const auto uniform = [](std::mt19937& random, int) {
    return std::vector<std::size_t>{random() % 96};
  };
  CHECK(fetched_over_lru(8000, 16 * kMiB, recent) < 1.15);
  CHECK(fetched_over_lru(4000, 16 * kMiB, uniform) < 1.05);
}

TEST_CASE("policy: learned follows a program that turns from random use to a loop") {
  const auto request = [](std::mt19937& random, int number) {
    return number < 390 ? through_experts(random, number)
                        : passes_through(0, 96, number % 20 == 0 ? 1 : 0);
  };
  CHECK(fetched_over_lru(1000, 16 * kMiB, request) < 0.65);
}

TEST_CASE("policy: experts that a phase reads whole are read in place in one that reads few") {
  ModelledProgram machine(PolicyKind::learned, kBudget);
  std::vector<Launch> prefill;
  std::vector<Launch> decode;
  std::vector<const ModelledProgram::Buffer*> shared;
  for (int layer = 0; layer < 32; ++layer) {
    const auto* attention = shared.emplace_back(machine.allocate(64 * kMiB));
    const auto* experts = machine.allocate(192 * kMiB);
    prefill.insert(prefill.end(),
                   {{1, {attention}, 5e-4, 1e-5, 30}, {2, {experts}, 2e-3, 1e-5, 30}});
    // A timing this short still allows for half of the experts.
    decode.insert(decode.end(),
                  {{3, {attention}, 3e-5, 1e-5, 1}, {4, {experts}, 4e-5, 1e-5, 0.06}});
  }
  for (int request = 0; request < 2; ++request) {
    CHECK(steady_turn(machine, prefill, 2).read_in_place == 0);
    const auto token = steady_turn(machine, decode, 6);
    CHECK(token.fetched == 0);
    CHECK(token.read_in_place < 0.06 * 5 * kGiB);
    CHECK(std::ranges::all_of(shared, [&](const auto* it) { return machine.is_resident(it); }));
  }
}

TEST_CASE("policy: short kernels at the start of a large buffer do not hold the rest of it") {
  ModelledProgram machine(PolicyKind::learned, kBudget);
  ModelledProgram::Buffer buffer = *machine.allocate(kGiB);
  const bool holds_many_tensors = GENERATE(true, false);
  if (holds_many_tensors) buffer.extent.last_pointer = kMiB;
  std::vector<Launch> loop = weight_loop(machine, 6e-5);
  for (Launch& launch : loop) {
    if (launch.kernel == 2) launch = {2, {&buffer}, 1e-5, 1e-5, 0.02};
  }
  const auto turn = steady_turn(machine, loop, 8);
  CAPTURE(turn.fetched, turn.read_in_place);
  CHECK((turn.fetched + turn.read_in_place < kExcess + kGiB / 4 * 3) == holds_many_tensors);
}

TEST_CASE("policy: a loop is steady by its third turn") {
  ModelledProgram machine(PolicyKind::learned, kBudget);
  const std::vector<Launch> loop = weight_loop(machine, 5e-3);
  CHECK(steady_turn(machine, loop, 3).seconds < 1.1 * kWeights * 5e-3);
}

TEST_CASE("policy: a change of phase that has come before is foreseen") {
  ModelledProgram machine(PolicyKind::learned, kBudget);
  const std::vector<Launch> denoise = weight_loop(machine, 5e-3);
  std::vector<Launch> image;
  for (int step = 0; step < 5; ++step) image.insert(image.end(), denoise.begin(), denoise.end());
  for (int i = 0; i < 16; ++i) image.push_back({3, {machine.allocate(kWeightBytes)}, 5e-3, 1e-4});
  // The program is no quicker than the GPU, so only a prediction can hide a fetch.
  for (Launch& launch : image) launch.cpu_seconds = launch.gpu_seconds;
  const auto turn = steady_turn(machine, image, 4);
  CHECK(turn.prefetched > turn.fetched / 100 * 98);
  CHECK(turn.seconds < 1.05 * (5 * kWeights + 16) * 5e-3);
}

TEST_CASE("policy: pinned RAM stays near the overflow") {
  ModelledProgram machine(PolicyKind::learned, kBudget);
  const auto turn = steady_turn(machine, weight_loop(machine, GENERATE(6e-5, 5e-3)), 12);
  CHECK(turn.peak_pinned <= kExcess + kExcess / 4 + kGiB / 2);
}

TEST_CASE("policy: weights that are used at random stop being written back") {
  ModelledProgram machine(PolicyKind::learned, kBudget);
  std::vector<const ModelledProgram::Buffer*> weights(kWeights);
  for (auto& weight : weights) weight = machine.allocate(kWeightBytes);
  std::mt19937 random(GENERATE(1, 2));
  const auto serve = [&] {
    std::vector<Launch> requests(4 * weights.size());
    for (Launch& launch : requests) launch = {1, {weights[random() % kWeights]}, 1e-3, 2e-5, 4};
    return machine.run(requests);
  };
  // The frames take over a second to make.
  for (int i = 0; i < 6; ++i) serve();
  const auto turn = serve();
  CHECK(turn.written_back < turn.fetched / 50);
}

TEST_CASE("policy: changed pages are written back ahead of their eviction") {
  // In each turn, one set of buffers is rewritten and then has to make way for another.
  ModelledProgram machine(PolicyKind::learned, kBudget);
  std::vector<Launch> loop;
  loop.reserve(28);
  for (int i = 0; i < 24; ++i)
    loop.push_back({1, {machine.allocate(kWeightBytes)}, 1e-2, 1e-2, 4, false, true});
  for (int i = 0; i < 4; ++i) loop.push_back({2, {machine.allocate(kGiB)}, 1e-3, 1e-4, 4});
  const auto turn = steady_turn(machine, loop, 8);
  CAPTURE(turn.written_back);
  CHECK(turn.written_ahead > turn.written_back / 3);
  CHECK(turn.written_back <= 24 * kWeightBytes + kGiB / 2);
}

TEST_CASE("policy: copies beyond the overflow are pinned only while RAM is plentiful") {
  const bool is_plentiful = GENERATE(true, false);
  Residency residency{.page_bytes = 64 * kMiB,
                      .budget = kBudget,
                      .device_bytes = kBudget,
                      .host_bytes = kGiB,
                      .host_limit = 64 * kGiB,
                      .pinned_bytes = kGiB,
                      .rates = {.link = 6e9}};
  residency.ram_is_plentiful = is_plentiful;
  residency.pages.reset(PageId{0});
  residency.pages[PageId{0}] = {.bytes = kGiB, .tier = Tier::host};
  const auto pinned_at_last = [&](Bytes run_out) {
    while (frames_to_make(residency, run_out).count != 0) residency.pinned_bytes += 64 * kMiB;
    return residency.pinned_bytes;
  };
  CHECK(pinned_at_last(0) == kGiB + kGiB / 2);
  CHECK(pinned_at_last(64 * kMiB) == kGiB + kGiB / 2);
  if (GENERATE(true, false)) {
    residency.lost_copy_bytes = 8 * kGiB;
  } else {
    residency.rewritten_bytes = kBudget + kGiB;
  }
  CHECK((pinned_at_last(64 * kMiB) > kGiB + kGiB / 4 + kGiB / 2) == is_plentiful);
}

}  // namespace spillway::test
