// A few device frames that all dropped pages are mapped to, so that a kernel which strays into free
// memory finds some. Like the GPU code's buffers, they come out of the headroom. Thread-safe.
#pragma once

#include <map>
#include <mutex>

#include "pager/memory/page.hpp"

namespace spillway {

class ScratchFrames {
 public:
  ScratchFrames(const Driver& driver, CUdevice device, Bytes page_bytes)
      : driver_(driver), device_(device), page_bytes_(page_bytes) {}

  // Maps all of a page at each of its addresses, or none of it.
  CUresult map(AddressSpace& space, Page& page);
  CUresult frame_of(Bytes bytes, CUmemGenericAllocationHandle& handle);

 private:
  CUresult map_at(AddressSpace& space, Page& page, DeviceAddress address);

  const Driver& driver_;
  const CUdevice device_;
  const Bytes page_bytes_;
  std::mutex mutex_;
  std::map<Bytes, CUmemGenericAllocationHandle> frames_;
};

}  // namespace spillway
