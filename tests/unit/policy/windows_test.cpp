// When pages may move in a program with unknown kernels, and what the planner starts then.
#include "policy/paging/windows.hpp"

#include "policy/paging/planner.hpp"
#include "tests/catch.hpp"

namespace spillway::test {
namespace {

constexpr Bytes kWindowPage = 10 * kMiB;

// A page crosses its link in 1 ms.
Residency card_of(Bytes pages) {
  return {.page_bytes = kWindowPage,
          .budget = pages * kWindowPage,
          .host_limit = kTiB,
          .rates = {.link = 1000 * kWindowPage}};
}

Use after_loop(double known_seconds, double unknown_seconds) {
  Windows windows;
  for (int layer = 0; layer < 100; ++layer) {
    windows.launched({.unknown_reach = true}, unknown_seconds, card_of(1));
    for (int part = 0; part < 4; ++part) windows.launched({}, known_seconds / 4, card_of(1));
  }
  Use use;
  windows.describe(use);
  return use;
}

// Pages 0 to 3 fill the card and are evicted in that order. Pages 4 to 7 are needed next.
struct FullCard : Policy {
  FullCard() {
    for (std::uint32_t index = 0; index < 8; ++index) {
      const Tier tier = index < 4 ? Tier::device : Tier::host;
      residency.pages.reset(PageId{index});
      residency.pages[PageId{index}] = {.bytes = kWindowPage, .tier = tier};
      residency.charge(tier, kWindowPage);
    }
  }

  void added(PageId /*page*/) override {}
  void used(Use& /*use*/, const Residency& /*residency*/, Advice& /*advice*/) override {}
  std::vector<Need> upcoming(const Residency& /*residency*/) override {
    return {{PageId{4}, 1}, {PageId{5}, 2}, {PageId{6}, 3}, {PageId{7}, 4}};
  }
  std::vector<PageId> likely_victims(const Residency& /*residency*/) override {
    return {PageId{0}, PageId{1}, PageId{2}, PageId{3}};
  }
  std::optional<PageId> page_to_clean(const Residency& /*residency*/) override { return PageId{3}; }
  Choice choose_victim(const Residency& /*residency*/, const Room& /*room*/) override {
    for (const PageId id : likely_victims(residency)) {
      if (residency.can_evict(residency.pages[id])) return {.victim = id};
    }
    return {};
  }

  // Such as "out 0 demand, in 4 demand".
  std::string plan(PlanRequest request) {
    request.fetch_slots = kFetchers;
    request.evict_slots = kEvictors;
    std::string text;
    for (const Move& move : plan_moves(*this, residency, request).moves) {
      text += std::string(text.empty() ? "" : ", ") + (move.to == Tier::host ? "out " : "in ") +
              std::to_string(static_cast<int>(move.page)) + " " + name_of(move.reason);
    }
    return text;
  }

  Residency residency = card_of(4);
  const std::array<PageId, 1> demand{PageId{7}};
};

}  // namespace

TEST_CASE("windows: one opens once the known work since an unknown launch can move a page") {
  const Residency residency = card_of(1);
  Windows windows;
  CHECK(windows.is_open(residency));
  windows.launched({.unknown_reach = true}, 1, residency);
  windows.launched({}, 0.6e-3, residency);
  CHECK_FALSE(windows.is_open(residency));
  windows.launched({}, 0.6e-3, residency);
  CHECK(windows.is_open(residency));
  windows.launched({.unknown_reach = true}, 0, residency);
  CHECK_FALSE(windows.is_open(residency));
}

TEST_CASE("windows: gaps are needed unless most of the time is in runs that are long enough") {
  CHECK_FALSE(after_loop(8e-3, 1e-4).drains);
  CHECK(after_loop(2e-3, 8e-3).drains);
  CHECK(after_loop(0.8e-3, 1e-5).drains);
  CHECK(after_loop(0.8e-3, 1e-5).link_fraction == 0);
  CHECK(after_loop(8e-3, 1e-4).link_fraction > after_loop(8e-3, 4e-3).link_fraction);
  CHECK(after_loop(8e-3, 1e-4).link_fraction <= 1);
}

TEST_CASE("windows: what is allowed to start fits the time that is left, to the nearest page") {
  const auto pages_in = [](double seconds) {
    return Windows::capacity(seconds, card_of(1)) / kWindowPage;
  };
  CHECK(pages_in(0.9e-3) == 0);
  CHECK(pages_in(1.1e-3) == 1);
  CHECK(pages_in(1.4e-3) == 1);
  CHECK(pages_in(1.6e-3) == 2);
  CHECK(pages_in(10e-3) == 10);
}

TEST_CASE_METHOD(FullCard, "planner: moves for later launches keep within the window") {
  CHECK(plan({.evict_bytes = kWindowPage - 1}).empty());
  CHECK(plan({.evict_bytes = 2 * kWindowPage}) == "out 0 predicted, out 1 predicted");
  for (const PageId id : {PageId{0}, PageId{1}}) residency.end_move(id, {});
  CHECK(plan({.fetch_bytes = 0, .evict_bytes = 0}).empty());
  CHECK(plan({.fetch_bytes = kWindowPage, .evict_bytes = 0}) == "in 4 predicted");
}

TEST_CASE_METHOD(FullCard, "planner: the end of a window stops no move that a launch waits for") {
  const PlanRequest request{.demand = demand, .fetch_bytes = 0, .evict_bytes = 0};
  CHECK(plan(request) == "out 0 demand");
  residency.end_move(PageId{0}, {});
  CHECK(plan(request) == "in 7 demand");
}

TEST_CASE_METHOD(FullCard, "planner: it writes ahead only while no eviction has to write back") {
  const PlanRequest request{.fetch_bytes = 0, .evict_bytes = 0, .may_write_ahead = true};
  const bool victim_has_copy = GENERATE(true, false);
  residency.pages[PageId{0}].has_host_copy = victim_has_copy;
  residency.begin_move(PageId{0});
  CHECK(plan(request) == (victim_has_copy ? "out 3 ahead" : ""));
}

TEST_CASE_METHOD(FullCard, "planner: beside unknown work it only writes ahead, into spare frames") {
  Pins unknown;
  residency.pin_everything(unknown);
  const PlanRequest request{.demand = demand, .may_write_ahead = true, .moves_in_gaps = true};
  CHECK(plan(request).empty());
  residency.spare_host_frames[kWindowPage] = 2;
  residency.pages[PageId{0}].has_host_copy = true;
  residency.pages[PageId{1}].dead = true;
  CHECK(plan({.demand = demand}).empty());
  CHECK(plan(request) == "out 2 ahead");
  CHECK(residency.spare_host_frames.at(kWindowPage) == 1);
  CHECK(residency.host_bytes == 4 * kWindowPage);
  CHECK(residency.leaving_bytes == 0);

  residency.unpin(unknown);
  CHECK_FALSE(residency.can_evict(residency.pages[PageId{2}]));
  residency.end_write_ahead(PageId{2}, true);
  CHECK(residency.pages[PageId{2}].has_copy());
  CHECK(residency.can_evict(residency.pages[PageId{2}]));
  CHECK_THAT(plan(request), ContainsSubstring("out 0 demand") && !ContainsSubstring("ahead"));
}

}  // namespace spillway::test
