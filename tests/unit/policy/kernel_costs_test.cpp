#include "policy/paging/kernel_costs.hpp"

#include "tests/catch.hpp"

namespace spillway::test {
namespace {

constexpr Rates kCostRates{.link = 1e9, .device = 1e11};
constexpr Bytes kTableBytes = 1'000'000'000;
constexpr Bytes kOutputBytes = 10'000'000;

// It has had a resident timing, in which it could have read about half of the table.
KernelCost timed_cost() {
  KernelCost cost;
  cost.launched();
  cost.timed({.seconds = 5e-3}, kCostRates);
  return cost;
}

double table_reads_after(KernelCost& cost, double seconds, bool shares_link = false) {
  cost.timed(
      {.seconds = seconds, .on_host = {{kTableBytes, kTableBytes}}, .shares_link = shares_link},
      kCostRates);
  return cost.reads(kTableBytes, kCostRates).times;
}

bool is_settled(const KernelCost& cost) {
  return !cost.reads(kTableBytes, kCostRates).wants_timing;
}

}  // namespace

TEST_CASE("kernel costs: a timing in place measures the extents on the host, and no other") {
  KernelCost cost = timed_cost();
  const double output_reads = cost.reads(kOutputBytes, kCostRates).times;
  CHECK(std::lround(output_reads) == 45);
  CHECK_FALSE(is_settled(cost));

  CHECK(table_reads_after(cost, 0.0625) == 0.0625);
  CHECK(is_settled(cost));
  CHECK(cost.reads(kOutputBytes, kCostRates).times == output_reads);
  CHECK(cost.seconds() == 5e-3);
}

TEST_CASE("kernel costs: a timing in place overrules the bound, as for atomics") {
  KernelCost cost = timed_cost();
  CHECK(table_reads_after(cost, 30) == 30);
}

TEST_CASE("kernel costs: a measurement falls at once, and rises by steps that ask for timings") {
  KernelCost cost = timed_cost();
  CHECK(table_reads_after(cost, 1) == 1);
  CHECK(table_reads_after(cost, 4) == 2);
  CHECK_FALSE(is_settled(cost));
  CHECK(table_reads_after(cost, 4) == 4);
  CHECK(is_settled(cost));
  CHECK(table_reads_after(cost, 0.5) == 0.5);
}

TEST_CASE("kernel costs: a timing beside fetches raises nothing, and is taken again later") {
  KernelCost cost = timed_cost();
  const bool was_alone = GENERATE(true, false);
  CHECK(table_reads_after(cost, 0.25, !was_alone) == 0.25);
  CHECK(table_reads_after(cost, 1, true) == 0.25);
  for (int launch = 0; launch < 8; ++launch) cost.launched();
  CHECK(is_settled(cost) == was_alone);
}

}  // namespace spillway::test
