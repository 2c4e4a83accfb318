// The copy engines. Like everything in this folder they are built without sanitizers: a GPU's
// accesses are not the program's, and checking them would make tests many times slower.
#pragma once

#include <cstdint>

namespace sim {

void copy_bytes(std::uint64_t to, std::uint64_t from, std::uint64_t bytes);

template <typename Element>
void set_elements(std::uint64_t address, Element value, std::uint64_t count);

}  // namespace sim
