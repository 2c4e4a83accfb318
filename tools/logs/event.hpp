// A line of the event log, checked. See docs/log.md.
#pragma once

#include <string>
#include <vector>

#include "support/base/units.hpp"
#include "tools/logs/json_line.hpp"

namespace spillway::inspect {

// X(name, the field that holds its address, if it must have one and `bytes`)
#define SPILLWAY_EVENTS(X)      \
  X(stall, "")                  \
  X(in_place, "")               \
  X(time, "")                   \
  X(wait, "")                   \
  X(evict, "address")           \
  X(fetch, "address")           \
  X(prefetch, "address")        \
  X(alloc, "address")           \
  X(free, "address")            \
  X(on_host, "address")         \
  X(unused_prefetch, "address") \
  X(pool_alloc, "address")      \
  X(pool_free, "address")       \
  X(map, "address")             \
  X(unmap, "address")           \
  X(unpaged_alloc, "id")        \
  X(unpaged_free, "id")         \
  X(move_failed, "address")     \
  X(escape, "address")          \
  X(park, "address")            \
  X(unpark, "address")          \
  X(read_failed, "address")     \
  X(write_failed, "address")    \
  X(no_room, "")                \
  X(disk, "")                   \
  X(start, "")                  \
  X(device, "")                 \
  X(unpaged, "")                \
  X(budget, "")                 \
  X(kernel, "")                 \
  X(stack, "")                  \
  X(module, "")                 \
  X(opaque, "")                 \
  X(graph, "")                  \
  X(code, "")                   \
  X(write_ahead, "address")     \
  X(timeout, "")                \
  X(link, "")                   \
  X(thrashing, "")              \
  X(forecast, "")               \
  X(out_of_memory, "")          \
  X(size_reached, "")           \
  X(gpu_error, "")              \
  X(dropped, "")                \
  X(summary, "")

#define SPILLWAY_ENUMERATOR(name, address) name,
enum class Kind : std::uint8_t { SPILLWAY_EVENTS(SPILLWAY_ENUMERATOR) unknown };
#undef SPILLWAY_ENUMERATOR

std::vector<std::string> event_names();

struct Event {
  Kind kind = Kind::unknown;
  std::string_view name;
  double t = 0;
  bool is_recap = false;  // it happened at `since`, in a part that is gone
  double since = 0;
  DeviceAddress address = 0;
  Bytes bytes = 0;
  std::string_view line;
  JsonLine fields;

  // Fills the rest from `fields`. Returns what is wrong with them, or nothing.
  std::string interpret();

  [[nodiscard]] bool is_arrival() const { return kind == Kind::fetch || kind == Kind::prefetch; }
  [[nodiscard]] bool is_move() const { return kind == Kind::evict || is_arrival(); }
  // Zero if the field is absent.
  [[nodiscard]] std::uint64_t count(std::string_view field) const {
    return fields.count(field).value_or(0);
  }
  // How long it took; never longer than the log has run.
  [[nodiscard]] double seconds() const;
};

}  // namespace spillway::inspect
