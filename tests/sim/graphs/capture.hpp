// Stream capture, and the calls that it forbids. Each refusal invalidates the capture concerned.
#pragma once

#include "tests/sim/work/stream.hpp"

namespace sim {

struct Capture {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  std::thread::id thread = std::this_thread::get_id();
  std::vector<std::weak_ptr<Stream>> streams;  // the first began it; empty once it has ended
  bool invalidated = false;
  CUgraph graph = nullptr;  // one chain, whichever streams join
  CUgraphNode last = nullptr;
};

void join_capture(const std::shared_ptr<Stream>& stream, const std::shared_ptr<Capture>& capture);

void refuse_if_capturing(const Context& context);

// Also refuses the legacy stream while a blocking stream is captured.
void refuse_if_capturing(const Stream& stream);

// For calls that allocate, free or wait. What forbids them depends on the thread's capture mode.
void refuse_if_unsafe();

}  // namespace sim
