#include "tools/live/targets.hpp"

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <csignal>
#include <thread>
#include <utility>

#include <fmt/format.h>

#include "tools/logs/json_line.hpp"
#include "tools/output/terminal.hpp"

namespace spillway::inspect {
namespace {

// A process publishes within half a second of its first context.
constexpr int kLooksForTarget = 8;
constexpr auto kBetweenLooks = std::chrono::milliseconds(100);
constexpr int kMostAncestors = 64;

pid_t parent_of(pid_t pid) {
  const std::string status = read_file(fmt::format("/proc/{}/status", pid)).value_or("");
  const std::string_view label = "\nPPid:";
  const std::size_t at = status.find(label);
  return at == std::string::npos ? 0 : std::atoi(&status[at + label.size()]);
}

bool descends_from(pid_t pid, pid_t ancestor) {
  for (int step = 0; step < kMostAncestors && pid > 0 && pid != ancestor; ++step)
    pid = parent_of(pid);
  return pid == ancestor;
}

std::vector<Target> published_processes(const Settings& settings) {
  std::vector<Target> all;
  for (const RunFolder& folder : run_folders(settings, process_environment())) {
    for (const PublishedStatus& status : read_statuses(folder)) {
      JsonLine line;
      line.parse(std::string_view(status.text).substr(0, status.text.find('\n')));
      all.push_back({status, status.pid != 0 ? status.pid : line.count("pid").value_or(0),
                     std::string(line.text("program")), std::string(line.text("group")),
                     line.count("uid").value_or(0)});
    }
  }
  return all;
}

std::vector<Target> meant_by(pid_t pid, const std::vector<Target>& all) {
  std::vector<Target> meant;
  const auto try_all = [&](auto is_meant) {
    if (meant.empty()) std::ranges::copy_if(all, std::back_inserter(meant), is_meant);
  };
  try_all([&](const Target& it) { return it.status.pid == pid; });
  try_all([&](const Target& it) { return descends_from(it.status.pid, pid); });
  if (!meant.empty()) return meant;
  // As `spillway status` shows those of other PID namespaces.
  try_all([&](const Target& it) { return std::cmp_equal(it.pid, pid); });
  if (meant.size() > 1)
    throw std::runtime_error(fmt::format(
        "processes in several PID namespaces have the id {}; run this beside the one meant", pid));
  return meant;
}

}  // namespace

std::vector<Target> find_targets(std::string_view pid, const Settings& settings, Scope scope) {
  pid_t number = 0;
  const auto [end, error] = std::from_chars(pid.begin(), pid.end(), number);
  if (error != std::errc{} || end != pid.end() || number <= 0)
    throw UsageError(fmt::format("\"{}\" is no process id; spillway status lists them", pid));

  for (int look = 1;; ++look) {
    std::vector<Target> all = published_processes(settings);
    const std::vector<Target> meant = meant_by(number, all);
    std::erase_if(all, [&](const Target& it) {
      return std::ranges::none_of(meant, [&](const Target& one) {
        return it.status.path == one.status.path ||
               (scope == Scope::with_groups && !one.group.empty() && it.group == one.group &&
                it.user == one.user);
      });
    });
    if (!all.empty()) return all;
    if (::kill(number, 0) != 0)
      throw std::runtime_error(
          errno == EPERM
              ? fmt::format("{} is another user's; only its owner or root may control it", number)
              : fmt::format("there is no process {}", number));
    if (look == kLooksForTarget)
      throw std::runtime_error(fmt::format(
          "{} is not paged, has no context yet, or uses another --run-dir; see spillway status",
          number));
    std::this_thread::sleep_for(kBetweenLooks);
  }
}

}  // namespace spillway::inspect
