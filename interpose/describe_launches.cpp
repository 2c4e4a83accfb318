#include "interpose/adapters/operands.hpp"
#include "interpose/describe.hpp"

namespace spillway::describe {
namespace {

// Under `auto`, a kernel reaches everything unless an adapter knows its library.
UnknownReach doubt_about_code(const Work& work) {
  const Kernel& function = *work.function;
  if (!function.origin.is_known) return UnknownReach::unknown_code;
  if (function.finds_addresses) return UnknownReach::stored_pointers;
  return function.was_scanned(work.pointers.size()) ? UnknownReach::no : UnknownReach::not_scanned;
}

UnknownReach doubt_about(const Work& work, Overlap overlap) {
  if (!work.arguments_were_read) return UnknownReach::unreadable_arguments;
  if (work.has_operands) return UnknownReach::no;
  const UnknownReach by_code =
      overlap == Overlap::automatic ? doubt_about_code(work) : UnknownReach::no;
  if (by_code == UnknownReach::unknown_code) return by_code;
  if (work.pointers.empty()) return UnknownReach::no_paged_argument;
  return work.unpaged.empty() ? by_code : UnknownReach::unpaged_argument;
}

void add_operands(Call& call, const adapters::Operands& operands) {
  Work& work = call.work;
  work.has_operands = true;
  work.spans.assign(operands.spans().begin(), operands.spans().end());
  call.process.find_pointers(std::as_bytes(operands.pointers()), sizeof(DeviceAddress),
                             work.pointers);
}

// The texture outlives the call, and any kernel may sample it.
void bind_texture(Call& call, CUdeviceptr address) {
  call.work.runs = false;
  call.work.pointers = {address};
  if (Pager* pager = call.process.owner_of(address)) pager->note_texture(address);
}

}  // namespace

void kernel(Call& call, CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
            unsigned block_x, unsigned block_y, unsigned block_z, unsigned /*shared_bytes*/,
            CUstream stream, void** parameters, void** extra) {
  Work& work = call.work;
  work.stream = stream;
  for (const unsigned extent : {grid_x, grid_y, grid_z, block_x, block_y, block_z}) {
    work.shape = hash_combine(work.shape, extent);
  }
  Process& process = call.process;
  if (process.services.follows_stored_addresses()) {
    for (const Variable& variable : process.code.look_up_variables())
      process.add_variable(variable);
  }
  auto launch = process.kernel_arguments.read(function, parameters, extra, work.arguments);
  work.kernel = launch.kernel->id;
  work.function = std::move(launch.kernel);
  work.arguments_were_read = launch.readable;
  work.threads = std::uint64_t{grid_x} * grid_y * grid_z * block_x * block_y * block_z;
  // At every offset, since a packed struct need not align its pointers.
  process.find_pointers(work.arguments, 1, work.pointers);
  const Overlap overlap = process.services.settings.overlap;
  if (adapters::t_operands != nullptr && overlap == Overlap::automatic &&
      process.services.adapters.activate(Adapter::cublas_operands)) {
    add_operands(call, *adapters::t_operands);
  } else {
    process.foreign.find(work.arguments, work.unpaged);
  }
  if (work.is_unknown_code()) process.textures.add_hints(work);
  work.unknown_reach = doubt_about(work, overlap);
}

void kernel_ex(Call& call, const CUlaunchConfig* config, CUfunction function, void** parameters,
               void** extra) {
  if (config == nullptr) return;
  kernel(call, function, config->gridDimX, config->gridDimY, config->gridDimZ, config->blockDimX,
         config->blockDimY, config->blockDimZ, config->sharedMemBytes, config->hStream, parameters,
         extra);
}

void cooperative_kernel(Call& call, CUfunction function, unsigned grid_x, unsigned grid_y,
                        unsigned grid_z, unsigned block_x, unsigned block_y, unsigned block_z,
                        unsigned shared_bytes, CUstream stream, void** parameters) {
  kernel(call, function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream,
         parameters, nullptr);
}

void old_launch(Call& call) { call.work.unknown_reach = UnknownReach::unreadable_arguments; }

void old_launch_async(Call& call, CUfunction /*function*/, int /*width*/, int /*height*/,
                      CUstream stream) {
  call.work.stream = stream;
  old_launch(call);
}

void graph(Call& call, CUgraphExec graph, CUstream stream) {
  call.process.graphs.describe(graph, call.work);
  call.work.stream = stream;
  call.work.unknown_reach = UnknownReach::graph;
}

void host_function(Call& call, CUstream stream) {
  call.work.stream = stream;
  call.work.host_wait = HostWait::callback;
}

DeviceAddress memory_behind(const CUDA_RESOURCE_DESC* resource) {
  if (resource == nullptr) return 0;
  if (resource->resType == CU_RESOURCE_TYPE_LINEAR) return resource->res.linear.devPtr;
  return resource->resType == CU_RESOURCE_TYPE_PITCH2D ? resource->res.pitch2D.devPtr : 0;
}

void texture_object(Call& call, CUtexObject* /*texture*/, const CUDA_RESOURCE_DESC* resource) {
  bind_texture(call, memory_behind(resource));
}

void texture_reference(Call& call, size_t* /*offset*/, CUtexref /*texture*/, CUdeviceptr address) {
  bind_texture(call, address);
}

void texture_reference_2d(Call& call, CUtexref /*texture*/, const CUDA_ARRAY_DESCRIPTOR* /*shape*/,
                          CUdeviceptr address) {
  bind_texture(call, address);
}

}  // namespace spillway::describe
