// As on a real GPU, even the forms without a stream return before the memory is set.
#include "tests/sim/entry.hpp"
#include "tests/sim/gpu/engines.hpp"
#include "tests/sim/regions.hpp"
#include "tests/sim/stream.hpp"

namespace sim {
namespace {

template <typename Element>
void queue_rows(CUdeviceptr address, std::size_t pitch, Element value, std::size_t width,
                std::size_t height, CUstream handle) {
  const auto stream = stream_of(handle);
  if (width == 0 || height == 0) return;
  const std::size_t row_bytes = width * sizeof(Element);
  require(address % sizeof(Element) == 0 && (height == 1 || pitch >= row_bytes) &&
          addressable(address, (height - 1) * pitch + row_bytes));
  submit(stream, [=] {
    for (std::size_t y = 0; y < height; ++y) set_elements(address + y * pitch, value, width);
  });
}

template <typename Element>
void set_rows(CUdeviceptr address, std::size_t pitch, Element value, std::size_t width,
              std::size_t height) {
  queue_rows(address, pitch, value, width, height, nullptr);
}

template <typename Element>
void queue_row(CUdeviceptr address, Element value, std::size_t count, CUstream stream) {
  queue_rows(address, 0, value, count, 1, stream);
}

template <typename Element>
void set_row(CUdeviceptr address, Element value, std::size_t count) {
  queue_row(address, value, count, nullptr);
}

}  // namespace

#define SIM_MEMSETS(bits)                                                       \
  SIM_PTDS("cuMemsetD" #bits, "_v2", 3020, set_row<std::uint##bits##_t>)        \
  SIM_PTDS("cuMemsetD2D" #bits, "_v2", 3020, set_rows<std::uint##bits##_t>)     \
  SIM_PTSZ("cuMemsetD" #bits "Async", "", 3020, queue_row<std::uint##bits##_t>) \
  SIM_PTSZ("cuMemsetD2D" #bits "Async", "", 3020, queue_rows<std::uint##bits##_t>)
SIM_MEMSETS(8)
SIM_MEMSETS(16)
SIM_MEMSETS(32)

// A name that no real driver has, to stand for one that a later driver adds.
SIM_PTSZ("cuMemsetFutureAsync", "", 14000, queue_row<std::uint32_t>)

}  // namespace sim
