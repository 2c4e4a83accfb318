// The part of NVML that tells of memory and processes, declared here because not every toolkit has
// nvml.h.
#pragma once

enum NvmlResult {
  kNvmlSuccess = 0,
  kNvmlUninitialized = 1,
  kNvmlInvalidArgument = 2,
  kNvmlNotSupported = 3,
  kNvmlNotFound = 6,
  kNvmlInsufficientSize = 7,
  kNvmlVersionMismatch = 25
};

struct NvmlCard;

// `used` includes what the driver reserves.
struct NvmlMemory {
  unsigned long long total, free, used;
};

struct NvmlMemoryV2 {
  unsigned version;
  unsigned long long total, reserved, free, used;
};
inline constexpr unsigned kNvmlMemoryV2 = sizeof(NvmlMemoryV2) | 2U << 24;

struct NvmlUtilization {
  unsigned gpu, memory;
};

struct NvmlProcess {
  unsigned pid;
  unsigned long long used_bytes;
  unsigned gpu_instance, compute_instance;
};

#pragma GCC visibility push(default)
extern "C" {
NvmlResult nvmlInit_v2();
NvmlResult nvmlInitWithFlags(unsigned flags);
NvmlResult nvmlShutdown();
NvmlResult nvmlDeviceGetCount_v2(unsigned* count);
NvmlResult nvmlDeviceGetHandleByIndex_v2(unsigned index, NvmlCard** card);
NvmlResult nvmlDeviceGetHandleByUUID(const char* uuid, NvmlCard** card);
NvmlResult nvmlDeviceGetIndex(NvmlCard* card, unsigned* index);
NvmlResult nvmlDeviceGetUUID(NvmlCard* card, char* uuid, unsigned capacity);
NvmlResult nvmlDeviceGetMemoryInfo(NvmlCard* card, NvmlMemory* memory);
NvmlResult nvmlDeviceGetMemoryInfo_v2(NvmlCard* card, NvmlMemoryV2* memory);
NvmlResult nvmlSystemGetDriverVersion(char* version, unsigned capacity);
NvmlResult nvmlDeviceGetName(NvmlCard* card, char* name, unsigned capacity);
NvmlResult nvmlDeviceGetUtilizationRates(NvmlCard* card, NvmlUtilization* rates);
NvmlResult nvmlDeviceGetMigMode(NvmlCard* card, unsigned* current, unsigned* pending);
NvmlResult nvmlDeviceGetVirtualizationMode(NvmlCard* card, unsigned* mode);
NvmlResult nvmlDeviceGetComputeRunningProcesses_v3(NvmlCard* card, unsigned* count,
                                                   NvmlProcess* processes);
}
#pragma GCC visibility pop
