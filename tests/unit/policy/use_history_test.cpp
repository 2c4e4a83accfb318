#include "policy/paging/use_history.hpp"

#include <random>

#include "tests/catch.hpp"

namespace spillway::test {
namespace {

// Launches of a millisecond, that each use one page.
class Visits {
 public:
  explicit Visits(std::uint32_t pages) {
    for (std::uint32_t page = 0; page < pages; ++page) {
      residency_.pages.reset(PageId{page});
      residency_.pages[PageId{page}].bytes = kMiB;
      history.added(PageId{page});
    }
  }

  void visit(std::uint32_t first, std::uint32_t end, std::uint64_t kernel = 1) {
    for (std::uint32_t page = first; page < end; ++page)
      history.record(kernel, std::array{PageId{page}}, 1e-3, residency_);
  }
  // Before the page's next use, or -1 if none is likely.
  [[nodiscard]] long launches_until(std::uint32_t page) const {
    const UseHistory::Forecast next = history.forecast(PageId{page});
    return next.is_likely() ? std::lround(next.seconds / 1e-3) : -1;
  }

  UseHistory history;

 private:
  Residency residency_{.budget = 20 * kMiB};
};

}  // namespace

TEST_CASE("history: the second turn of a loop predicts each page's next use") {
  Visits visits(101);
  visits.visit(0, 100);
  visits.visit(0, 30);
  CHECK(visits.launches_until(30) == 0);
  CHECK(visits.launches_until(29) == 99);
  CHECK(visits.launches_until(100) == -1);
}

TEST_CASE("history: a loop survives an extra launch and a missing one") {
  Visits visits(101);
  for (int turn = 0; turn < 2; ++turn) visits.visit(0, 100);
  visits.visit(0, 20);
  visits.visit(100, 101);
  visits.visit(20, 23);
  CHECK(visits.launches_until(25) == 2);
  visits.visit(23, 50);
  visits.visit(51, 54);
  CHECK(visits.launches_until(56) == 2);
}

TEST_CASE("history: other kernels are taken to keep the order of the pages") {
  Visits visits(100);
  visits.visit(0, 100);
  visits.visit(0, 10, 2);
  CHECK(visits.launches_until(15) == 5);
}

TEST_CASE("history: the last turn of a known phase shows the next phase") {
  Visits visits(80);
  const auto turns = [&](int count) {
    for (int turn = 0; turn < count; ++turn) visits.visit(0, 50);
  };
  for (int round = 0; round < 2; ++round) {
    turns(6);
    visits.visit(50, 80, 2);
  }
  turns(5);
  visits.visit(0, 40);
  CHECK(visits.launches_until(50) == 10);
  CHECK(visits.launches_until(0) == 40);
}

TEST_CASE("history: random uses earn no confidence") {
  Visits visits(100);
  std::mt19937 random(1);
  for (int use = 0; use < 3000; ++use) {
    const std::uint32_t page = random() % 100;
    visits.visit(page, page + 1);
  }
  for (std::uint32_t page = 0; page < 100; ++page) CHECK(visits.launches_until(page) == -1);
}

TEST_CASE("history: a freed page's uses are not predicted for its successor") {
  Visits visits(100);
  for (int turn = 0; turn < 2; ++turn) visits.visit(0, 100);
  visits.history.added(PageId{5});
  CHECK(visits.launches_until(5) != 5);
  CHECK(visits.launches_until(6) == 6);
}

TEST_CASE("history: predictions hold after the oldest visits are dropped") {
  Visits visits(50);
  for (int turn = 0; turn < 300; ++turn) {
    visits.visit(0, 50);
    if (turn > 1) REQUIRE(visits.launches_until(7) == 7);
  }
}

}  // namespace spillway::test
