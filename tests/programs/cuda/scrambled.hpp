#pragma once

#include <cstdint>

#include "kernels/abi.hpp"

// Neighbouring numbers give unrelated words.
SPILLWAY_PORTABLE inline std::uint32_t scrambled(std::uint64_t number) {
  number *= 0x9e3779b97f4a7c15;
  return static_cast<std::uint32_t>(((number ^ (number >> 32)) * 0xd6e8feb86659fd93) >> 32);
}
