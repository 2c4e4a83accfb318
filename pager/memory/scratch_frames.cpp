#include "pager/memory/scratch_frames.hpp"

#include "pager/driver/scopes.hpp"

namespace spillway {
namespace {

// The driver maps only whole frames. With sizes of 2, 8 and 32 MiB, which take 42 MiB together, a
// page of up to 64 MiB needs at most 7 mappings.
constexpr Bytes kRatioOfScratchSizes = 4;
constexpr Bytes kLargestScratchFrame = 32 * kMiB;

}  // namespace

CUresult ScratchFrames::frame_of(Bytes bytes, CUmemGenericAllocationHandle& handle) {
  const std::lock_guard lock(mutex_);
  if (!frames_.contains(bytes)) {
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device_};
    SPILLWAY_TRY(driver_.mem_create(&handle, bytes, &properties, 0));
    frames_[bytes] = handle;
  }
  handle = frames_[bytes];
  return CUDA_SUCCESS;
}

CUresult ScratchFrames::map(AddressSpace& space, Page& page) {
  SPILLWAY_TRY(page.unmap(space));
  for (const DeviceAddress address : page.addresses) {
    if (const CUresult failure = map_at(space, page, address)) {
      page.unmap_for_good(space);
      return failure;
    }
  }
  return CUDA_SUCCESS;
}

CUresult ScratchFrames::map_at(AddressSpace& space, Page& page, DeviceAddress address) {
  const Bytes largest = std::min(kLargestScratchFrame, page_bytes_ / 2);
  for (Bytes done = 0; done < page.bytes;) {
    Span piece{address + done, kGranule};
    while (piece.bytes * kRatioOfScratchSizes <= std::min(largest, page.bytes - done)) {
      piece.bytes *= kRatioOfScratchSizes;
    }
    page.scratch.reserve(page.scratch.size() + 1);
    CUmemGenericAllocationHandle handle = 0;
    SPILLWAY_TRY(frame_of(piece.bytes, handle));
    SPILLWAY_TRY(space.map(piece, handle));
    page.scratch.push_back(piece);
    done += piece.bytes;
  }
  return CUDA_SUCCESS;
}

}  // namespace spillway
