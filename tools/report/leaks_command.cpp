#include "tools/report/leaks_command.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "tools/logs/last_run.hpp"
#include "tools/output/json_writer.hpp"
#include "tools/output/terminal.hpp"
#include "tools/report/leaks.hpp"

namespace spillway::inspect {
namespace {

constexpr std::size_t kLongestFunction = 120;

std::string leak_as_text(const Leak& leak) {
  std::string heading =
      leak.count == 0
          ? fmt::format("{} at the peak, all freed in the end", format_bytes(leak.peak_bytes))
          : fmt::format("{} never freed, in {} of {}", format_bytes(leak.bytes), leak.count,
                        counted(leak.allocations, "allocation"));
  if (leak.each != 0) heading += fmt::format(" ({} each)", format_bytes(leak.each));
  if (leak.kind != "device") heading += fmt::format(" ({} memory)", printable(leak.kind));
  std::string text = "\n" + paint(Style::bold, heading);
  if (leak.growth_per_second > 0) {
    const auto rate = static_cast<Bytes>(std::min(leak.growth_per_second, 0x1p62));
    text += ", " + paint(Style::red, fmt::format("growing by {}/s", format_bytes(rate)));
  }
  for (SourceFrame frame : leak.frames) {
    frame.function = shortened(frame.function, kLongestFunction);
    text += "\n    " + printable(frame.text());
  }
  return text + "\n";
}

void write_leak(JsonWriter& json, const Leak& leak) {
  json.field("kind", leak.kind);
  json.field("unfreed_bytes", leak.bytes);
  json.field("unfreed_allocations", leak.count);
  json.field("allocations", leak.allocations);
  json.field("peak_bytes", leak.peak_bytes);
  json.field("growing", leak.growth_per_second > 0);
  json.field("growth_bytes_per_second", leak.growth_per_second);
  if (leak.each != 0) json.field("bytes_each", leak.each);
  json.objects("frames", leak.frames, [&](const SourceFrame& frame) {
    if (!frame.function.empty()) json.field("function", frame.function);
    if (!frame.file.empty()) json.field("file", frame.file);
    if (!frame.file.empty()) json.field("line", frame.line);
    json.field("module", frame.module);
    json.address("offset", frame.offset);
  });
}

}  // namespace

int show_leaks(const LeaksRequest& request) {
  LeakFinder finder;
  const LogFacts facts = read_log_with_progress(choose_log(request.path),
                                                [&](const Event& event) { finder.apply(event); });
  const Leaks leaks = finder.finish(facts, request.depth);
  Bytes bytes = 0;
  std::uint64_t count = 0;
  for (const Leak& leak : leaks.sites) {
    bytes += leak.bytes;
    count += leak.count;
  }
  const auto shown = std::span(leaks.sites).first(std::min(request.top, leaks.sites.size()));
  for (const std::string& caveat : leaks.caveats) warn("warning: " + caveat);

  if (request.as_json) {
    JsonWriter json;
    json.field("unfreed_bytes", bytes);
    json.field("unfreed_allocations", count);
    json.field("site_count", leaks.sites.size());
    json.objects("sites", shown, [&](const Leak& leak) { write_leak(json, leak); });
    json.values("warnings", leaks.caveats);
    print(json.finish());
    return 0;
  }
  print(fmt::format("{} {}.\n", printable(facts.process()),
                    count == 0 ? "freed all that it allocated"
                               : fmt::format("never freed {}, in {}", format_bytes(bytes),
                                             counted(count, "allocation"))));
  for (const Leak& leak : shown) print(leak_as_text(leak));
  if (shown.size() < leaks.sites.size())
    print(fmt::format("\nAnd {}; --top shows them.\n",
                      counted(leaks.sites.size() - shown.size(), "more site")));
  return 0;
}

}  // namespace spillway::inspect
