#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include <fmt/format.h>

#include "support/base/host_memory.hpp"
#include "support/base/text.hpp"
#include "support/run/run_folder.hpp"
#include "support/settings/adapter_names.hpp"
#include "tools/doctor/check.hpp"

namespace spillway::inspect {
namespace {

using Verdict = Check::Verdict;

constexpr Bytes kLittleRam = 2 * kGiB;

Check check_settings(const LoadedSettings& loaded) {
  if (!loaded.errors.empty())
    return {"settings", Verdict::failed, loaded.errors.front(),
            "correct it; until then, CUDA does not start under Spillway"};
  if (loaded.settings.disable)
    return {"settings", Verdict::warning,
            "Spillway is switched off by " + loaded.sources.at("disable"), "remove that setting"};
  if (!loaded.warnings.empty())
    return {"settings", Verdict::warning, loaded.warnings.front(), "correct or remove it"};
  return {"settings", Verdict::ok, "valid"};
}

Check check_adapters(const Settings& settings) {
  if (!settings.adapters)
    return {"adapters", Verdict::warning,
            "off, so dead memory is copied and pages move between kernels",
            "set SPILLWAY_ADAPTERS=on"};
  std::string names;
  for (const auto& [library, knows] : kAdapterNames)
    names += fmt::format("{}{} {}", names.empty() ? "" : ", ", library, knows);
  return {"adapters", Verdict::ok, names};
}

Check check_ram(const Settings& settings, const HostMemory::Figures& ram) {
  const Bytes available = ram.available;
  std::string finding =
      fmt::format("{} of {} available", format_bytes(available), format_bytes(ram.total));
  if (ram.driver_pool != 0)
    finding += fmt::format(", with about {} in the driver's pool", format_bytes(ram.driver_pool));
  if (available < kLittleRam)
    return {"RAM", Verdict::warning, finding,
            "what does not fit on the GPU is pinned in RAM; free some, or raise the memory limit"};
  if (const auto chosen = settings.host.of(ram.total); chosen > available)
    return {"RAM", Verdict::warning, finding + ", and SPILLWAY_HOST is " + format_bytes(*chosen),
            "free some RAM; pages get only what is available"};
  return {"RAM", Verdict::ok, finding};
}

Check check_cgroup(Bytes allowed, Bytes installed) {
  if (allowed >= installed) return {"cgroup", Verdict::ok, "no memory limit"};
  const std::string finding = fmt::format("memory is limited to {} of the machine's {}",
                                          format_bytes(allowed), format_bytes(installed));
  if (allowed >= 2 * kLittleRam) return {"cgroup", Verdict::ok, finding};
  return {"cgroup", Verdict::warning, finding,
          "raise the limit (docker --memory, systemd's MemoryMax, Slurm's --mem)"};
}

Check check_wsl(const std::string& root) {
  const std::string kernel = to_lower(read_file(root + "/proc/sys/kernel/osrelease").value_or(""));
  if (kernel.find("microsoft") == std::string::npos) return {"WSL2", Verdict::ok, "no"};
  return {"WSL2", Verdict::warning, "yes; Windows may cap pinned memory below the RAM shown",
          "raise memory= in .wslconfig, and lower SPILLWAY_HOST if allocations are refused"};
}

Check check_run_folder(const Settings& settings) {
  const std::vector<RunFolder> folders = run_folders(settings, process_environment());
  if (folders.empty()) return {"run folder", Verdict::ok, "none, by choice"};
  const std::string text = fmt::format("{{\"version\":{}}}\n", kStatusVersion);
  const int error = StatusFile(folders.front()).publish(text);
  if (error == 0) return {"run folder", Verdict::ok, folders.front().path};
  return {"run folder", Verdict::warning,
          fmt::format("cannot write to {}: {}", folders.front().path, error_text(error)),
          "set SPILLWAY_RUN_DIR to a folder of your own, or status will show no process"};
}

}  // namespace

Checks check_machine(const LoadedSettings& loaded, const std::string& root) {
  const HostMemory::Figures ram = HostMemory(root).measure();
  return {check_settings(loaded),
          check_ram(loaded.settings, ram),
          check_cgroup(ram.total, ram.installed),
          check_wsl(root),
          check_run_folder(loaded.settings),
          check_adapters(loaded.settings)};
}

Check check_numa(int node, const std::string& root) {
  std::error_code absent;
  int nodes = 0;
  for (const auto& entry :
       std::filesystem::directory_iterator(root + "/sys/devices/system/node", absent))
    if (entry.path().filename().string().starts_with("node")) ++nodes;
  if (nodes <= 1) return {"NUMA", Verdict::ok, "one node"};
  if (node < 0)
    return {"NUMA", Verdict::warning,
            fmt::format("{} nodes, and the driver does not say which is nearest", nodes),
            "find the GPU's with nvidia-smi topo -m, and start programs with numactl --preferred"};

  const std::string status = read_file(root + "/proc/self/status").value_or("");
  constexpr std::string_view kKey = "Mems_allowed_list:";
  bool is_allowed = true;
  for (const std::string_view line : split(status, '\n')) {
    if (!line.starts_with(kKey)) continue;
    is_allowed =
        std::ranges::any_of(split(line.substr(kKey.size()), ','), [&](std::string_view range) {
          const std::string last(range.substr(range.find('-') + 1));
          return std::atoi(std::string(range).c_str()) <= node && node <= std::atoi(last.c_str());
        });
  }
  const std::string finding = fmt::format("nearest to node {} of {}", node, nodes);
  if (is_allowed) return {"NUMA", Verdict::ok, finding};
  return {"NUMA", Verdict::warning, finding + ", whose memory this process may not use",
          fmt::format("add node {} to the job's cpuset.mems (docker --cpuset-mems)", node)};
}

}  // namespace spillway::inspect
