// The report's wording, which the terminal and the page share.
#pragma once

#include "tools/output/table.hpp"
#include "tools/report/report.hpp"

namespace spillway::inspect {

struct Finding {
  std::string label;
  std::string figure;
  std::string detail;
};

std::string headline_of(const Report& report);
std::vector<Finding> findings_of(const Report& report);
// Those that have rows.
std::vector<Table> tables_of(const Report& report);

}  // namespace spillway::inspect
