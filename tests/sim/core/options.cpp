#include "tests/sim/core/options.hpp"

#include <cuda.h>

#include <cctype>
#include <cstdlib>
#include <sstream>
#include <string_view>

namespace sim {
namespace {

std::string variable(const std::string& name) {
  const char* value = std::getenv(("SPILLWAY_SIM_" + name).c_str());
  return value == nullptr ? "" : value;
}

bool switched_on(const std::string& name) {
  const std::string value = variable(name);
  return !value.empty() && value != "0";
}

// Zero for anything that is not a size.
std::uint64_t parse_size(const std::string& text) {
  std::istringstream words(text);
  double number = 0;
  char unit = 'B';
  words >> number >> unit;
  const auto power = std::string_view("BKMGT").find(static_cast<char>(std::toupper(unit)));
  if (power == std::string_view::npos || number < 0 || number > 1e15) return 0;
  return static_cast<std::uint64_t>(number * static_cast<double>(1ULL << (10 * power)));
}

void parse_failure(const std::string& text, Options& options) {
  std::istringstream fields(text);
  std::getline(fields, options.fail_symbol, ':');
  if (!(fields >> options.fail_nth)) options.error = "SPILLWAY_SIM_FAIL must be SYMBOL:N[:CODE]";
  options.fail_result = CUDA_ERROR_OUT_OF_MEMORY;
  if (fields.get() == ':') fields >> options.fail_result;
}

Options read_options() {
  Options read;
  if (const auto text = variable("VRAM"); !text.empty()) read.vram = parse_size(text);
  if (read.vram == 0) read.error = "SPILLWAY_SIM_VRAM must be a size, such as 256M";
  if (const auto text = variable("DEVICES"); !text.empty()) {
    std::istringstream(text) >> read.devices;
  }
  if (read.devices < 1 || read.devices > kMaxDevices) {
    read.error = "SPILLWAY_SIM_DEVICES must be from 1 to " + std::to_string(kMaxDevices);
  }
  if (const auto text = variable("DRIVER_VERSION"); !text.empty()) {
    std::istringstream(text) >> read.driver_version;
  }
  if (read.driver_version < 11030) read.error = "SPILLWAY_SIM_DRIVER_VERSION must be 11030 or more";
  if (const auto text = variable("FAIL"); !text.empty()) parse_failure(text, read);
  read.module_bytes = parse_size(variable("MODULE"));
  read.host_pool_bytes = parse_size(variable("HOST_POOL"));
  std::istringstream(variable("CAPABILITY")) >> read.capability;
  read.no_rdma = switched_on("NO_RDMA");
  read.broken_rdma = switched_on("BROKEN_RDMA");
  read.slow_symbol = variable("SLOW");
  read.card_file = variable("CARD");
  read.no_vmm = switched_on("NO_VMM");
  read.no_host_frames = switched_on("NO_HOST_FRAMES");
  read.unreadable_host_frames = switched_on("UNREADABLE_HOST_FRAMES");
  return read;
}

}  // namespace

const Options& options() {
  static const auto* const kOptions = new Options(read_options());
  return *kOptions;
}

}  // namespace sim
