// Seeded data of the kinds that programs keep on a GPU, for tests and measurements.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <random>
#include <span>

namespace samples {

enum class Kind : std::uint8_t { bf16, fp16, fp32, noise };

// Cut short, not rounded.
inline std::uint32_t fp16_of(float value) {
  const std::uint32_t sign = std::signbit(value) ? 0x8000 : 0;
  const float size = std::abs(value);
  if (size < 0x1p-14F) return sign | static_cast<std::uint32_t>(size * 0x1p24F);
  return sign | ((std::bit_cast<std::uint32_t>(size) >> 13U) - (112U << 10U));
}

// Floats are normally distributed, as a model's weights are at first.
inline void fill(std::span<std::uint32_t> words, Kind kind, unsigned seed,
                 float deviation = 0.02F) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal(0, deviation);
  const auto next = [&]() -> std::uint32_t {
    if (kind == Kind::noise) return random();
    if (kind == Kind::fp16) return fp16_of(normal(random));
    return std::bit_cast<std::uint32_t>(normal(random)) >> (kind == Kind::bf16 ? 16U : 0U);
  };
  for (std::uint32_t& word : words) {
    word = next();
    if (kind == Kind::bf16 || kind == Kind::fp16) word |= next() << 16U;
  }
}

}  // namespace samples
