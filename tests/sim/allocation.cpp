// Ordinary device memory and pinned host memory.
#include "tests/sim/capture.hpp"
#include "tests/sim/entry.hpp"
#include "tests/sim/regions.hpp"

namespace sim {
namespace {

void memory_info(std::size_t* free, std::size_t* total) {
  if (free != nullptr) *free = free_bytes(current_context().device);
  if (total != nullptr) *total = options().vram;
}

void allocate(CUdeviceptr* address, std::size_t bytes) {
  require(address != nullptr && bytes > 0);
  refuse_if_unsafe();
  *address = allocate_region(bytes, current_context().device);
}

void allocate_pitched(CUdeviceptr* address, std::size_t* pitch, std::size_t width,
                      std::size_t height, unsigned element_bytes) {
  require(pitch != nullptr && (element_bytes == 4 || element_bytes == 8 || element_bytes == 16));
  std::size_t bytes = 0;
  require(!__builtin_mul_overflow(round_up(width, 512), height, &bytes), CUDA_ERROR_OUT_OF_MEMORY);
  allocate(address, bytes);
  *pitch = round_up(width, 512);
}

const Region& region_starting_at(CUdeviceptr address, Region::Kind kind) {
  const Region* region = region_at(address);
  require(region != nullptr && region->base == address && region->kind == kind);
  return *region;
}

void release_region(CUdeviceptr address, Region::Kind kind) {
  if (address == 0) return;
  const Context& owner = *region_starting_at(address, kind).context;
  refuse_if_unsafe();
  wait_for(all_work(owner));
  regions().erase(address);
}

void free_device(CUdeviceptr address) { release_region(address, Region::Kind::allocation); }
void free_pinned(void* pointer) { release_region(address_of(pointer), Region::Kind::pinned); }

void allocate_in_stream(CUdeviceptr* address, std::size_t bytes, CUstream handle) {
  const auto stream = stream_of(handle);
  require(!stream->capture, CUDA_ERROR_NOT_SUPPORTED);
  require(address != nullptr);
  *address = bytes == 0 ? 0 : allocate_region(bytes, stream->context->device);
}

void free_in_stream(CUdeviceptr address, CUstream handle) {
  const auto stream = stream_of(handle);
  require(!stream->capture, CUDA_ERROR_NOT_SUPPORTED);
  if (address == 0) return;
  region_starting_at(address, Region::Kind::allocation);
  submit(stream, [address] {
    const std::lock_guard held(the<DriverLock>().mutex);
    regions().erase(address);
  });
}

void allocate_pinned(void** pointer, std::size_t bytes) {
  require(pointer != nullptr);
  refuse_if_unsafe();
  *pointer = bytes == 0 ? nullptr : pointer_to(allocate_region(bytes, kHost));
}

void register_pinned(void* pointer, std::size_t bytes) {
  require(pointer != nullptr && bytes > 0);
  const CUdeviceptr base = address_of(pointer);
  require(region_at(base) == nullptr, CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
  regions().emplace(base, Region{Region::Kind::pinned, base, bytes, kHost, &current_context(),
                                 std::make_shared<Charge>(kHost, bytes)});
}

void pinned_device_pointer(CUdeviceptr* address, void* pointer) {
  const Region* region = region_at(address_of(pointer));
  require(region != nullptr && region->kind == Region::Kind::pinned);
  output(address) = address_of(pointer);
}

}  // namespace

SIM_ENTRY("cuMemGetInfo", "_v2", 3020, context, memory_info)
SIM_ENTRY("cuMemAlloc", "_v2", 3020, context, allocate)
SIM_ENTRY("cuMemAllocPitch", "_v2", 3020, context, allocate_pitched)
SIM_ENTRY("cuMemFree", "_v2", 3020, init, free_device)
SIM_PTSZ("cuMemAllocAsync", "", 11020, allocate_in_stream)
SIM_PTSZ("cuMemFreeAsync", "", 11020, free_in_stream)
SIM_ENTRY("cuMemAllocHost", "_v2", 3020, context, allocate_pinned)
SIM_ENTRY("cuMemHostAlloc", "", 2020, context, allocate_pinned)
SIM_ENTRY("cuMemFreeHost", "", 2000, init, free_pinned)
SIM_ENTRY("cuMemHostRegister", "", 4000, context, register_pinned)
SIM_ENTRY("cuMemHostRegister", "_v2", 6050, context, register_pinned)
SIM_ENTRY("cuMemHostUnregister", "", 4000, context, free_pinned)
SIM_ENTRY("cuMemHostGetDevicePointer", "_v2", 3020, context, pinned_device_pointer)

}  // namespace sim
