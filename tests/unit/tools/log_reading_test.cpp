#include <cstdlib>
#include <random>

#include "support/base/text.hpp"
#include "support/log/event_log.hpp"
#include "tests/catch.hpp"
#include "tests/unit/scratch_folder.hpp"
#include "tests/unit/tools/log_builder.hpp"
#include "tests/unit/trace_builder.hpp"
#include "tools/logs/event_text.hpp"
#include "tools/output/terminal.hpp"
#include "tools/replay/trace_reader.hpp"
#include "tools/report/leaks.hpp"
#include "tools/report/report.hpp"

namespace spillway::inspect {
namespace {

using test::LogBuilder;

struct Logs : ScratchFolder {
  Report report_on(const std::string& text) const { return make_report(write("log", text), 10); }

  Leaks leaks_in(const std::string& text) const {
    LeakFinder finder;
    const LogFacts facts = read_log(write("log", text), [&](const Event& it) { finder.apply(it); });
    return finder.finish(facts, 8);
  }
};

// One of the ways in which files get damaged, at a random place.
void damage(std::string& bytes, std::mt19937& random, const std::vector<std::string>& words) {
  const std::size_t at = random() % bytes.size();
  const std::size_t length = random() % 200;
  switch (random() % 6) {
    case 0:
      bytes[at] = static_cast<char>(random());
      break;
    case 1:
      bytes.erase(at + 1, length);
      break;
    case 2:
      bytes.insert(random() % bytes.size(), bytes.substr(at, length));
      break;
    case 3:
      bytes.insert(at, words[random() % words.size()]);
      break;
    default:  // another value for a field, which leaves the line whole
      if (const std::size_t colon = bytes.find(':', at); colon != std::string::npos)
        bytes.replace(colon + 1, bytes.find_first_of(",}", colon) - colon - 1,
                      words[random() % words.size()]);
  }
}

}  // namespace

TEST_CASE_METHOD(Logs, "report: a loop that thrashes has its costs, its kernel and its remedy") {
  const Report report = report_on(LogBuilder::thrashing().text);
  CHECK(report.counted.evicted_bytes == 10 * kGiB);
  CHECK(report.counted.written_back_bytes == 5 * kGiB);
  CHECK(report.thrashing.refetched == 9 * kGiB);
  CHECK(report.thrashing.is_found);
  REQUIRE(report.allocations.size() == 2);
  CHECK(report.allocations[0].allocation.number == 1);
  CHECK(report.allocations[0].allocation.copied == 10 * kGiB);
  CHECK(report.kernels.at(0).name == "step(float*, int)");
  CHECK(report.kernels[0].seconds == 2.5);
  CHECK(report.advice.at(0) ==
        "[2.5 s] 2 GiB more would hold everything. The card has room for that: use --vram 6G.");
  CHECK_THAT(report.advice.at(1), ContainsSubstring("--policy learned"));

  double stalled = 0;
  double copied_in = 0;
  for (const Interval& interval : report.timeline.intervals()) {
    stalled += interval.stall_seconds;
    copied_in += interval.copied_in;
  }
  CHECK(stalled == Approx(2.5));
  CHECK(copied_in == Approx(10 * kGiB));
  for (const Cell& cell : report.timeline.intervals().back().cells)
    CHECK(cell.on_host == (cell.address >= LogBuilder::kBase + 4 * kGiB ? cell.used : 0));
}

TEST_CASE_METHOD(Logs, "report: launches that wait while the GPU is busy are no thrashing") {
  const Report report = report_on(LogBuilder::thrashing("step", 0.025).text);
  CHECK(report.counted.idle_seconds == Approx(0.25));
  CHECK_FALSE(report.thrashing.is_found);
}

TEST_CASE_METHOD(Logs, "report: thrashing is found in a part of a run, unless that is brief") {
  for (const double end : {10, 100}) {
    LogBuilder log = LogBuilder::thrashing();
    log.seconds = end;
    log.move("evict", kGiB, 0);
    const Thrashing thrashing = report_on(log.text).thrashing;
    CHECK(thrashing.is_found == (end == 10));
    if (thrashing.is_found) CHECK(thrashing.seconds == Approx(2.25).margin(0.4));
    log.add("thrashing", {{"device", 0}});
    CHECK(report_on(log.text).thrashing.is_found);
  }
}

TEST_CASE_METHOD(Logs, "report: moves count for the handle that is mapped there") {
  LogBuilder log("learned");
  log.add("alloc", {{"address", Hex{0x5000}}, {"bytes", 90 * kGiB}, {"kind", "handle"}});
  log.memory("map", 0, 90 * kGiB, {"handle", Hex{0x5000}});
  for (int turn = 0; turn < 4; ++turn) log.move("prefetch", kGiB, kGiB);
  for (int turn = 0; turn < 3; ++turn) log.memory("unused_prefetch", kGiB, kGiB);
  log.add("stall", {{"seconds", 0.5}, {"idle_seconds", 0.5}});
  const Report report = report_on(log.text);
  CHECK(report.allocations.at(0).allocation.fetched == 4 * kGiB);
  CHECK(report.prefetch_accuracy() == 0.25);
  CHECK_FALSE(report.thrashing.is_found);
  CHECK_THAT(report.advice.at(0), ContainsSubstring("use a larger one"));
  CHECK_THAT(report.advice.at(1), ContainsSubstring("--policy lru"));
  CHECK(report.timeline.intervals().back().cells.front().address == LogBuilder::kBase);
}

TEST_CASE_METHOD(Logs, "report: unused prefetches that copied nothing are no reason for lru") {
  LogBuilder log("learned");
  log.memory("alloc", 0, kGiB);
  log.move("prefetch", 0, 0);
  log.memory("unused_prefetch", 0, kGiB);
  log.add("stall", {{"seconds", 0.25}, {"idle_seconds", 0.25}});
  const Report report = report_on(log.text);
  CHECK(report.prefetch_accuracy() == 0);
  CHECK_THAT(report.advice.back(), ContainsSubstring("spillway replay"));
}

TEST_CASE_METHOD(Logs, "log reader: line ends and blank lines and new fields change nothing") {
  const std::string plain = LogBuilder::thrashing().text;
  const std::string expected = report_as_json(report_on(plain));
  for (const std::string& text :
       {replace_all(plain, "\n", "\r\n"), "\n" + replace_all(plain, "\n", "\n \n\n"),
        "\xEF\xBB\xBF" + plain, plain.substr(0, plain.size() - 1),
        replace_all(plain, "}\n",
                    R"(, "new": {"bytes": [1, {"t": null}]}})"
                    "\n"),
        plain + R"({"t":1,"event":"new","bytes":"many"})"})
    CHECK(report_as_json(report_on(text)) == expected);
}

TEST_CASE_METHOD(Logs, "log reader: a log cut anywhere is read up to the cut, which is named") {
  const std::string whole = LogBuilder::thrashing().text;
  for (std::size_t cut = whole.find('\n') + 2; cut < whole.size(); cut += 37) {
    if (whole[cut] == '\n' || whole[cut - 1] == '\n') continue;
    const std::string kept = whole.substr(0, cut);
    std::ptrdiff_t events = 0;
    const LogFacts facts = read_log(write("log", kept), [&](const Event&) { ++events; });
    REQUIRE(events == std::ranges::count(kept, '\n'));
    REQUIRE(facts.damage == std::vector{path("log:") + std::to_string(events + 1) +
                                        ": the line was skipped: it is cut short"});
  }
}

TEST_CASE_METHOD(Logs, "log reader: a bad line is named and the rest is read") {
  const std::string bad =
      GENERATE(as<std::string>(), "[1]", "garbage", R"({"t":1,"event":"Alloc "})",
               R"({"event":"evict"})", std::string("{}\0x", 4), std::string(kMiB + 1, 'x'),
               std::string(500'000, '['), R"({"t":1,"event":"evict","address":"12","bytes":1})",
               R"({"t":1,"event":"evict","address":"0x1","bytes":-1})");
  std::string text = LogBuilder::thrashing().text;
  const Report report = report_on(text.insert(text.find('\n') + 1, bad + "\n"));
  CHECK(report.counted.evicted_bytes == 10 * kGiB);
  CHECK_THAT(report.caveats.at(0), ContainsSubstring("log:2: the line was skipped"));
}

TEST_CASE_METHOD(Logs, "log reader: every whole line around a block of zero bytes is read") {
  const std::string whole = LogBuilder::thrashing().text;
  const std::size_t zeros = GENERATE(1, 4096, 3 * kMiB);
  const std::size_t middle = whole.find('\n', whole.size() / 2);
  // At the start, before a line's end, between lines, inside a line, and at the end.
  for (const std::size_t at : {std::size_t{0}, middle, middle + 1, middle + 9, whole.size()}) {
    CAPTURE(zeros, at);
    std::ptrdiff_t events = 0;
    const LogFacts facts = read_log(write("log", std::string(whole).insert(at, zeros, '\0')),
                                    [&](const Event&) { ++events; });
    const bool splits_line = at == middle + 9;
    CHECK(events == std::ranges::count(whole, '\n') - (splits_line ? 1 : 0));
    REQUIRE(facts.damage.size() == (splits_line ? 3 : 1));
    const auto line = 1 + std::count(whole.data(), whole.data() + at, '\n');
    CHECK(facts.damage[splits_line ? 1 : 0] ==
          path("log:") + std::to_string(line) +
              ": the line was skipped: it is a block of zero bytes");
  }
}

TEST_CASE_METHOD(Logs, "log reader: a log that has lost its beginning is read from the next line") {
  const std::string whole = LogBuilder::thrashing().text;
  for (std::size_t cut = 1; cut < whole.size() / 2; cut += 37) {
    if (whole[cut] == '\n' || whole[cut - 1] == '\n') continue;
    const std::string kept = whole.substr(cut);
    std::ptrdiff_t events = 0;
    std::vector<std::string> told;
    read_log(write("log", kept), [&](const Event&) { ++events; },
             {.on_damage = [&](const std::string& message) { told.push_back(message); }});
    REQUIRE(events == std::ranges::count(kept, '\n') - 1);
    REQUIRE(told ==
            std::vector{path("log:1: the line was skipped: it is not a whole JSON object")});
  }
  CHECK_THAT(report_on(whole.substr(5)).caveats.at(1), ContainsSubstring("no start line"));
}

TEST_CASE_METHOD(Logs, "log reader: what is no log of this version is refused with the reason") {
  const std::string good = LogBuilder().text;
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "is empty"},
      {"\n\r\n", "is empty"},
      {"hello\n", "log:1: this is not a Spillway log"},
      {"a\nb\nc\nd\ne\nf\ng\nh\ni\n" + good, "log:1: this is not a Spillway log"},
      {R"({"t":1,"event":"click"})", "not a Spillway log"},
      {R"({"t":1,"event":"start"})", "no format version"},
      {R"({"event":"start","version":2})", "format version 2"},
      {test::TraceBuilder::loop(2, 1).whole(), "spillway replay"},
      {replace_all(good, "\n", "\r"), "end in CR"},
      {"\xFF\xFE{", "UTF-16"},
      {std::string(kMiB + 1, 'x'), "over 1 MiB"},
      {std::string(500'000, '['), "nested past 32"}};
  for (const auto& [text, message] : cases)
    CHECK_THROWS_WITH(report_on(text), ContainsSubstring(message));
  const std::string deepest =
      R"({"t":0,"event":"x","a":)" + std::string(31, '[') + std::string(31, ']');
  CHECK(report_on(good + deepest + "}\n" + std::string(kMiB, ' ') + "\n").facts.damage.empty());
  CHECK_THROWS_WITH(make_report("/dev/zero", 1), ContainsSubstring("zero bytes"));
  CHECK_THROWS_WITH(make_report(root(), 1), ContainsSubstring("Is a directory"));
}

TEST_CASE_METHOD(Logs, "log reader: rotated parts come in order, and know what began before them") {
  Settings settings;
  settings.log = path("log");
  settings.log_size = 64 * kKiB;
  EventLog log(settings);
  log.start({});
  log.record("kernel", {{"kernel", 1}, {"name", log.keep("early")}});
  for (const Bytes offset : {Bytes{0}, kGiB}) {
    log.record("alloc", {LogBuilder::at(offset), {"bytes", kGiB}});
    log.record("evict", {LogBuilder::at(offset), {"bytes", 2 * kMiB}});
  }
  log.record("free", {LogBuilder::at(kGiB), {"bytes", kGiB}});
  for (int index = 0; index < 3000; ++index) log.record("stall", {{"kernel", 1}, {"index", index}});
  log.finish({});

  std::vector<std::uint64_t> indices;
  const LogFacts facts = read_log(path("log"), [&](const Event& event) {
    if (event.kind == Kind::stall) indices.push_back(event.count("index"));
  });
  CHECK(indices.size() > split(read("log"), '\n').size());
  CHECK(std::ranges::is_sorted(indices));
  CHECK(indices.front() + indices.size() == 3000);
  CHECK_FALSE(facts.has_beginning);
  const Report report = make_report(path("log"), 10);
  CHECK(report.kernels.at(0).name == "early");
  CHECK(report.counted.allocations == 1);
  CHECK(report.peak_on_host == 2 * kMiB);

  // The part of another run is left alone.
  write("log.1", LogBuilder::thrashing().text);
  CHECK(make_report(path("log"), 10).counted.evictions == 0);
}

TEST_CASE_METHOD(Logs, "leaks: growth is told from a sawtooth and from loading a model") {
  LogBuilder log;
  for (Bytes weight = 0; weight < 50; ++weight, log.seconds += 0.1)
    log.memory("alloc", weight * kGiB, kGiB);
  for (Bytes step = 0; step < 200; ++step, ++log.seconds) {
    log.memory("alloc", 100 * kGiB + step * kMiB, kMiB);
    log.memory("alloc", 200 * kGiB + step % 40 * kKiB, kKiB);
    for (Bytes tooth = 0; tooth < 40 && step % 40 == 39; ++tooth)
      log.memory("free", 200 * kGiB + tooth * kKiB, kKiB);
  }
  log.memory("free", 0, kGiB, {"reason", "context"});
  const Leaks leaks = leaks_in(log.text);
  REQUIRE(leaks.sites.size() == 2);
  CHECK(leaks.sites[0].bytes == 200 * kMiB);
  CHECK(leaks.sites[0].growth_per_second == Approx(kMiB).epsilon(0.01));
  CHECK(leaks.sites[1].bytes == 50 * kGiB);
  CHECK(leaks.sites[1].growth_per_second == 0);
  CHECK_THAT(leaks.caveats.back(), ContainsSubstring("--stacks"));
}

TEST_CASE_METHOD(Logs, "names stay text in the terminal and in JSON and on the page") {
  const Report report =
      report_on(LogBuilder::thrashing("<b x='\"'>\x1b[2J\xc2\x9b\xe2\x80\xae\xff é").text);
  const std::string harmless = "\\u001b[2J\\u009b\\u202e\uFFFD é";
  CHECK_THAT(report_as_text(report), ContainsSubstring("<b x='\"'>" + harmless));
  CHECK_THAT(to_lower(report_as_json(report)), ContainsSubstring(to_lower(harmless)));
  CHECK_THAT(report_as_html(report), ContainsSubstring("&#60;b x=&#39;&#34;&#39;&#62;" + harmless));
  CHECK(shortened("éééééé", 5) == "éé...");
  for (const std::string_view valid :
       {"\u0080", "\u07ff\u0800", "\ud7ff\ue000", "\U00010000\U0010ffff"})
    CHECK(to_valid_utf8(valid) == valid);
  for (const std::string_view bad :
       {"\x80", "\xe0\x9f\xbf", "\xf0\x8f\xbf\xbf", "\xf4\x90\x80\x80", "\xe2\x82", "\xff"})
    CHECK(to_valid_utf8(bad).size() == 3 * bad.size());
  CHECK(to_valid_utf8("\xc0\xaf\xed\xa0\x80").size() == 5 * std::string("\uFFFD").size());
}

TEST_CASE_METHOD(Logs, "fuzz: a damaged log is read or refused, and what prints is harmless") {
  std::mt19937 random(GENERATE(range(1, std::getenv("SAMPLE_CASES") != nullptr ? 2 : 4)));
  LogBuilder seed = LogBuilder::thrashing();
  const Addresses frames{0x1010, 0x9000};
  seed.add("module", {{"start", Hex{0x1000}}, {"end", Hex{0x2000}}, {"path", "/dev/null"}});
  seed.add("stack", {{"stack", 1}, {"frames", &frames}});
  for (const std::string& event : event_names())
    if (event != "start") seed.memory(event.c_str(), 9 * kGiB, 4096, {"stack", 1});
  const std::vector<std::string> words{"0",
                                       "-1",
                                       "1e308",
                                       "1e-400",
                                       "999999999",
                                       "281474976710656",
                                       "null",
                                       "[\"0x1\"]",
                                       "\n",
                                       "\"0x0\"",
                                       "\"\\u001b<\"",
                                       "\"free\"",
                                       "\"0x3fffffffffffffff\"",
                                       "\"recap\""};
  int reported = 0;
  for (int round = 0; round < 40; ++round) {
    std::string text = seed.text;
    for (int count = 0; count < 25; ++count) damage(text, random, words);
    std::string printed;
    try {
      const Report report = report_on(text);
      printed = report_as_text(report) + report_as_json(report);
      if (round % 8 == 0) REQUIRE(report_as_html(report).size() < 5'000'000);
    } catch (const std::runtime_error& refusal) {
      REQUIRE_THAT(refusal.what(), ContainsSubstring(path("log")));
      continue;
    }
    for (const Leak& leak : leaks_in(text).sites) REQUIRE(leak.bytes <= leak.peak_bytes);
    read_log(path("log"), [&](const Event& it) { printed += event_as_text(it, nullptr, Names()); });
    REQUIRE(printed.find('\x1b') == std::string::npos);
    ++reported;
  }
  CHECK(reported > 15);
}

TEST_CASE("fuzz: a damaged trace is read up to the damage, or refused") {
  std::mt19937 random(GENERATE(1, 2, 3));
  const std::string seed = test::TraceBuilder::loop(8, 3).whole();
  const std::vector<std::string> words{std::string(9, '\xff') + '\x01', std::string(12, '\x80'),
                                       std::string(1, '\0'), "\xff\xff\xff\x7f"};
  int readable = 0;
  for (int round = 0; round < 1000; ++round) {
    std::string bytes = seed;
    for (int count = round % 4; count >= 0; --count) damage(bytes, random, words);
    try {
      for (const auto& [device, trace] : parse_trace(bytes).devices) {
        const auto has_work = [&, &all = trace.works](const auto& it) {
          return it.work < all.size();
        };
        REQUIRE(std::ranges::all_of(trace.launches, has_work));
        REQUIRE(trace.events.size() <= bytes.size());
      }
      ++readable;
    } catch (const std::runtime_error& refusal) {
      REQUIRE_THAT(refusal.what(), ContainsSubstring("trace") || ContainsSubstring("version"));
    }
  }
  CHECK(readable > 500);
}

}  // namespace spillway::inspect
