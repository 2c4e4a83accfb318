#pragma once

#include <cstdint>

// How many words were found wrong, and the first of them.
struct Mismatch {
  unsigned count;
  std::uint32_t found;
  std::uint32_t expected;
  std::uint64_t address;
};
