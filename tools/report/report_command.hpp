// `spillway report`.
#pragma once

#include <string>

namespace spillway::inspect {

struct ReportRequest {
  std::string path;
  std::string page;  // where the HTML goes, if anywhere
  std::size_t top = 10;
  bool as_json = false;
};

int show_report(const ReportRequest& request);

}  // namespace spillway::inspect
