// Chooses between the copy engine and the copy kernel for one direction, by timing real moves.
#pragma once

#include <array>
#include <cstdint>

#include "support/units.hpp"

namespace spillway {

enum class CopyMethod : std::uint8_t { engine, kernel };

class LinkMeter {
 public:
  CopyMethod choose(Bytes bytes, std::size_t pieces);
  // True if this settled or changed the best method.
  bool measured(CopyMethod method, Bytes bytes, std::size_t pieces, double seconds);

  [[nodiscard]] CopyMethod best() const { return best_; }
  // In bytes a second; zero until measured.
  [[nodiscard]] double rate(CopyMethod method) const { return rates_[static_cast<int>(method)]; }

 private:
  std::array<double, 2> rates_{};
  std::uint64_t chosen_ = 0;
  std::uint64_t samples_ = 0;
  CopyMethod best_ = CopyMethod::engine;
};

}  // namespace spillway
