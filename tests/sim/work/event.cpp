#include <chrono>

#include "tests/sim/core/entry.hpp"
#include "tests/sim/graphs/capture.hpp"
#include "tests/sim/memory/pools.hpp"

namespace sim {
namespace {

using Instant = std::chrono::steady_clock::time_point;

struct Event {
  Context* context = nullptr;
  bool timed = false;
  Milestones milestones;
  std::shared_ptr<Instant> time;     // valid once the milestones are reached
  std::shared_ptr<Capture> capture;  // in which it was last recorded
};
using Events = HandleTable<CUevent, Event>;

void create_event(CUevent* handle, unsigned flags) {
  require(handle != nullptr);
  const auto event = std::make_shared<Event>();
  event->context = &current_context();
  event->timed = (flags & CU_EVENT_DISABLE_TIMING) == 0;
  *handle = add_to_context(the<Events>(), event);
}

void destroy_event(CUevent handle) { the<Events>().remove(handle); }

void record_context(CUcontext context_handle, CUevent handle) {
  const Context& context = context_or_current(context_handle);
  const auto event = the<Events>().at(handle);
  require(event->context == &context, CUDA_ERROR_INVALID_HANDLE);
  refuse_if_capturing(context);
  *event = {event->context, event->timed, all_work(context), nullptr, nullptr};
}

Event observable_event(CUevent handle) {
  const auto event = the<Events>().at(handle);
  if (event->capture) {
    event->capture->invalidated = true;
    throw Refusal{CUDA_ERROR_CAPTURED_EVENT};
  }
  refuse_if_unsafe();
  require(event->context->fault == CUDA_SUCCESS, event->context->fault);
  return *event;
}

CUresult query_event(CUevent handle) {
  return reached(observable_event(handle).milestones) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

void synchronize_event(CUevent handle) {
  wait_for(observable_event(handle).milestones);
  trim_pools_to_thresholds();
}

void elapsed_time(float* milliseconds, CUevent start_handle, CUevent end_handle) {
  const auto start = the<Events>().at(start_handle);
  const auto end = the<Events>().at(end_handle);
  require(start->timed && start->time && end->timed && end->time, CUDA_ERROR_INVALID_HANDLE);
  require(!start->capture && !end->capture, CUDA_ERROR_CAPTURED_EVENT);
  require(reached(start->milestones) && reached(end->milestones), CUDA_ERROR_NOT_READY);
  output(milliseconds) =
      std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
}

}  // namespace

void record_event(CUevent handle, CUstream stream_handle) {
  const auto event = the<Events>().at(handle);
  const auto stream = stream_of(stream_handle);
  require(event->context == stream->context, CUDA_ERROR_INVALID_HANDLE);
  const auto time = std::make_shared<Instant>();
  submit(stream, [time] { *time = std::chrono::steady_clock::now(); });
  *event = {event->context, event->timed, {{stream, stream->submitted}}, time, stream->capture};
}

void await_event(CUstream stream_handle, CUevent handle) {
  const auto event = the<Events>().at(handle);
  const auto stream = stream_of(stream_handle);
  if (event->capture) return join_capture(stream, event->capture);
  if (stream->capture && !event->milestones.empty()) {
    stream->capture->invalidated = true;
    throw Refusal{CUDA_ERROR_STREAM_CAPTURE_ISOLATION};
  }
  submit(stream, nullptr, event->milestones);
}

SIM_ENTRY("cuEventCreate", "", 2000, context, create_event)
SIM_ENTRY("cuEventDestroy", "", 2000, init, destroy_event)
SIM_ENTRY("cuEventDestroy", "_v2", 4000, init, destroy_event)
SIM_PTSZ("cuEventRecord", "", 2000, record_event)
SIM_PTSZ("cuEventRecordWithFlags", "", 11010, record_event)
SIM_ENTRY("cuCtxRecordEvent", "", 12050, init, record_context)
SIM_ENTRY("cuEventQuery", "", 2000, init, query_event)
SIM_ENTRY("cuEventSynchronize", "", 2000, init, synchronize_event)
SIM_ENTRY("cuEventElapsedTime", "", 2000, init, elapsed_time)
SIM_ENTRY("cuEventElapsedTime", "_v2", 12080, init, elapsed_time)
SIM_PTSZ("cuStreamWaitEvent", "", 3020, await_event)

}  // namespace sim
