#include <cstring>

#include "tests/sim/core/entry.hpp"
#include "tests/sim/graphs/capture.hpp"
#include "tests/sim/memory/pools.hpp"
#include "tests/sim/work/module.hpp"
#include "tests/sim/work/stream.hpp"

namespace sim {
namespace {

using Arguments = std::vector<std::uint64_t>;

Arguments pack_arguments(const Twin& twin, void** parameters, void** extra) {
  Arguments packed(round_up(twin.parameter_bytes, 8) / 8);
  auto* bytes = reinterpret_cast<char*>(packed.data());
  require((parameters == nullptr) != (extra == nullptr));
  if (parameters != nullptr) {
    for (const auto& [offset, size] : twin.parameters) {
      std::memcpy(bytes + offset, *parameters++, size);
    }
    return packed;
  }
  const void* buffer = nullptr;
  std::size_t size = 0;
  for (; extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = extra[1];
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE) size = *static_cast<std::size_t*>(extra[1]);
  }
  require(buffer != nullptr && size >= twin.parameter_bytes);
  std::memcpy(bytes, buffer, twin.parameter_bytes);
  return packed;
}

bool denied(const Context& context, const Region& region) {
  if (region.kind == Region::Kind::mapping) {
    return region.access.any() && !region.access[context.device];
  }
  if (region.kind == Region::Kind::pooled)
    return !pool_allocation(region).pool->access[context.device];
  return region.kind == Region::Kind::allocation && region.location != context.device &&
         !region.access[context.device] && !context.peers.contains(region.context);
}

// Page protection is the same for every device of the process, so what differs between devices
// is checked here, for the addresses among the arguments.
bool may_run(Context& context, const Arguments& arguments) {
  if (options().devices == 1 && !options().unreadable_host_frames) return true;
  const std::lock_guard held(the<DriverLock>().mutex);
  for (const std::uint64_t word : arguments) {
    const Region* region = region_at(word);
    if (region == nullptr) continue;
    if (denied(context, *region)) context.fault = CUDA_ERROR_ILLEGAL_ADDRESS;
    const bool host_frame = region->kind == Region::Kind::mapping && region->location == kHost;
    if (host_frame && options().unreadable_host_frames) return false;
  }
  return context.fault == CUDA_SUCCESS;
}

void launch(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
            unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
            CUstream handle, void** parameters, void** extra) {
  const auto stream = stream_of(handle);
  submit(stream, kernel_node({function, grid_x, grid_y, grid_z, block_x, block_y, block_z,
                              shared_bytes, parameters, extra},
                             *stream->context));
}

void launch_cooperative(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** parameters) {
  launch(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream,
         parameters, nullptr);
}

void launch_configured(const CUlaunchConfig* config, CUfunction function, void** parameters,
                       void** extra) {
  require(config != nullptr);
  launch(function, config->gridDimX, config->gridDimY, config->gridDimZ, config->blockDimX,
         config->blockDimY, config->blockDimZ, config->sharedMemBytes, config->hStream, parameters,
         extra);
}

void launch_host_function(CUstream stream, CUhostFn function, void* data) {
  const CUDA_HOST_NODE_PARAMS parameters{function, data};
  submit(stream_of(stream), host_node(&parameters));
}

void add_callback(CUstream stream, CUstreamCallback callback, void* data) {
  require(callback != nullptr);
  refuse_if_capturing(*stream_of(stream));
  submit(stream_of(stream), [=] { callback(stream, CUDA_SUCCESS, data); });
}

}  // namespace

Node host_node(const CUDA_HOST_NODE_PARAMS* parameters) {
  const CUDA_HOST_NODE_PARAMS call = output(parameters);
  require(call.fn != nullptr);
  return {CU_GRAPH_NODE_TYPE_HOST, [call] { call.fn(call.userData); }, call};
}

Node kernel_node(const CUDA_KERNEL_NODE_PARAMS& parameters, Context& context) {
  const Twin& twin = launchable(
      parameters.func != nullptr ? parameters.func : reinterpret_cast<CUfunction>(parameters.kern));
  const std::uint64_t threads =
      std::uint64_t{parameters.blockDimX} * parameters.blockDimY * parameters.blockDimZ;
  require(parameters.gridDimX > 0 && parameters.gridDimY > 0 && parameters.gridDimZ > 0 &&
          threads > 0 && threads <= 1024);
  const auto call = std::make_shared<KernelCall>(
      KernelCall{parameters, pack_arguments(twin, parameters.kernelParams, parameters.extra)});
  for (const auto& [offset, size] : twin.parameters) {
    call->pointers.push_back(reinterpret_cast<char*>(call->arguments.data()) + offset);
  }
  call->parameters.kernelParams = call->pointers.data();
  call->parameters.extra = nullptr;
  call->parameters.ctx = context.handle;
  const auto run = [&twin, &context, call] {
    if (may_run(context, call->arguments)) twin.run(twin, call->arguments.data());
  };
  return {CU_GRAPH_NODE_TYPE_KERNEL, run, call};
}

SIM_PTSZ("cuLaunchKernel", "", 4000, launch)
SIM_PTSZ("cuLaunchKernelEx", "", 11060, launch_configured)
SIM_PTSZ("cuLaunchCooperativeKernel", "", 9000, launch_cooperative)
SIM_PTSZ("cuLaunchHostFunc", "", 10000, launch_host_function)
SIM_PTSZ("cuLaunchHostFunc", "_v2", 13020, launch_host_function)
SIM_PTSZ("cuStreamAddCallback", "", 5000, add_callback)

// A later driver's cuLaunchKernel, whose arguments differ from today's.
SIM_PTSZ("cuLaunchKernel", "_v9", 14000, launch_configured)

}  // namespace sim
