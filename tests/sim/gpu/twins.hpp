// A twin is the CPU function that runs in place of the kernel of the same name.
#pragma once

#include <span>
#include <string_view>
#include <vector>

namespace sim {

struct Twin {
  struct Parameter {
    std::size_t offset, bytes;
  };

  std::string_view name;
  std::vector<Parameter> parameters;
  std::size_t parameter_bytes;
  void (*run)(const Twin& twin, const void* arguments);
};

const Twin* find_twin(std::string_view name);

// A __device__ variable's bytes, or none.
std::span<std::byte> find_twin_global(std::string_view name);

}  // namespace sim
