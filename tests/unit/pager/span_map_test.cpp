#include "pager/memory/span_map.hpp"

#include <map>
#include <random>

#include "tests/catch.hpp"

namespace spillway::test {

// The number of entries rises and falls, so that runs split, empty and come back.
TEST_CASE("address map: random changes give what an ordered map gives") {
  std::mt19937 random(GENERATE(1, 2, 3));
  AddressMap<unsigned> map;
  std::map<DeviceAddress, unsigned> model;
  const auto value_of = [](const unsigned* value) { return value != nullptr ? *value : 0; };
  for (unsigned step = 1; step <= 6000; ++step) {
    const DeviceAddress address = random() % 1000;
    if (step / 1000 % 2 == 0) {
      map.set(address, model[address] = step);
    } else if (!model.empty()) {
      const auto old =
          model.extract(std::next(model.begin(), static_cast<int>(address % model.size())));
      REQUIRE(map.take(old.key()) == old.mapped());
    }
    const DeviceAddress asked = random() % 1000;
    const auto after = model.upper_bound(asked);
    REQUIRE(value_of(map.at_or_before(asked)) == value_of(at_or_before(model, asked)));
    REQUIRE(value_of(map.after(asked)) == (after != model.end() ? after->second : 0));
    REQUIRE(map.size() == model.size());
    if (step % 500 != 0) continue;
    auto next = model.begin();
    map.for_each([&](unsigned value) { REQUIRE(value == next++->second); });
    REQUIRE(next == model.end());
  }
}

TEST_CASE("span map: random changes give what a value for each address gives") {
  constexpr DeviceAddress kAddresses = 2000;
  std::mt19937 random(GENERATE(1, 2, 3));
  SpanMap<unsigned> map;
  std::vector<unsigned> values(kAddresses);
  const auto any_span = [&] {
    const Bytes bytes = random() % (random() % 50 == 0 ? 300 : 8);
    return Span{random() % (kAddresses - bytes), bytes};
  };
  const auto values_in = [&](Span span) {
    return std::span(values).subspan(span.address, span.bytes);
  };
  for (unsigned step = 1; step <= 2000; ++step) {
    const Span changed = any_span();
    const unsigned value = random() % 3 == 0 ? 0 : step;
    value != 0 ? map.assign(changed, value) : map.erase(changed);
    std::ranges::fill(values_in(changed), value);

    const Span asked = any_span();
    const std::span expected = values_in(asked);
    std::vector<unsigned> visited(kAddresses);
    map.for_each_in(asked, [&](const auto& entry) {
      std::ranges::fill(std::span(visited).subspan(entry.span.address, entry.span.bytes),
                        entry.value);
      map.assign(entry.span, entry.value);
    });
    REQUIRE(std::ranges::equal(expected, std::span(visited).subspan(asked.address, asked.bytes)));
    const auto is_held = [](unsigned held) { return held != 0; };
    REQUIRE(map.overlaps(asked) == std::ranges::any_of(expected, is_held));
    const auto* found = map.find(asked.address);
    REQUIRE((found != nullptr ? found->value : 0) == values[asked.address]);
    const auto gap = std::ranges::find(expected, 0U);
    REQUIRE(map.first_gap_in(asked).bytes ==
            static_cast<Bytes>(std::find_if(gap, expected.end(), is_held) - gap));
  }
}

}  // namespace spillway::test
