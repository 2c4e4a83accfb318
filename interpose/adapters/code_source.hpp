// What an adapter is told about GPU code that the program loads.
#pragma once

#include <optional>
#include <string_view>

#include "support/settings/adapter_names.hpp"

namespace spillway::adapters {

// File names, without folders.
struct CodeSource {
  std::string_view holder;  // the library that the image lies in; empty if it was made at run time
  std::string_view loader;  // the library that called the driver

  [[nodiscard]] std::string_view library() const { return holder.empty() ? loader : holder; }
};

// The adapter, if any, that knows that the code's kernels reach only the allocations that their
// arguments point into, or else get a table of pointers as an argument from their first launches
// on.
std::optional<Adapter> adapter_for(const CodeSource& source);

}  // namespace spillway::adapters
