// The trace of uses, as bytes. docs/replay.md lists each record's numbers.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace spillway::trace {

inline constexpr std::string_view kMagic = "SPWTRACE";
inline constexpr std::uint64_t kVersion = 1;

// The values are stored. Readers pass over kinds, and trailing numbers, that they do not know.
enum class Kind : std::uint8_t {
  end = 0,
  device = 1,
  card = 2,
  link = 3,
  allocate = 4,
  free = 5,
  create = 6,
  release = 7,
  reserve = 8,
  map = 9,
  unmap = 10,
  stored = 11,
  work = 12,
  forget_works = 13,
  launch = 14,
  timing = 15,
  writes = 16,
  wait = 17,
  discard = 18,
  reuse = 19,
  run = 20,  // a hash of the id of the `spillway run` that the process is under
  place_tensor = 21,
  allocate_tensor = 22,
  free_tensor = 23,
};

// Bits of a work's flags.
inline constexpr std::uint64_t kUnknownReach = 1;
inline constexpr std::uint64_t kLeadsToPointers = 2;
inline constexpr std::uint64_t kCopiesToHost = 4;
inline constexpr std::uint64_t kUnknownCode = 8;
inline constexpr std::uint64_t kHasOperands = 16;

inline constexpr double kTicksPerSecond = 1e7;
inline constexpr double kWholeShare = 100;

// LEB128: seven bits a byte, lowest first.
inline void append_number(std::string& bytes, std::uint64_t number) {
  for (; number >= 0x80; number >>= 7U) bytes += static_cast<char>(number | 0x80U);
  bytes += static_cast<char>(number);
}

// Empty if the bytes end first, or the number is too long.
inline std::optional<std::uint64_t> take_number(std::string_view& bytes) {
  std::uint64_t number = 0;
  for (unsigned shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<unsigned char>(bytes.front());
    bytes.remove_prefix(1);
    number |= std::uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return number;
  }
  return std::nullopt;
}

inline std::string header() {
  std::string bytes(kMagic);
  append_number(bytes, kVersion);
  return bytes;
}

inline void append_record(std::string& bytes, Kind kind, std::span<const std::uint64_t> numbers) {
  append_number(bytes, static_cast<std::uint64_t>(kind));
  append_number(bytes, numbers.size());
  for (const std::uint64_t number : numbers) append_number(bytes, number);
}

}  // namespace spillway::trace
