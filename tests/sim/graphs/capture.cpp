#include "tests/sim/graphs/capture.hpp"

#include "tests/sim/core/entry.hpp"
#include "tests/sim/graphs/graph.hpp"

namespace sim {
namespace {

struct Captures {
  std::vector<std::weak_ptr<Capture>> open;
};

thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

void invalidate(Capture& capture, CUresult result) {
  capture.invalidated = true;
  throw Refusal{result};
}

bool is_legacy(const Stream& stream) { return &stream == stream.context->legacy_stream.get(); }

Capture* implicit_capture(const Stream& stream) {
  if (!is_legacy(stream)) return nullptr;
  for (const auto& other : stream.context->streams) {
    if (other->blocking && other->capture) return other->capture.get();
  }
  return nullptr;
}

void begin_capture(CUstream handle, unsigned mode) {
  const auto stream = stream_of(handle);
  require(mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
  require(!is_legacy(*stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  require(!stream->capture, CUDA_ERROR_ILLEGAL_STATE);
  stream->capture = std::make_shared<Capture>();
  stream->capture->mode = static_cast<CUstreamCaptureMode>(mode);
  stream->capture->graph = new_graph({});
  stream->capture->streams.emplace_back(stream);
  the<Captures>().open.emplace_back(stream->capture);
}

void begin_global_capture(CUstream handle) { begin_capture(handle, CU_STREAM_CAPTURE_MODE_GLOBAL); }

void end_capture(CUstream handle, CUgraph* graph) {
  const auto stream = stream_of(handle);
  const auto capture = stream->capture;
  require(capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
  require(capture->streams.front().lock() == stream, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
  require(capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
              capture->thread == std::this_thread::get_id(),
          CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
  for (const auto& member : std::exchange(capture->streams, {})) {
    if (const auto joined = member.lock()) joined->capture = nullptr;
  }
  std::erase_if(the<Captures>().open, [&](const auto& open) { return open.lock() == capture; });
  output(graph) = nullptr;
  require(!capture->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  *graph = capture->graph;
}

void capture_status(CUstream handle, CUstreamCaptureStatus* status) {
  const auto stream = stream_of(handle);
  require(implicit_capture(*stream) == nullptr, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  output(status) = CU_STREAM_CAPTURE_STATUS_NONE;
  if (!stream->capture) return;
  *status = stream->capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                         : CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

void capture_info(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
                  const CUgraphNode** last, const CUgraphEdgeData** edges, std::size_t* count) {
  static constexpr CUgraphEdgeData kFullDependency{};
  capture_status(handle, status);
  if (*status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return;
  const Capture& capture = *stream_of(handle)->capture;
  if (id != nullptr) *id = reinterpret_cast<cuuint64_t>(capture.graph);
  if (graph != nullptr) *graph = capture.graph;
  if (last != nullptr) *last = &capture.last;
  if (edges != nullptr) *edges = &kFullDependency;
  if (count != nullptr) *count = capture.last != nullptr ? 1 : 0;
}

// No graphics API is simulated, so the stream's work goes on running at once.
void begin_graphics_capture(CUstream handle, const void* parameters) {
  require(stream_of(handle) != nullptr && parameters != nullptr);
}
void end_graphics_capture(CUstream handle) { stream_of(handle); }

void exchange_mode(CUstreamCaptureMode* mode) { std::swap(output(mode), thread_mode); }

}  // namespace

void join_capture(const std::shared_ptr<Stream>& stream, const std::shared_ptr<Capture>& capture) {
  require(!capture->streams.empty(), CUDA_ERROR_INVALID_VALUE);
  if (stream->capture == capture) return;
  if (stream->capture) invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
  if (is_legacy(*stream)) invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  stream->capture = capture;
  capture->streams.emplace_back(stream);
}

void refuse_if_capturing(const Context& context) {
  for (const auto& stream : context.streams) {
    if (stream->capture) invalidate(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  }
}

void refuse_if_capturing(const Stream& stream) {
  if (stream.capture) invalidate(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  if (Capture* capture = implicit_capture(stream)) {
    invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  }
}

void refuse_if_unsafe() {
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  for (const auto& open : the<Captures>().open) {
    const auto capture = open.lock();
    if (!capture || capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED) continue;
    const bool both_global =
        capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == capture->mode;
    if (both_global || capture->thread == std::this_thread::get_id()) {
      invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
  }
}

SIM_PTSZ("cuStreamBeginCapture", "", 10000, begin_global_capture)
SIM_PTSZ("cuStreamBeginCapture", "_v2", 10010, begin_capture)
// A recapture makes a new graph here, and does not compare it with the old one.
SIM_PTSZ("cuStreamBeginRecaptureToGraph", "", 13030, begin_capture)
SIM_PTSZ("cuStreamBeginCaptureToCig", "", 13010, begin_graphics_capture)
SIM_PTSZ("cuStreamEndCaptureToCig", "", 13010, end_graphics_capture)
SIM_PTSZ("cuStreamEndCapture", "", 10000, end_capture)
SIM_PTSZ("cuStreamIsCapturing", "", 10000, capture_status)
SIM_PTSZ("cuStreamGetCaptureInfo", "_v3", 12030, capture_info)
SIM_ENTRY("cuThreadExchangeStreamCaptureMode", "", 10010, init, exchange_mode)

}  // namespace sim
