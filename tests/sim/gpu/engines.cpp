// Plain loops, because sanitizers intercept memcpy and memset.
#include "tests/sim/gpu/engines.hpp"

namespace sim {

void copy_bytes(std::uint64_t to, std::uint64_t from, std::uint64_t bytes) {
  auto* destination = reinterpret_cast<char*>(to);
  const auto* source = reinterpret_cast<const char*>(from);
  for (std::uint64_t i = 0; i < bytes; ++i) destination[i] = source[i];
}

template <typename Element>
void set_elements(std::uint64_t address, Element value, std::uint64_t count) {
  for (std::uint64_t i = 0; i < count; ++i) reinterpret_cast<Element*>(address)[i] = value;
}

template void set_elements(std::uint64_t, std::uint8_t, std::uint64_t);
template void set_elements(std::uint64_t, std::uint16_t, std::uint64_t);
template void set_elements(std::uint64_t, std::uint32_t, std::uint64_t);

}  // namespace sim
