#include "interpose/unpaged.hpp"

#include <algorithm>

namespace spillway::unpaged {
namespace {

void add_off_device(Process& process, const char* kind, DeviceAddress address, Bytes bytes) {
  if (bytes == 0) return;
  process.foreign.add({address, bytes});
  process.add_unpaged(address,
                      {.kind = kind, .bytes = bytes, .context = current_context(process.driver)});
}

Bytes bytes_of(const CUDA_ARRAY3D_DESCRIPTOR& shape) {
  if ((shape.Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)) != 0) return 0;
  Bytes element = 1;
  for (const auto format :
       {CU_AD_FORMAT_UNSIGNED_INT16, CU_AD_FORMAT_SIGNED_INT16, CU_AD_FORMAT_HALF}) {
    if (shape.Format == format) element = 2;
  }
  for (const auto format :
       {CU_AD_FORMAT_UNSIGNED_INT32, CU_AD_FORMAT_SIGNED_INT32, CU_AD_FORMAT_FLOAT}) {
    if (shape.Format == format) element = 4;
  }
  return element * shape.NumChannels * shape.Width * std::max<Bytes>(shape.Height, 1) *
         std::max<Bytes>(shape.Depth, 1);
}

CUresult add_array(Process& process, Bytes bytes, auto* array, auto create) {
  SPILLWAY_TRY(process.with_room(bytes, create));
  process.add_unpaged(key_of(*array), {"array", bytes, device_of(process.driver, nullptr),
                                       current_context(process.driver)});
  return CUDA_SUCCESS;
}

}  // namespace

CUresult allocate_host(Process& process, Real<PFN_cuMemAllocHost_v3020> real, void** address,
                       size_t bytes) {
  SPILLWAY_TRY(real(address, bytes));
  if (address != nullptr) add_off_device(process, "pinned", key_of(*address), bytes);
  return CUDA_SUCCESS;
}

CUresult allocate_host_with_flags(Process& process, Real<PFN_cuMemHostAlloc_v2020> real,
                                  void** address, size_t bytes, unsigned flags) {
  SPILLWAY_TRY(real(address, bytes, flags));
  if (address != nullptr) add_off_device(process, "pinned", key_of(*address), bytes);
  return CUDA_SUCCESS;
}

CUresult register_host(Process& process, Real<PFN_cuMemHostRegister_v6050> real, void* address,
                       size_t bytes, unsigned flags) {
  SPILLWAY_TRY(real(address, bytes, flags));
  add_off_device(process, "pinned", key_of(address), bytes);
  return CUDA_SUCCESS;
}

// What of it is on the device at any time shows in the card's free memory, which the budget
// follows.
CUresult allocate_managed(Process& process, Real<PFN_cuMemAllocManaged_v6000> real,
                          CUdeviceptr* address, size_t bytes, unsigned flags) {
  SPILLWAY_TRY(real(address, bytes, flags));
  if (address != nullptr) add_off_device(process, "managed", *address, bytes);
  return CUDA_SUCCESS;
}

CUresult create_array(Process& process, Real<PFN_cuArrayCreate_v3020> real, CUarray* array,
                      const CUDA_ARRAY_DESCRIPTOR* shape) {
  if (shape == nullptr) return real(array, shape);
  const Bytes bytes = bytes_of({shape->Width, shape->Height, 0, shape->Format, shape->NumChannels});
  return add_array(process, bytes, array, [&] { return real(array, shape); });
}

CUresult create_array_3d(Process& process, Real<PFN_cuArray3DCreate_v3020> real, CUarray* array,
                         const CUDA_ARRAY3D_DESCRIPTOR* shape) {
  if (shape == nullptr) return real(array, shape);
  return add_array(process, bytes_of(*shape), array, [&] { return real(array, shape); });
}

CUresult create_mipmap(Process& process, Real<PFN_cuMipmappedArrayCreate_v5000> real,
                       CUmipmappedArray* array, const CUDA_ARRAY3D_DESCRIPTOR* shape,
                       unsigned levels) {
  if (shape == nullptr) return real(array, shape, levels);
  const Bytes base = bytes_of(*shape);
  return add_array(process, levels > 1 ? base + base / 3 : base, array,
                   [&] { return real(array, shape, levels); });
}

CUresult release(Process& process, std::uint64_t key, const std::function<CUresult()>& call) {
  // Beforehand, since another thread may be given the same address the moment it is free.
  process.foreign.remove(key);
  process.services.unpaged.remove(key);
  return call();
}

}  // namespace spillway::unpaged
