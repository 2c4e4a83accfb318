// Chooses between the copy engine and the copy kernel for one direction, by timing real moves.
#pragma once

#include <cstddef>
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
  // Of the best method, in bytes a second; zero until measured.
  [[nodiscard]] double rate() const { return rate_; }
  // The kernel's rate over the engine's.
  [[nodiscard]] double kernel_gain() const { return kernel_gain_; }

 private:
  double rate_ = 0;
  double kernel_gain_ = 1;
  std::uint64_t chosen_ = 0;
  std::uint64_t trials_ = 0;
  CopyMethod best_ = CopyMethod::engine;
};

}  // namespace spillway
