#include "support/units.hpp"

#include <array>
#include <cmath>

#include <fmt/format.h>

namespace spillway {

std::string format_bytes(Bytes bytes) {
  static constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  const auto to_hundredths = [](double value) { return std::round(value * 100) / 100; };
  auto value = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; to_hundredths(value) >= 1024; ++unit) value /= 1024;
  return fmt::format("{:g} {}", to_hundredths(value), kUnits.at(unit));
}

}  // namespace spillway
