// The shared libraries in the process. The paths stay valid for as long as those stay loaded.
#pragma once

#include <string_view>

namespace spillway {

// Null if the address is in none, as on the heap. The program's own path is empty.
const char* library_holding(const void* address);
// The path of the `index`th library whose file name contains `part`. Null if there is none.
const char* library_named(std::string_view part, int index);

// The file name of the nearest library on this thread's stack that is not Spillway, and whose name
// does not start with `skipped`. Empty if the stack cannot be followed that far.
std::string_view calling_library(std::string_view skipped);

inline std::string_view file_name_of(std::string_view path) {
  return path.substr(path.rfind('/') + 1);
}

}  // namespace spillway
