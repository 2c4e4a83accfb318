#include "support/settings/settings_table.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <optional>

#include <fmt/format.h>

#include "support/base/text.hpp"
#include "support/settings/size_text.hpp"

namespace spillway {
namespace {

using Type = SettingRow::Type;

bool is_zero(const Size& size) { return size.of(kTiB) == Bytes{0}; }
bool is_part(const Size& size) { return size.kind != Size::Kind::max && size.percent <= 100; }
bool is_budget(const Size& size) { return is_part(size) && !is_zero(size); }
bool is_headroom(const Size& size) { return is_part(size) && size.percent < 100; }
bool is_guarantee(const Size& size) { return is_part(size) && size.of(kTiB).has_value(); }
bool is_card_size(const Size& size) { return !is_zero(size); }
bool is_limit(const Size& size) { return size.kind != Size::Kind::max && !is_zero(size); }
bool is_log_size(const Size& size) { return size.bytes >= 64 * kKiB; }
bool is_page_size(const Size& size) {
  return std::has_single_bit(size.bytes) && size.bytes >= 2 * kMiB && size.bytes <= kGiB;
}

void store(Size& field, const Size& size) { field = size; }
void store(Bytes& field, const Size& size) { field = size.bytes; }

template <auto Field, bool (*IsAllowed)(const Size&)>
bool assign_size(Settings& settings, std::string_view text) {
  const auto size = parse_size(text);
  if (!size || !IsAllowed(*size)) return false;
  store(settings.*Field, *size);
  return true;
}

bool assign_budgets(Settings& settings, std::string_view text) {
  const std::vector<std::string_view> pieces = split(text, ',');
  if (std::ssize(pieces) != std::ranges::count(text, ',') + 1) return false;
  std::vector<Size> budgets;
  for (const std::string_view piece : pieces) {
    const auto size = parse_size(piece);
    if (!size || !is_budget(*size)) return false;
    budgets.push_back(*size);
  }
  settings.vram = budgets;
  return true;
}

bool assign_weight(Settings& settings, std::string_view text) {
  const auto weight = static_cast<double>(parse_decimal(trim(text)).value_or(0));
  if (weight < 0.01 || weight > 10'000) return false;
  settings.weight = weight;
  return true;
}

bool assign_group(Settings& settings, std::string_view text) {
  const std::string_view name = trim(text);
  const auto is_control = [](unsigned char c) { return c < ' '; };
  if (name.size() > 200 || std::ranges::any_of(name, is_control)) return false;
  settings.group = to_lower(name) == "none" ? "" : name;
  return true;
}

std::optional<bool> parse_toggle(std::string_view text) {
  const std::string word = to_lower(trim(text));
  if (word == "1" || word == "on" || word == "true" || word == "yes") return true;
  if (word == "0" || word == "off" || word == "false" || word == "no") return false;
  return std::nullopt;
}

// YAML turns a bare off into false, so every spelling of off means the choice "off" or "never".
bool is_named(std::string_view choice, std::string_view text) {
  const std::optional<bool> toggle = parse_toggle(text);
  if (!toggle) return choice == replace_all(to_lower(trim(text)), "_", "-");
  return *toggle ? choice == "always" : choice == "off" || choice == "never";
}

template <auto Field, auto... Choices>
bool assign_name(Settings& settings, std::string_view text) {
  for (const auto choice : {Choices...}) {
    if (!is_named(name_of(choice), text)) continue;
    settings.*Field = choice;
    return true;
  }
  return false;
}

// Settings files of 0.1.0 can say extents, whose job auto now does safely.
bool assign_overlap(Settings& settings, std::string_view text) {
  return assign_name<&Settings::overlap, Overlap::automatic, Overlap::allocations, Overlap::off>(
      settings, is_named("extents", text) ? "auto" : text);
}

template <auto Field>
bool assign_toggle(Settings& settings, std::string_view text) {
  const auto on = parse_toggle(text);
  if (on) settings.*Field = *on;
  return on.has_value();
}

// Whoever writes SPILLWAY_LOG=1 does not mean a file named "1".
template <auto Field>
bool assign_path(Settings& settings, std::string_view text) {
  const std::string_view path = trim(text);
  const auto toggle = parse_toggle(path);
  if (toggle.value_or(false) || path.find('\0') != std::string_view::npos) return false;
  settings.*Field = toggle.has_value() || to_lower(path) == "none" ? "" : path;
  return true;
}

bool assign_run_dir(Settings& settings, std::string_view text) {
  const bool is_automatic = to_lower(trim(text)) == kAutomaticPath;
  return assign_path<&Settings::run_dir>(settings, is_automatic ? kAutomaticPath : text);
}

std::string text_of(const Size& size) { return format_size(size); }
std::string text_of(const std::vector<Size>& sizes) {
  std::string text;
  for (const Size& size : sizes) text += (text.empty() ? "" : ", ") + format_size(size);
  return text;
}
std::string text_of(Bytes bytes) { return format_bytes(bytes); }
std::string text_of(PolicyKind policy) { return name_of(policy); }
std::string text_of(Overlap overlap) { return name_of(overlap); }
std::string text_of(Turns turns) { return name_of(turns); }
std::string text_of(double number) { return fmt::format("{:g}", number); }
std::string text_of(bool on) { return on ? "on" : "off"; }
std::string text_of(const std::string& path) { return path.empty() ? "none" : path; }

template <auto Field>
std::string show(const Settings& settings) {
  return text_of(settings.*Field);
}

constexpr std::array kRows{
    SettingRow{"vram", Type::size,
               "The budget: the most device memory for the program's allocations. Contexts and "
               "modules come on top",
               "a size with a unit (8G, 7.5 GiB), up to 100% of the card, or auto; not 0. A list "
               "(8G,12G) gives each GPU its own",
               "what is free, less headroom", assign_budgets, show<&Settings::vram>},
    SettingRow{"limit", Type::size, "The most that the program may allocate; more is refused",
               "a size with a unit (64G), a percentage of the card (200%), or auto; not 0",
               "all that the device and the host hold", assign_size<&Settings::limit, is_limit>,
               show<&Settings::limit>},
    SettingRow{"size", Type::size,
               "The size of the card that the program is told; max is the limit. Allocations may "
               "exceed it",
               "a size with a unit (48G), a percentage of the card (200%), max, or auto; not 0",
               "the real card, or the budget if one is set",
               assign_size<&Settings::size, is_card_size>, show<&Settings::size>},
    SettingRow{"host", Type::size, "The most host RAM for pages",
               "a size with a unit (32G), up to 100% of RAM, or auto",
               "what is available, cgroup limits included, less a reserve",
               assign_size<&Settings::host, is_part>, show<&Settings::host>},
    SettingRow{"compress", Type::toggle, "Compress pages that leave the GPU, without loss",
               "on or off (also 1, 0, true, false, yes, no)", "",
               assign_toggle<&Settings::compress>, show<&Settings::compress>},
    SettingRow{"disk", Type::path, "A folder for the pages that RAM cannot hold", "a path, or none",
               "", assign_path<&Settings::disk>, show<&Settings::disk>},
    SettingRow{"disk_size", Type::size, "The most disk space for the pages of each GPU",
               "a size with a unit (200G), up to 100% of the free space, or auto; not 0",
               "90% of the free space", assign_size<&Settings::disk_size, is_budget>,
               show<&Settings::disk_size>},
    SettingRow{"headroom", Type::size, "Device memory left for the driver and the desktop",
               "a size with a unit (512M), under 100% of the card, or auto",
               "chosen for the card, with more if it drives a display",
               assign_size<&Settings::headroom, is_headroom>, show<&Settings::headroom>},
    SettingRow{"page", Type::size, "The largest page", "a power of two from 2M to 1G", "",
               assign_size<&Settings::page, is_page_size>, show<&Settings::page>},
    SettingRow{
        "policy", Type::name, "What decides which pages move", "learned, lru or first-fit", "",
        assign_name<&Settings::policy, PolicyKind::learned, PolicyKind::lru, PolicyKind::first_fit>,
        show<&Settings::policy>},
    SettingRow{
        "overlap", Type::name,
        "Which running kernels pages may move beside: with auto those of libraries that Spillway "
        "knows, with allocations all, and with off none",
        "auto, allocations or off", "", assign_overlap, show<&Settings::overlap>},
    SettingRow{"adapters", Type::toggle,
               "Use what Spillway knows of PyTorch, ggml, cuBLAS, cuDNN and XLA",
               "on or off (also 1, 0, true, false, yes, no)", "",
               assign_toggle<&Settings::adapters>, show<&Settings::adapters>},
    SettingRow{"poison", Type::toggle,
               "For tests: fill dropped memory with NaNs, so that a read of it shows",
               "on or off (also 1, 0, true, false, yes, no)", "", assign_toggle<&Settings::poison>,
               show<&Settings::poison>},
    SettingRow{"log", Type::path, "Where the event log goes; %p stands for the process id",
               "a path, or none", "", assign_path<&Settings::log>, show<&Settings::log>},
    SettingRow{"log_size", Type::size,
               "The most disk space for one process's log, and for its trace",
               "a size with a unit, from 64K up", "", assign_size<&Settings::log_size, is_log_size>,
               show<&Settings::log_size>},
    SettingRow{"trace", Type::path,
               "Where a trace for spillway replay goes; %p stands for the process id",
               "a path, or none", "", assign_path<&Settings::trace>, show<&Settings::trace>},
    SettingRow{"stacks", Type::toggle,
               "Record in the log where each allocation was made, for spillway leaks",
               "on or off (also 1, 0, true, false, yes, no)", "", assign_toggle<&Settings::stacks>,
               show<&Settings::stacks>},
    SettingRow{"weight", Type::number, "The share of a contended GPU's memory and time",
               "a number from 0.01 to 10000", "", assign_weight, show<&Settings::weight>},
    SettingRow{"guarantee", Type::size, "Device memory that other processes never take",
               "a size with a unit (4G), or up to 100% of the card", "",
               assign_size<&Settings::guarantee, is_guarantee>, show<&Settings::guarantee>},
    SettingRow{"group", Type::name,
               "A user's processes with the same group have one quota, and run together",
               "a name of up to 200 bytes, or none", "", assign_group, show<&Settings::group>},
    SettingRow{"turns", Type::name,
               "Whether processes that do not fit together take turns; auto does when it is faster",
               "auto, always or never", "",
               assign_name<&Settings::turns, Turns::automatic, Turns::always, Turns::never>,
               show<&Settings::turns>},
    SettingRow{"run_dir", Type::path,
               "The folder where processes find each other and publish their figures",
               "a path, auto, or none", "private to the user, under XDG_RUNTIME_DIR or /dev/shm",
               assign_run_dir, show<&Settings::run_dir>},
    SettingRow{"quiet", Type::toggle,
               "No line on stderr at the first spill, and no summary from spillway run",
               "on or off (also 1, 0, true, false, yes, no)", "", assign_toggle<&Settings::quiet>,
               show<&Settings::quiet>},
    SettingRow{"disable", Type::toggle, "Leave the program alone, whatever else is set",
               "on or off (also 1, 0, true, false, yes, no)", "", assign_toggle<&Settings::disable>,
               show<&Settings::disable>},
    SettingRow{"config", Type::path, "A TOML file to read in place of the user's",
               "a path, or none", "", assign_path<&Settings::config>, show<&Settings::config>},
};

}  // namespace

std::string SettingRow::variable() const { return std::string(kVariablePrefix) + to_upper(key); }

std::string SettingRow::flag() const { return "--" + replace_all(key, "_", "-"); }

std::string SettingRow::default_text() const {
  std::string text = show(Settings{});
  if (!default_meaning.empty()) text.append(" (").append(default_meaning).append(")");
  return text;
}

std::span<const SettingRow> settings_table() { return kRows; }

const SettingRow* find_setting(std::string_view key) {
  for (const SettingRow& row : kRows)
    if (row.key == key) return &row;
  return nullptr;
}

}  // namespace spillway
