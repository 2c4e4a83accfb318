#pragma once

#include <string>
#include <vector>

namespace spillway::inspect {

// Cells hold raw text. Each renderer escapes it.
struct Table {
  struct Column {
    std::string heading;
    bool is_text = false;  // set to the left; figures go to the right
  };

  std::string title;
  std::vector<Column> columns;
  std::vector<std::vector<std::string>> rows;
};

// Without the title. Each line is indented by two spaces.
std::string table_as_text(const Table& table);

}  // namespace spillway::inspect
