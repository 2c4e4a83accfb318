#pragma once

#include <string>

#include "tools/logs/ledger.hpp"
#include "tools/logs/names.hpp"

namespace spillway::inspect {

// One line for people. `owner` may be null.
std::string event_as_text(const Event& event, const Allocation* owner, const Names& names);

}  // namespace spillway::inspect
