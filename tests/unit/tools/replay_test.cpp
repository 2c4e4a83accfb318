#include "tools/replay/replay.hpp"

#include <random>

#include "tests/catch.hpp"
#include "tests/unit/trace_builder.hpp"

namespace spillway::test {
namespace {

using trace::Kind;

constexpr Bytes kBuffer = TraceBuilder::kBufferBytes;

ReplayOptions under(Bytes budget, std::size_t first_counted = 0) {
  return {
      .budget = budget, .link_rate = 50e9, .largest_page = kBuffer, .first_counted = first_counted};
}

DeviceTrace parsed(const TraceBuilder& builder) {
  Trace trace = parse_trace(builder.whole());
  REQUIRE(trace.damage.empty());
  return trace.devices.at(0);
}

// Has every kind of record.
TraceBuilder assorted() {
  TraceBuilder builder = TraceBuilder::loop(4, 2);
  builder.add(Kind::link, {30'000'000'000});
  builder.add(Kind::stored, {TraceBuilder::buffer(1), TraceBuilder::buffer(0)});
  for (const Kind kind : {Kind::discard, Kind::reuse}) builder.add(kind, {TraceBuilder::buffer(3)});
  builder.add(Kind::reserve, {kTiB, 2 * kBuffer});
  builder.add(Kind::create, {7, kBuffer});
  builder.add(Kind::map, {kTiB, 7});
  builder.add(Kind::map, {kTiB + kBuffer, 7});
  builder.add(Kind::forget_works, {});
  builder.add(Kind::work, {0, 0, trace::kCopiesToHost, 1, 0, 1, kTiB, 4096, 2, 1024, 7});
  builder.add(Kind::launch, {0, 5, 5});
  builder.works = 1;
  builder.launch(2, kTiB + kBuffer);
  for (const Bytes address : {kTiB, kTiB + kBuffer}) builder.add(Kind::unmap, {address});
  builder.add(Kind::release, {7});
  for (const Bytes address : {kTiB, TraceBuilder::buffer(2)}) builder.add(Kind::free, {address});
  builder.launch(1, TraceBuilder::buffer(0));
  return builder;
}

}  // namespace

TEST_CASE("trace: numbers of every length come back") {
  for (unsigned bits = 0; bits < 64; ++bits) {
    const std::uint64_t number = ~std::uint64_t{0} >> bits;
    std::string bytes;
    trace::append_number(bytes, number);
    std::string_view rest = bytes;
    CHECK(trace::take_number(rest) == number);
    CHECK(rest.empty());
  }
}

TEST_CASE("trace: one that is cut anywhere is read up to the cut, with the damage named") {
  const std::string whole = assorted().whole();
  std::size_t launches = 0;
  for (std::size_t size = trace::kMagic.size(); size < whole.size(); ++size) {
    Trace trace = parse_trace(std::string_view(whole).substr(0, size));
    REQUIRE_THAT(trace.damage, ContainsSubstring("cut short"));
    REQUIRE(trace.devices[0].launches.size() >= launches);
    launches = trace.devices[0].launches.size();
  }
  CHECK(launches == 11);
}

TEST_CASE("trace: unknown records and trailing numbers are passed over") {
  TraceBuilder builder;
  builder.add(static_cast<Kind>(200), {1, 2, 3});
  builder.add(Kind::allocate, {kGiB, kBuffer, 99});
  CHECK(parsed(builder).peak_bytes == kBuffer);
}

TEST_CASE("trace: what is no trace of this version says what it is") {
  CHECK_THROWS_WITH(parse_trace(""), ContainsSubstring("empty"));
  CHECK_THROWS_WITH(parse_trace("\x7f"
                                "ELF"),
                    ContainsSubstring("not a trace"));
  CHECK_THROWS_WITH(parse_trace(R"({"t":0.0,"event":"start"})"), ContainsSubstring("event log"));
  CHECK_THROWS_WITH(parse_trace("SPWTRACE\x02"), ContainsSubstring("version 2"));
}

TEST_CASE("trace: a record that contradicts the earlier ones ends the reading") {
  const auto [kind, numbers] =
      GENERATE(table<Kind, std::vector<Bytes>>({{Kind::free, {kTiB}},
                                                {Kind::allocate, {kGiB, kBuffer}},
                                                {Kind::allocate, {kTiB, 9 * kTiB}},
                                                {Kind::map, {kGiB, 1}},
                                                {Kind::launch, {99, 0, 0}},
                                                {Kind::timing, {99, 0, 0}},
                                                {Kind::work, {1, 0, 0, 0, 5, 0}}}));
  TraceBuilder builder = TraceBuilder::loop(2, 1);
  const std::string place = "at byte " + std::to_string(builder.bytes.size());
  builder.add(kind, numbers);
  const Trace trace = parse_trace(builder.whole());
  CHECK_THAT(trace.damage, ContainsSubstring(place));
  CHECK(trace.devices.at(0).launches.size() == 2);
}

TEST_CASE("trace: random damage never harms the reader or a replay") {
  std::mt19937 random(GENERATE(1, 2, 3));
  const std::string whole = assorted().whole();
  int replayed = 0;
  for (int round = 0; round < 150; ++round) {
    std::string bytes = whole;
    const std::size_t start = trace::header().size();
    bytes[start + random() % (bytes.size() - start)] ^= static_cast<char>(1U << random() % 8);
    for (const auto& [device, own] : parse_trace(bytes).devices) {
      if (own.launches.empty() || own.peak_bytes > 8 * kGiB) continue;
      const Replay replay(own);
      REQUIRE(replay.run(PolicyKind::learned, under(2 * kBuffer)).seconds > 0);
      REQUIRE(replay.optimum(under(2 * kBuffer)).fetched <= 11 * own.peak_bytes);
      ++replayed;
    }
  }
  CHECK(replayed > 100);
}

TEST_CASE("replay: a job that fits moves nothing and takes its kernels' time") {
  const DeviceTrace trace = parsed(TraceBuilder::loop(32, 4));
  const auto totals = Replay(trace).run(PolicyKind::learned, under(32 * kBuffer));
  CHECK(totals.fetched + totals.written_back + totals.read_in_place == 0);
  CHECK(std::abs(totals.seconds - 0.128) < 0.001);
  CHECK(std::abs(Replay(trace).recorded_seconds(0) - 0.128) < 0.002);
}

TEST_CASE(
    "replay: on a loop lru fetches everything, and learned lies between that and the optimum") {
  const DeviceTrace trace = parsed(TraceBuilder::loop(128, 8));
  const Replay replay(trace);
  const ReplayOptions later_half = under(64 * kBuffer, 512);
  const Bytes optimum = replay.optimum(later_half).fetched;
  CHECK(optimum >= 256 * kBuffer);
  CHECK(optimum <= 260 * kBuffer);
  CHECK(replay.run(PolicyKind::lru, later_half).fetched == 512 * kBuffer);
  const Bytes learned = replay.run(PolicyKind::learned, later_half).fetched;
  CHECK(learned >= optimum);
  CHECK(learned < optimum / 3 * 4);
  const auto first_fit = replay.run(PolicyKind::first_fit, later_half);
  CHECK(first_fit.fetched == 0);
  CHECK(first_fit.read_in_place > 256 * kBuffer);
}

TEST_CASE("replay: only pages that kernels were seen to write are written back again") {
  const auto written_back = [](std::uint64_t kernel) {
    const DeviceTrace trace = parsed(TraceBuilder::loop(32, 6, kernel));
    return Replay(trace).run(PolicyKind::lru, under(16 * kBuffer, 96)).written_back;
  };
  CHECK(written_back(1) == 0);
  CHECK(written_back(2) == 96 * kBuffer);
}

TEST_CASE("replay: a kernel that may read all of an arena also reads its other arguments") {
  TraceBuilder builder;
  builder.add(Kind::reserve, {kTiB, 2 * kBuffer});
  builder.add(Kind::create, {7, kBuffer});
  builder.add(Kind::map, {kTiB, 7});
  builder.add(Kind::allocate, {TraceBuilder::buffer(0), kBuffer});
  // Its integers are its threads, and the arena's size.
  builder.add(Kind::work, {1, 0, 0, 0, 2, 0, kTiB, TraceBuilder::buffer(0), 2, 256, kBuffer});
  builder.add(Kind::launch, {0, 100, 30});
  builder.add(Kind::timing, {0, 10'000, 0});
  const DeviceTrace trace = parsed(builder);
  CHECK(Replay(trace).run(PolicyKind::first_fit, under(kBuffer)).read_in_place >= kBuffer);
}

// The string is from Silberschatz, Galvin and Gagne, who count 9 faults with three frames.
TEST_CASE("optimum: the textbook's string of references") {
  Optimum optimum;
  for (std::uint32_t page = 0; page < 8; ++page) optimum.added(PageId{page}, 1);
  for (const std::uint32_t page : {7, 0, 1, 2, 0, 3, 0, 4, 2, 3, 0, 3, 2, 1, 2, 0, 1, 7, 0, 1}) {
    optimum.used(std::array{PageId{page}}, {}, true);
  }
  constexpr Bytes kFirstUses = 6;  // which copy nothing
  CHECK(optimum.traffic(3).fetched == 9 - kFirstUses);
  CHECK(optimum.traffic(6).fetched == 0);
}

}  // namespace spillway::test
