// `spillway log`: the events that pass some filters, for people or as they were written.
#pragma once

#include <string>
#include <vector>

namespace spillway::inspect {

// As typed. Empty where a flag was not given.
struct LogRequest {
  std::string path;
  std::vector<std::string> events;
  std::string since;
  std::string until;
  std::string address;
  std::string allocation;
  bool follow = false;
  bool as_json = false;
};

int show_log(const LogRequest& request);

}  // namespace spillway::inspect
