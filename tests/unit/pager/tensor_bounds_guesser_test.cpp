#include "pager/memory/tensor_bounds_guesser.hpp"

#include "tests/catch.hpp"

namespace spillway::test {
namespace {

constexpr Bytes kRangesBudget = 16 * kGiB;
constexpr Bytes kGenerous = kRangesBudget / 16;
constexpr DeviceAddress kStart = kTiB;
constexpr std::uint64_t kManyThreads = 99'999;

class GuessedArena {
 public:
  void point_at(const std::vector<Bytes>& offsets) {
    for (const Bytes offset : offsets) ranges_.note(std::array{kStart + offset});
  }
  void loop_over(const std::vector<Bytes>& offsets, int turns = 2) {
    for (int turn = 0; turn < turns; ++turn) point_at(offsets);
  }
  [[nodiscard]] Bytes guess(const std::vector<std::uint64_t>& integers) const {
    return ranges_.guess(kStart, ArgumentSizes(integers), kRangesBudget);
  }

 private:
  TensorBoundsGuesser ranges_;
};

}  // namespace

TEST_CASE("ranges: a near boundary ends a range only if the integers agree") {
  GuessedArena arena;
  arena.loop_over({0, 10 * kMiB, 112 * kMiB});
  CHECK(arena.guess({kManyThreads, 4096, 14336}) == 112 * kMiB);
  CHECK(arena.guess({kManyThreads, 4095, 14335}) == 112 * kMiB);
  CHECK(arena.guess({kManyThreads, 5 * kMiB}) == 10 * kMiB);
  CHECK(arena.guess({kManyThreads, 4096, 1000}) == kGenerous);
  CHECK(arena.guess({}) == kGenerous);
}

TEST_CASE("ranges: of several that agree, the furthest is taken") {
  GuessedArena arena;
  arena.loop_over({0, 16 * kMiB, 32 * kMiB});
  CHECK(arena.guess({kManyThreads, 4096}) == 32 * kMiB);
}

TEST_CASE("ranges: a boundary that has fallen out of use ends nothing") {
  GuessedArena arena;
  arena.point_at({32 * kMiB});
  arena.loop_over({0, 3 * kGiB}, 8);
  CHECK(arena.guess({kManyThreads, 4096}) == kGenerous);
}

TEST_CASE("ranges: a few threads are taken to use little") {
  GuessedArena arena;
  arena.point_at({0, kGiB});
  CHECK(arena.guess({512}) == 8 * kMiB);
}

}  // namespace spillway::test
