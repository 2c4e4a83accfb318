// The page's pictures, as inline SVG. They share one time axis, and hold no text from the log.
#pragma once

#include <string>

#include "tools/report/report.hpp"

namespace spillway::inspect {

std::string memory_chart(const Timeline& timeline);
std::string residency_chart(const Timeline& timeline, Bytes cell_bytes);
std::string traffic_chart(const Timeline& timeline);
std::string stall_chart(const Timeline& timeline);

}  // namespace spillway::inspect
