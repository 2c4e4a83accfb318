#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "support/base/units.hpp"

namespace spillway {

// A size as the user gave it. Only the pager knows the whole that a percentage is taken of.
struct Size {
  enum class Kind : std::uint8_t { automatic, bytes, percent, max };
  Kind kind = Kind::automatic;
  Bytes bytes = 0;
  double percent = 0;

  // Empty for `automatic` and `max`.
  [[nodiscard]] std::optional<Bytes> of(Bytes whole) const;
};

enum class PolicyKind : std::uint8_t { learned, lru, first_fit };
enum class Overlap : std::uint8_t { off, automatic, allocations };
enum class Turns : std::uint8_t { automatic, always, never };

const char* name_of(PolicyKind policy);
const char* name_of(Overlap overlap);
const char* name_of(Turns turns);

// `spillway run` sets these for Settings::run_id, Settings::run_logs and LoadedSettings::warned.
inline constexpr const char* kRunIdVariable = "SPILLWAY_INTERNAL_RUN";
inline constexpr const char* kRunLogsVariable = "SPILLWAY_INTERNAL_RUN_LOGS";
inline constexpr const char* kWarnedVariable = "SPILLWAY_INTERNAL_WARNED";

// The most for a log that the user did not ask for.
inline constexpr Bytes kLastRunLogSize = 32 * kMiB;

inline constexpr const char* kAutomaticPath = "auto";

struct Settings {
  std::vector<Size> vram{Size{}};  // percent of the card; one for all GPUs, or one each
  Size limit;                      // percent of the card; may exceed 100
  Size size;                       // percent of the card; may exceed 100, or be `max`
  Size host;                       // percent of RAM
  Size headroom;                   // percent of the card
  bool compress = false;
  std::string disk;
  Size disk_size;  // percent of the disk's free space
  Bytes page = 64 * kMiB;
  PolicyKind policy = PolicyKind::learned;
  Overlap overlap = Overlap::automatic;
  bool adapters = true;
  bool poison = false;
  std::string log;
  Bytes log_size = 256 * kMiB;
  std::string trace;
  bool stacks = false;
  double weight = 1;
  Size guarantee{.kind = Size::Kind::bytes};  // percent of the card
  std::string group;
  Turns turns = Turns::automatic;
  std::string run_dir = kAutomaticPath;
  bool quiet = false;
  bool disable = false;
  std::string config;  // read in place of the user's file

  // These are not settings. They are set only under `spillway run`.
  std::string run_id;            // "MICROSECONDS-PID": when the run began, and its first process
  std::string run_logs;          // the folder where `spillway report` looks for this run's logs
  bool log_is_last_run = false;  // no setting names a log, so it goes into that folder

  // GPUs past the end of a list have no budget of their own.
  [[nodiscard]] Size vram_for(std::size_t device) const;
};

}  // namespace spillway
