// NVML's memory calls, which describe the same card as CUDA's. They need no cuInit.
#pragma once

namespace spillway::nvml {

// Null if this name is not hooked.
void* hook_for(const char* name);
// Null if NVML is not loaded; this never loads it.
void* symbol(const char* name);

}  // namespace spillway::nvml
