// The SPILLWAY_SIM_ variables, read once.
#pragma once

#include <cstdint>
#include <string>

namespace sim {

inline constexpr int kMaxDevices = 8;

struct Options {
  std::uint64_t vram = std::uint64_t{4} << 30;
  std::uint64_t module_bytes = 0;
  std::uint64_t host_pool_bytes = 0;  // that an earlier run left in the driver's pool
  std::string card_file;
  int devices = 1;
  int driver_version = 13000;
  int capability = 0;  // such as 61. If it is set, a fat binary must have code for it
  bool no_rdma = false;
  bool broken_rdma = false;  // as under WSL2: it is claimed, but such frames get no access
  bool no_vmm = false;
  bool no_host_frames = false;
  bool unreadable_host_frames = false;
  std::string slow_symbol;
  std::string fail_symbol;
  std::uint64_t fail_nth = 0;
  int fail_result = 0;
  std::string error;  // about a bad value; cuInit prints it and fails
};

const Options& options();

}  // namespace sim
