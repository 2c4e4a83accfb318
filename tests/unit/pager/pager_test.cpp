#include <random>

#include "pager/driver/range_allocator.hpp"
#include "pager/memory/foreign_memory.hpp"
#include "pager/moves/link_meter.hpp"

#include "pager/work/reach.hpp"
#include "tests/catch.hpp"

namespace spillway::test {
namespace {

using namespace std::chrono_literals;

constexpr Bytes kPageBytes = 4 * kMiB;

Region& add_region(PageTable& table, DeviceAddress address, std::size_t count) {
  std::vector<PageId> pages(count);
  for (PageId& id : pages) id = table.add_page({.bytes = kPageBytes});
  Region& region = table.add_region({address, count * kPageBytes}, count * kPageBytes);
  table.attach(region, address, pages);
  return region;
}

// How often the kernel is chosen in 400 moves, on a link whose speed swings by a factor of two.
int kernel_moves(double kernel_gain) {
  LinkMeter meter;
  int chosen = 0;
  for (int move = 0; move < 400; ++move) {
    const double engine_rate = 25e9 + 25e9 * std::abs(move - 200) / 200;
    const CopyMethod method = meter.choose(64 * kMiB);
    const bool kernel = method == CopyMethod::kernel;
    meter.measured(method, 64 * kMiB, 64 * kMiB / (engine_rate * (kernel ? kernel_gain : 1)));
    chosen += kernel ? 1 : 0;
  }
  return chosen;
}

Reach reach_of(PageTable& table, const Work& work, Overlap overlap, InFlightWork& submitted) {
  Reach reach;
  find_reach(table, work, overlap, submitted, reach);
  return reach;
}

}  // namespace

TEST_CASE("ranges: none overlap, and all merge again when returned") {
  std::mt19937 random(GENERATE(1, 2, 3));
  constexpr Bytes kWhole = 4096;
  RangeAllocator ranges;
  ranges.add(0, kWhole);
  std::vector<Span> taken;
  bool disjoint = true;
  for (int step = 0; step < 3000; ++step) {
    const Bytes bytes = 1 + random() % 100;
    if (const auto address = random() % 2 == 0 ? ranges.take(bytes) : std::nullopt) {
      const Span span{*address, bytes};
      for (const Span& other : taken) {
        disjoint = disjoint && (span.end() <= other.address || other.end() <= span.address);
      }
      taken.push_back(span);
    } else if (!taken.empty() && random() % 3 != 0) {
      std::swap(taken[random() % taken.size()], taken.back());
      ranges.add(taken.back().address, taken.back().bytes);
      taken.pop_back();
    }
  }
  CHECK(disjoint);
  for (const Span& span : taken) ranges.add(span.address, span.bytes);
  CHECK(ranges.take(kWhole) == 0U);
}

TEST_CASE("link meter: the faster method wins however the link drifts, and a tie is the engine's") {
  CHECK(kernel_moves(1.3) > 370);
  CHECK(kernel_moves(1.0) < 30);
  CHECK(kernel_moves(0.7) < 30);
}

TEST_CASE("link meter: where copies run side by side, a method is tried on a run of them") {
  LinkMeter meter(3);
  std::string methods;
  for (int move = 0; move < 9; ++move)
    methods += meter.choose(64 * kMiB) == CopyMethod::kernel ? 'k' : 'e';
  CHECK(methods == "eeekkkeee");
}

TEST_CASE("reach: a pointer reaches its whole allocation, also from just outside it") {
  PageTable table;
  table.residency.budget = kGiB;
  const Region& region = add_region(table, kGiB, 4);
  add_region(table, region.span.end() + 2 * kGranule, 1);
  const DeviceAddress pointer = GENERATE(kGiB - 8, kGiB + 9 * kMiB, kGiB + 16 * kMiB);
  InFlightWork submitted;
  const Reach reach =
      reach_of(table, {.kernel = 1, .pointers = {pointer}}, Overlap::allocations, submitted);
  CHECK(submitted.pins.pages == region.pages);
  CHECK(reach.use.pages == region.pages);
  CHECK(reach.unscanned.size() == 1);
}

TEST_CASE("reach: a copy reaches only its own pages") {
  PageTable table;
  table.residency.budget = kGiB;
  const Region& region = add_region(table, kGiB, 4);
  InFlightWork submitted;
  const Reach reach = reach_of(table, {.spans = {{kGiB + kPageBytes - 1, kPageBytes + 1}}},
                               Overlap::allocations, submitted);
  CHECK(submitted.pins.pages == std::vector{region.pages[0], region.pages[1]});
  CHECK(reach.unscanned.empty());
}

TEST_CASE("reach: of an allocation past the budget, the part at the pointer is used") {
  PageTable table;
  table.residency.budget = 4 * kPageBytes;
  const Region& region = add_region(table, kGiB, 16);
  InFlightWork submitted;
  const Reach reach = reach_of(table, {.kernel = 1, .pointers = {kGiB + 5 * kPageBytes}},
                               Overlap::allocations, submitted);
  CHECK(reach.unknown_reach == UnknownReach::larger_than_budget);
  CHECK(reach.use.pages == std::vector{region.pages[5], region.pages[6]});
}

TEST_CASE("reach: an allocation that is given by inner pointers says where the last one is") {
  PageTable table;
  table.residency.budget = kGiB;
  add_region(table, kGiB, 4);
  const auto last_pointer = [&](std::vector<DeviceAddress> pointers) {
    InFlightWork submitted;
    const Work work{.kernel = 1, .pointers = std::move(pointers)};
    return reach_of(table, work, Overlap::allocations, submitted).use.extents.at(0).last_pointer;
  };
  CHECK_FALSE(last_pointer({kGiB}));
  CHECK(last_pointer({kGiB + 5 * kMiB, kGiB + kMiB}) == 5 * kMiB);
  CHECK(last_pointer({kGiB + kMiB}) == kMiB);
  CHECK(last_pointer({kGiB}) == 0U);
  // Like a table that was filled in slices, it is now only given by its start.
  CHECK_FALSE(last_pointer({kGiB}));
}

TEST_CASE("reach: in an arena, use runs to the next address that a pointer has led to") {
  PageTable table;
  table.residency.budget = 16 * kPageBytes;
  const Region& region = add_region(table, kGiB, 64);
  const auto pages_used = [&](DeviceAddress offset) {
    InFlightWork submitted;
    return reach_of(table, {.kernel = 1, .pointers = {kGiB + offset}}, Overlap::allocations,
                    submitted)
        .use.pages;
  };
  CHECK(pages_used(3 * kPageBytes).size() == 8);
  CHECK(pages_used(0) == std::vector(region.pages.begin(), region.pages.begin() + 3));
  CHECK(pages_used(3 * kPageBytes).size() == 3);
}

TEST_CASE("stored pointers: a kernel's verdict stands until something may have written one") {
  const StreamKey stream(nullptr, CU_STREAM_LEGACY);
  const StreamKey other(nullptr, CU_STREAM_PER_THREAD);
  StoredPointers stored;
  stored.scanned(1, stream, false);
  stored.scanned(2, stream, false);
  CHECK(stored.seen_by(1) == false);

  stored.may_be_written(stream);
  CHECK_FALSE(stored.seen_by(1).has_value());
  stored.scanned(2, stream, false);
  CHECK(stored.seen_by(1) == false);

  stored.may_be_written(stream);
  stored.scanned(2, other, false);
  CHECK_FALSE(stored.seen_by(1).has_value());
}

TEST_CASE("reach: what a region keeps for each kernel is bounded") {
  PageTable table;
  table.residency.budget = kGiB;
  Region& region = add_region(table, kGiB, 1);
  for (std::uint64_t kernel = 1; kernel <= kMostKernelsKept + 1; ++kernel) {
    InFlightWork submitted;
    reach_of(table, {.kernel = kernel, .pointers = {kGiB}}, Overlap::allocations, submitted);
    region.stored.scanned(kernel, {nullptr, nullptr}, false);
  }
  CHECK(region.given_to.size() == 1);
  CHECK_FALSE(region.stored.seen_by(1).has_value());
}

TEST_CASE("foreign memory: only addresses inside a live range count") {
  ForeignMemory foreign;
  foreign.add({1000, 100});
  const auto found_in = [&](const std::vector<DeviceAddress>& words) {
    std::vector<Span> spans;
    foreign.find(std::as_bytes(std::span(words)), spans);
    return spans.size();
  };
  CHECK(found_in({5, 1099}) == 1);
  CHECK(found_in({999, 1100}) == 0);
  foreign.remove(1000);
  CHECK(found_in({1000}) == 0);
}

}  // namespace spillway::test
