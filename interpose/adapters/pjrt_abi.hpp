// The few parts of PJRT's C interface, major version 0, through which JAX starts XLA.
#pragma once

#include <cstddef>
#include <cstdint>

namespace spillway::adapters::pjrt {

struct Option {
  enum Type : int { kText = 0, kFloat = 3, kBool = 4 };

  std::size_t struct_size = sizeof(Option);
  void* extensions = nullptr;
  const char* name = nullptr;
  std::size_t name_size = 0;
  Type type = kText;
  union {
    const char* text;
    float number;
    bool flag;
  } value{};
  std::size_t value_size = 1;  // the length of a text
};

// Both structures go on past these members.
struct CreateClientArguments {
  std::size_t struct_size;
  void* extensions;
  const Option* options;
  std::size_t option_count;
};

struct Api {
  std::size_t struct_size;
  void* extensions;
  std::size_t version_struct_size;
  void* version_extensions;
  std::int32_t major;
  std::int32_t minor;
  void* earlier_functions[10];  // NOLINT(modernize-avoid-c-arrays): C's layout
  void* (*create_client)(CreateClientArguments* arguments);  // returns an error, or null
};

inline constexpr std::size_t kVersionStructSize = 24;

}  // namespace spillway::adapters::pjrt
