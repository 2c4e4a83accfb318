// Reads a trace as far as it is whole and makes sense.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "pager/work/work.hpp"
#include "support/log/trace_format.hpp"

namespace spillway {

struct TracedWork {
  Work work;
  bool leads_to_pointers = false;
  bool is_unknown_code = false;
};

struct TracedLaunch {
  std::size_t work = 0;
  double seconds_before = 0;      // that the program took since its last call
  double seconds_inside = 0;      // the gate and the driver
  std::optional<double> seconds;  // on the GPU
  double host_fraction = 0;
};

// A launch's `first` is its place among the launches. For the rest, see docs/replay.md.
struct TracedEvent {
  trace::Kind kind;
  std::uint64_t first = 0;
  std::uint64_t second = 0;
  bool is_for_cache = false;  // it makes pages on which a framework's cache will put tensors
};

struct DeviceTrace {
  Bytes budget = 0;
  Bytes peak_bytes = 0;
  double memory_rate = 0;
  std::optional<double> link_rate;
  std::vector<TracedEvent> events;
  std::vector<TracedWork> works;
  std::vector<TracedLaunch> launches;
  // For a kernel and its number of pointers: which of them it was ever seen to write through.
  std::map<std::pair<std::uint64_t, std::size_t>, std::vector<bool>> writes;
};

struct Trace {
  std::map<std::uint64_t, DeviceTrace> devices;
  std::string damage;  // why the reading stopped early, if it did
};

// Both throw std::runtime_error if this is no trace, or one of a newer version.
Trace parse_trace(std::string_view bytes);
// Checks the header before it reads the rest.
Trace read_trace_file(const std::string& path);

}  // namespace spillway
