// `spillway leaks`.
#pragma once

#include <string>

namespace spillway::inspect {

struct LeaksRequest {
  std::string path;
  std::size_t top = 10;
  std::size_t depth = 8;
  bool as_json = false;
};

int show_leaks(const LeaksRequest& request);

}  // namespace spillway::inspect
