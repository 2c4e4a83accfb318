// Every copy is a box of rows. Each call returns as early as the real driver's may.
#include "tests/sim/core/entry.hpp"
#include "tests/sim/gpu/engines.hpp"
#include "tests/sim/memory/arrays.hpp"
#include "tests/sim/memory/regions.hpp"
#include "tests/sim/work/stream.hpp"

namespace sim {
namespace {

// Up to this size, pageable memory is staged and the call returns before the copy runs.
constexpr std::uint64_t kStagingBytes = std::uint64_t{1} << 20;

struct Side {
  CUdeviceptr address;
  bool must_be_known;  // the caller called it device memory
  std::uint64_t pitch = 0, slice = 0;

  [[nodiscard]] CUdeviceptr row(std::uint64_t y, std::uint64_t z) const {
    return address + y * pitch + z * slice;
  }
};

struct Box {
  Side to, from;
  std::uint64_t width, height = 1, depth = 1;

  [[nodiscard]] std::uint64_t span(const Side& side) const {
    return side.row(height - 1, depth - 1) + width - side.address;
  }

  void copy() const {
    for (std::uint64_t z = 0; z < depth; ++z) {
      for (std::uint64_t y = 0; y < height; ++y) copy_bytes(to.row(y, z), from.row(y, z), width);
    }
  }
};

// Refuses a side that is neither pageable nor wholly addressable.
bool is_pageable(const Box& box, const Side& side) {
  require(side.address != 0 && (box.height == 1 || side.pitch >= box.width));
  if (!side.must_be_known && region_at(side.address) == nullptr && !is_reserved(side.address)) {
    return true;
  }
  require(addressable(side.address, box.span(side)));
  return false;
}

bool is_pinned(const Side& side) {
  const Region* region = region_at(side.address);
  return region != nullptr && region->kind == Region::Kind::pinned;
}

MemoryKind kind_of_memory(CUdeviceptr address, std::size_t bytes) {
  const Region* region = region_at(address);
  if (region != nullptr && region->kind == Region::Kind::pinned) return MemoryKind::pinned;
  const bool on_host = region == nullptr || region->location == kHost;
  for (; region != nullptr && region->base < address + bytes; region = region_at(region->end())) {
    if ((region->location == kHost) != on_host) return MemoryKind::mixed;
  }
  return on_host ? MemoryKind::host : MemoryKind::device;
}

std::vector<MemoryKind> kinds_of(const Box& box) {
  return {kind_of_memory(box.to.address, box.span(box.to)),
          kind_of_memory(box.from.address, box.span(box.from))};
}

// In a graph, every copy is described as one of three dimensions.
CUDA_MEMCPY3D description_of(const Box& box) {
  CUDA_MEMCPY3D copy{};
  const auto describe_side = [](const Side& side, CUmemorytype& type, auto& host,
                                CUdeviceptr& device, std::size_t& pitch, std::size_t& height) {
    const bool on_host = is_pinned(side) || region_at(side.address) == nullptr;
    type = on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    host = on_host ? pointer_to(side.address) : nullptr;
    device = on_host ? 0 : side.address;
    pitch = side.pitch;
    height = side.pitch == 0 ? 0 : side.slice / side.pitch;
  };
  describe_side(box.to, copy.dstMemoryType, copy.dstHost, copy.dstDevice, copy.dstPitch,
                copy.dstHeight);
  describe_side(box.from, copy.srcMemoryType, copy.srcHost, copy.srcDevice, copy.srcPitch,
                copy.srcHeight);
  copy.WidthInBytes = box.width;
  copy.Height = box.height;
  copy.Depth = box.depth;
  return copy;
}

void copy_box(Box box, CUstream handle, bool synchronous) {
  const auto stream = stream_of(handle);
  if (box.width == 0 || box.height == 0 || box.depth == 0) return;
  const bool to_pageable = is_pageable(box, box.to);
  const bool from_pageable = is_pageable(box, box.from);
  const bool staged = from_pageable && !stream->capture && box.span(box.from) <= kStagingBytes;
  const bool waits = to_pageable || (from_pageable && !staged) ||
                     (synchronous && (is_pinned(box.to) || is_pinned(box.from)));
  if (synchronous && from_pageable) synchronize(stream);
  std::shared_ptr<std::string> staging;
  if (staged) {
    staging = std::make_shared<std::string>(static_cast<const char*>(pointer_to(box.from.address)),
                                            box.span(box.from));
    box.from.address = address_of(staging->data());
  }
  submit(stream, Node{.type = CU_GRAPH_NODE_TYPE_MEMCPY,
                      .work = [box, staging] { box.copy(); },
                      .description = description_of(box),
                      .operand_kinds = kinds_of(box)});
  if (waits && !stream->capture) wait_for({{stream, stream->submitted}});
  require(stream->context->fault == CUDA_SUCCESS, stream->context->fault);
}

template <bool kToDevice, bool kFromDevice>
struct Linear {
  static void now(CUdeviceptr to, CUdeviceptr from, std::size_t bytes) {
    copy_box({{to, kToDevice}, {from, kFromDevice}, bytes}, nullptr, true);
  }
  static void queued(CUdeviceptr to, CUdeviceptr from, std::size_t bytes, CUstream stream) {
    copy_box({{to, kToDevice}, {from, kFromDevice}, bytes}, stream, false);
  }
};
using Unified = Linear<false, false>;
using ToDevice = Linear<true, false>;
using FromDevice = Linear<false, true>;
using OnDevice = Linear<true, true>;

void copy_peer(CUdeviceptr to, CUcontext /*owner*/, CUdeviceptr from, CUcontext /*owner*/,
               std::size_t bytes) {
  OnDevice::now(to, from, bytes);
}

void queue_peer(CUdeviceptr to, CUcontext /*owner*/, CUdeviceptr from, CUcontext /*owner*/,
                std::size_t bytes, CUstream stream) {
  OnDevice::queued(to, from, bytes, stream);
}

void copy_to_array(CUarray to, std::size_t offset, CUdeviceptr from, std::size_t bytes) {
  ToDevice::now(layout_of(to).base + offset, from, bytes);
}

void copy_from_array(CUdeviceptr to, CUarray from, std::size_t offset, std::size_t bytes) {
  FromDevice::now(to, layout_of(from).base + offset, bytes);
}

Side side_of(CUmemorytype type, const void* host, CUdeviceptr device, CUarray array,
             std::size_t pitch, std::size_t rows) {
  if (type == CU_MEMORYTYPE_ARRAY) {
    const ArrayLayout layout = layout_of(array);
    return {layout.base, true, layout.pitch, layout.pitch * layout.rows};
  }
  return {type == CU_MEMORYTYPE_HOST ? address_of(host) : device, type == CU_MEMORYTYPE_DEVICE,
          pitch, pitch * rows};
}

template <typename Copy>
Box box_of(const Copy* description) {
  const Copy& copy = output(description);
  struct {
    std::size_t rows, z;
  } to{}, from{};
  std::size_t depth = 1;
  if constexpr (requires { copy.Depth; }) {
    to = {copy.dstHeight, copy.dstZ};
    from = {copy.srcHeight, copy.srcZ};
    depth = copy.Depth;
  }
  Box box{side_of(copy.dstMemoryType, copy.dstHost, copy.dstDevice, copy.dstArray, copy.dstPitch,
                  to.rows),
          side_of(copy.srcMemoryType, copy.srcHost, copy.srcDevice, copy.srcArray, copy.srcPitch,
                  from.rows),
          copy.WidthInBytes, copy.Height, depth};
  box.to.address = box.to.row(copy.dstY, to.z) + copy.dstXInBytes;
  box.from.address = box.from.row(copy.srcY, from.z) + copy.srcXInBytes;
  return box;
}

template <typename Copy>
void copy_described(const Copy* copy) {
  copy_box(box_of(copy), nullptr, true);
}

template <typename Copy>
void queue_described(const Copy* copy, CUstream stream) {
  copy_box(box_of(copy), stream, false);
}

void queue_batch(const CUdeviceptr* to, const CUdeviceptr* from, const std::size_t* bytes,
                 std::size_t count, void* /*attributes*/, void* /*their_indices*/,
                 std::size_t /*their_count*/, CUstream stream) {
  require(to != nullptr && from != nullptr && bytes != nullptr && count > 0);
  for (std::size_t i = 0; i < count; ++i) Unified::queued(to[i], from[i], bytes[i], stream);
}

void queue_batch_v1(const CUdeviceptr* to, const CUdeviceptr* from, const std::size_t* bytes,
                    std::size_t count, void* attributes, void* their_indices,
                    std::size_t their_count, std::size_t* /*failed_index*/, CUstream stream) {
  queue_batch(to, from, bytes, count, attributes, their_indices, their_count, stream);
}

void queue_with_attributes(CUdeviceptr to, CUdeviceptr from, std::size_t bytes,
                           void* /*attributes*/, CUstream stream) {
  Unified::queued(to, from, bytes, stream);
}

}  // namespace

Node copy_node(const CUDA_MEMCPY3D* copy) {
  const Box box = box_of(copy);
  require(box.width > 0 && box.height > 0 && box.depth > 0);
  for (const Side& side : {box.to, box.from}) is_pageable(box, side);
  Node node{CU_GRAPH_NODE_TYPE_MEMCPY, [box] { box.copy(); }, *copy};
  node.operand_kinds = kinds_of(box);
  return node;
}

SIM_PTDS("cuMemcpyHtoA", "_v2", 3020, copy_to_array)
SIM_PTDS("cuMemcpyDtoA", "_v2", 3020, copy_to_array)
SIM_PTDS("cuMemcpyAtoH", "_v2", 3020, copy_from_array)
SIM_PTDS("cuMemcpyAtoD", "_v2", 3020, copy_from_array)
SIM_PTDS("cuMemcpy", "", 4000, Unified::now)
SIM_PTDS("cuMemcpyHtoD", "_v2", 3020, ToDevice::now)
SIM_PTDS("cuMemcpyDtoH", "_v2", 3020, FromDevice::now)
SIM_PTDS("cuMemcpyDtoD", "_v2", 3020, OnDevice::now)
SIM_PTDS("cuMemcpyPeer", "", 4000, copy_peer)
SIM_PTDS("cuMemcpy2D", "_v2", 3020, copy_described<CUDA_MEMCPY2D>)
SIM_PTDS("cuMemcpy2DUnaligned", "_v2", 3020, copy_described<CUDA_MEMCPY2D>)
SIM_PTDS("cuMemcpy3D", "_v2", 3020, copy_described<CUDA_MEMCPY3D>)
SIM_PTDS("cuMemcpy3DPeer", "", 4000, copy_described<CUDA_MEMCPY3D_PEER>)
SIM_PTSZ("cuMemcpyAsync", "", 4000, Unified::queued)
SIM_PTSZ("cuMemcpyHtoDAsync", "_v2", 3020, ToDevice::queued)
SIM_PTSZ("cuMemcpyDtoHAsync", "_v2", 3020, FromDevice::queued)
SIM_PTSZ("cuMemcpyDtoDAsync", "_v2", 3020, OnDevice::queued)
SIM_PTSZ("cuMemcpyPeerAsync", "", 4000, queue_peer)
SIM_PTSZ("cuMemcpy2DAsync", "_v2", 3020, queue_described<CUDA_MEMCPY2D>)
SIM_PTSZ("cuMemcpy3DAsync", "_v2", 3020, queue_described<CUDA_MEMCPY3D>)
SIM_PTSZ("cuMemcpy3DPeerAsync", "", 4000, queue_described<CUDA_MEMCPY3D_PEER>)
SIM_PTSZ("cuMemcpyWithAttributesAsync", "", 13020, queue_with_attributes)
SIM_PTSZ("cuMemcpyBatchAsync", "", 12080, queue_batch_v1)
SIM_PTSZ("cuMemcpyBatchAsync", "_v2", 13000, queue_batch)

}  // namespace sim
