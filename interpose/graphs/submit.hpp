#pragma once

#include "pager/process/process.hpp"

namespace spillway::graphs {

// Submits each enabled step through the hook that the program's own call would have met.
CUresult submit_steps(Process& process, GraphSteps& steps, CUstream stream);

}  // namespace spillway::graphs
