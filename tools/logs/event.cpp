#include "tools/logs/event.hpp"

#include <algorithm>
#include <array>

namespace spillway::inspect {
namespace {

constexpr double kLongestRunSeconds = 1e9;
constexpr Bytes kLargestAllocation = 256 * kTiB;

struct EventRow {
  std::string_view name;
  std::string_view address_field;
};

#define SPILLWAY_ROW(name, address) EventRow{#name, address},
constexpr std::array kEventRows{SPILLWAY_EVENTS(SPILLWAY_ROW)};
#undef SPILLWAY_ROW

}  // namespace

std::vector<std::string> event_names() {
  std::vector<std::string> names;
  names.reserve(kEventRows.size());
  for (const EventRow& row : kEventRows) names.emplace_back(row.name);
  return names;
}

std::string Event::interpret() {
  name = fields.text("event");
  t = fields.number("t").value_or(-1);
  if (name.empty()) return "it has no \"event\"";
  if (t < 0 || t > kLongestRunSeconds) return "its \"t\" is missing or is no time";
  is_recap = name == "recap";
  if (is_recap) name = fields.text("of");
  since = is_recap ? std::clamp(fields.number("since").value_or(t), 0.0, t) : t;

  const auto* row = std::ranges::find(kEventRows, name, &EventRow::name);
  kind = static_cast<Kind>(row - kEventRows.begin());
  address = bytes = 0;
  if (kind == Kind::unknown) {
    const bool could_be_new =
        name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string_view::npos;
    return could_be_new ? "" : "its \"event\" is no event's name";
  }
  if (row->address_field.empty()) return {};
  const auto place = fields.address(row->address_field);
  const auto size = fields.count("bytes");
  if (!place) return "its \"" + std::string(row->address_field) + "\" is missing or is no address";
  if (!size || *size > kLargestAllocation) return "its \"bytes\" is missing or is no size";
  address = *place;
  bytes = *size;
  return {};
}

double Event::seconds() const { return std::clamp(fields.number("seconds").value_or(0), 0.0, t); }

}  // namespace spillway::inspect
