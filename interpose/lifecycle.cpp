#include "interpose/lifecycle.hpp"

#include <list>

#include "interpose/base/entry_points.hpp"
#include "pager/process/gate_scope.hpp"
#include "support/base/message.hpp"

namespace spillway::lifecycle {
namespace {

bool primary_is_active(const Driver& driver, CUdevice device) {
  unsigned flags = 0;
  int active = 0;
  return driver.primary_ctx_get_state(device, &flags, &active) == CUDA_SUCCESS && active != 0;
}

// Null if it is not active. Asking does not create it.
CUcontext primary_context(const Driver& driver, CUdevice device) {
  CUcontext context = nullptr;
  if (primary_is_active(driver, device) &&
      driver.primary_ctx_retain(&context, device) == CUDA_SUCCESS) {
    driver.primary_ctx_release(device);
  }
  return context;
}

void capture_ended(Process& process, CUstream stream) {
  const StreamKey key(nullptr, stream);
  process.services.captures.end_if([&](const StreamKey& origin) {
    return origin.stream == key.stream && origin.thread == key.thread;
  });
  // An error from earlier work is sticky, and the program meets it at its next call.
  for (const auto& pager : process.pagers()) pager->finish_frees();
}

}  // namespace

CUresult destroy_context(Process& process, Real<PFN_cuCtxDestroy_v4000> real, CUcontext context) {
  return process.end_context([&](CUcontext& ended) {
    SPILLWAY_TRY(real(context));
    ended = context;
    return CUDA_SUCCESS;
  });
}

// The context has to be current. It stays so unless this was its last user.
CUresult detach_context(Process& process, Real<PFN_cuCtxDetach_v2000> real, CUcontext context) {
  return process.end_context([&](CUcontext& ended) {
    CUcontext before = current_context(process.driver);
    SPILLWAY_TRY(real(context));
    if (before == context && current_context(process.driver) != context) ended = context;
    return CUDA_SUCCESS;
  });
}

CUresult release_primary(Process& process, Real<PFN_cuDevicePrimaryCtxRelease_v11000> real,
                         CUdevice device) {
  return process.end_context([&](CUcontext& ended) {
    CUcontext context = primary_context(process.driver, device);
    SPILLWAY_TRY(real(device));
    if (!primary_is_active(process.driver, device)) ended = context;
    return CUDA_SUCCESS;
  });
}

CUresult reset_primary(Process& process, Real<PFN_cuDevicePrimaryCtxReset_v11000> real,
                       CUdevice device) {
  return process.end_context([&](CUcontext& ended) {
    CUcontext context = primary_context(process.driver, device);
    SPILLWAY_TRY(real(device));
    ended = context;
    return CUDA_SUCCESS;
  });
}

// Peer access covers memory from cuMemAlloc but not mapped memory, which ours is.
CUresult enable_peer_access(Process& process, Real<PFN_cuCtxEnablePeerAccess_v4000> real,
                            CUcontext peer, unsigned flags) {
  SPILLWAY_TRY(real(peer, flags));
  Pager* owner = process.pager_for(device_of(process.driver, peer));
  return owner == nullptr ? CUDA_SUCCESS : process.open(*owner, device_of(process.driver, nullptr));
}

CUresult begin_capture(Process& process, CUstream stream, const std::function<CUresult()>& call) {
  const auto announced = process.services.captures.announce();
  for (const auto& pager : process.pagers()) {
    pager->end_open_batches(stream, true);
    pager->prepare_for_graph();
  }
  return process.services.captures.begin({current_context(process.driver), stream}, call);
}

// Vulkan or Direct3D runs the captured work at a time that no CUDA call tells.
CUresult begin_graphics_capture(Process& process, Real<BeginGraphicsCapture> real, CUstream stream,
                                void* parameters) {
  static std::atomic<bool> told = false;
  SPILLWAY_TRY(real(stream, parameters));
  if (!process.freeze()) {
    const auto end =
        reinterpret_cast<CUresult (*)(CUstream)>(driver_symbol("cuStreamEndCaptureToCig"));
    end(real.resolve(stream));
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  if (!told.exchange(true)) {
    print_line(
        "the program records work for a graphics API to run; pages stay where they are from now "
        "on");
  }
  return CUDA_SUCCESS;
}

CUresult end_capture(Process& process, Real<PFN_cuStreamEndCapture_v10000> real, CUstream stream,
                     CUgraph* graph) {
  const CUresult result = real(stream, graph);
  // A failed call ends the capture too, unless it came from the wrong thread or stream.
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  if (result != CUDA_SUCCESS) process.driver.stream_is_capturing(real.resolve(stream), &status);
  if (status == CU_STREAM_CAPTURE_STATUS_NONE) capture_ended(process, real.resolve(stream));
  return result;
}

CUresult destroy_stream(Process& process, Real<PFN_cuStreamDestroy_v4000> real, CUstream stream) {
  for (const auto& pager : process.pagers()) pager->end_open_batches(stream, false);
  SPILLWAY_TRY(real(stream));
  if (process.services.captures.any()) capture_ended(process, stream);
  return CUDA_SUCCESS;
}

CUresult launch_on_many_devices(Process& process,
                                Real<PFN_cuLaunchCooperativeKernelMultiDevice_v9000> real,
                                CUDA_LAUNCH_PARAMS* launches, unsigned count, unsigned flags) {
  ++process.services.bypass.launches;
  std::list<Work> works;
  std::list<GateScope> scopes;
  for (unsigned i = 0; launches != nullptr && i < count; ++i) {
    works.push_back({.stream = real.resolve(launches[i].hStream),
                     .unknown_reach = UnknownReach::several_devices});
    SPILLWAY_TRY(scopes.emplace_back(process, works.back()).enter());
  }
  return real(launches, count, flags);
}

}  // namespace spillway::lifecycle
