#include "tests/sim/work/stream.hpp"

#include "tests/sim/core/entry.hpp"
#include "tests/sim/graphs/capture.hpp"
#include "tests/sim/graphs/graph.hpp"
#include "tests/sim/memory/pools.hpp"

namespace sim {
namespace {

using Streams = HandleTable<CUstream, Stream>;

void serve(const std::shared_ptr<Stream>& stream) {
  DriverLock& lock = the<DriverLock>();
  std::unique_lock held(lock.mutex);
  while (true) {
    stream->wake.wait(held, [&] { return stream->closed || !stream->queue.empty(); });
    if (stream->queue.empty()) return;
    const Stream::Operation operation = std::move(stream->queue.front());
    stream->queue.pop_front();
    wait_for(operation.after);
    if (operation.work) {
      held.unlock();
      operation.work();
      held.lock();
    }
    ++stream->finished;
    lock.progress.notify_all();
  }
}

// The legacy stream waits for every blocking stream, and they for it.
Milestones implicit_order(const Stream& stream) {
  const Stream* legacy = stream.context->legacy_stream.get();
  Milestones after = all_work(*stream.context);
  std::erase_if(after, [&](const Milestone& milestone) {
    const Stream* other = milestone.stream.get();
    return other != &stream &&
           !(stream.blocking && other->blocking && (&stream == legacy || other == legacy));
  });
  return after;
}

Milestones outstanding_work(const Stream& stream) {
  refuse_if_capturing(stream);
  refuse_if_unsafe();
  return implicit_order(stream);
}

void create_stream(CUstream* handle, unsigned flags) {
  require(handle != nullptr && flags <= CU_STREAM_NON_BLOCKING);
  *handle = add_to_context(the<Streams>(), open_stream(current_context(), flags == 0));
}

void destroy_stream(CUstream handle) {
  close_stream(*the<Streams>().at(handle));
  the<Streams>().remove(handle);
}

void synchronize_stream(CUstream handle) {
  synchronize(stream_of(handle));
  trim_pools_to_thresholds();
}

CUresult query_stream(CUstream handle) {
  return reached(outstanding_work(*stream_of(handle))) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

void stream_context(CUstream handle, CUcontext* context) {
  output(context) = stream_of(handle)->context->handle;
}

void stream_id(CUstream handle, std::uint64_t* id) { output(id) = stream_of(handle)->id; }

void stream_flags(CUstream handle, unsigned* flags) {
  output(flags) = stream_of(handle)->blocking ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING;
}

}  // namespace

std::shared_ptr<Stream> open_stream(Context& context, bool blocking) {
  std::erase_if(context.streams,
                [](const auto& old) { return old->closed && old->finished == old->submitted; });
  auto stream = std::make_shared<Stream>();
  stream->context = &context;
  stream->blocking = blocking;
  context.streams.push_back(stream);
  return stream;
}

void close_stream(Stream& stream) {
  stream.closed = true;
  stream.wake.notify_one();
}

std::shared_ptr<Stream> stream_of(CUstream handle) {
  if (handle == nullptr) handle = called_per_thread() ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
  if (handle == CU_STREAM_LEGACY) return current_context().legacy_stream;
  if (handle != CU_STREAM_PER_THREAD) return the<Streams>().at(handle);
  auto& own = current_context().thread_streams[std::this_thread::get_id()];
  if (!own) own = open_stream(current_context(), true);
  return own;
}

void submit(const std::shared_ptr<Stream>& stream, Node node) {
  submit(stream, node.work);
  if (stream->capture)
    stream->capture->last = append_to_chain(stream->capture->graph, std::move(node));
}

void submit(const std::shared_ptr<Stream>& stream, Work work, Milestones after) {
  require(stream->context->fault == CUDA_SUCCESS, stream->context->fault);
  if (stream->capture) {
    return require(!stream->capture->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  }
  refuse_if_capturing(*stream);
  for (Milestone& milestone : implicit_order(*stream)) after.push_back(std::move(milestone));
  stream->queue.push_back({std::move(after), std::move(work)});
  if (stream->submitted++ == 0) std::thread(serve, stream).detach();
  stream->wake.notify_one();
}

void synchronize(const std::shared_ptr<Stream>& stream) {
  wait_for(outstanding_work(*stream));
  require(stream->context->fault == CUDA_SUCCESS, stream->context->fault);
}

Milestones all_work(const Context& context) {
  Milestones milestones;
  for (const auto& stream : context.streams) {
    if (stream->finished < stream->submitted) milestones.push_back({stream, stream->submitted});
  }
  return milestones;
}

bool reached(const Milestones& milestones) {
  return std::ranges::all_of(milestones, [](const Milestone& milestone) {
    return milestone.stream->finished >= milestone.count;
  });
}

void wait_for(const Milestones& milestones) {
  wait_until(the<DriverLock>().progress, [&] { return reached(milestones); });
}

SIM_ENTRY("cuStreamCreate", "", 2000, context, create_stream)
SIM_ENTRY("cuStreamCreateWithPriority", "", 5050, context, create_stream)
SIM_ENTRY("cuStreamDestroy", "", 2000, init, destroy_stream)
SIM_ENTRY("cuStreamDestroy", "_v2", 4000, init, destroy_stream)
SIM_PTSZ("cuStreamSynchronize", "", 2000, synchronize_stream)
SIM_PTSZ("cuStreamQuery", "", 2000, query_stream)
SIM_PTSZ("cuStreamGetCtx", "", 9020, stream_context)
SIM_PTSZ("cuStreamGetId", "", 12000, stream_id)
SIM_PTSZ("cuStreamGetFlags", "", 5050, stream_flags)

}  // namespace sim
