#pragma once

#include "tests/sim/gpu/twins.hpp"
#include "tests/sim/state.hpp"

namespace sim {

// Launches take a CUkernel as well as a CUfunction.
const Twin& launchable(CUfunction handle);

}  // namespace sim
