#include <cstring>

#include "interpose/describe.hpp"

namespace spillway::describe {
namespace {

constexpr const char* kUnreadable = "arguments cannot be read";
constexpr DeviceAddress kLowestAddress = 0x10000;
constexpr DeviceAddress kHighestAddress = DeviceAddress{1} << 57U;

bool points_to_foreign_memory(const Process& process, std::span<const std::byte> arguments) {
  std::vector<DeviceAddress> words;
  for (std::size_t at = 0; at + sizeof(DeviceAddress) <= arguments.size();
       at += sizeof(DeviceAddress)) {
    DeviceAddress word = 0;
    std::memcpy(&word, &arguments[at], sizeof word);
    if (word >= kLowestAddress && word < kHighestAddress) words.push_back(word);
  }
  return process.foreign.contains_any(words);
}

// The texture outlives the call, and any kernel may sample it.
void bind_texture(Call& call, CUdeviceptr address) {
  call.work.runs = false;
  call.work.pointers = {address};
  if (Pager* pager = call.process.owner_of(address)) {
    pager->note_stored_pointers(call.work.pointers, 0);
  }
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
  for (const Variable& variable : call.process.code.look_up_variables()) {
    call.process.add_variable(variable);
  }
  std::vector<std::byte> arguments;
  const auto launch = call.process.kernel_arguments.read(function, parameters, extra, arguments);
  work.kernel = launch.kernel;
  // At every offset, since a packed struct need not align its pointers.
  call.process.find_pointers(arguments, 1, work.pointers);
  if (!launch.readable) {
    work.opaque = kUnreadable;
  } else if (work.pointers.empty()) {
    work.opaque = "no paged argument";
  } else if (points_to_foreign_memory(call.process, arguments)) {
    work.opaque = "argument in unpaged memory";
  }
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

void old_launch(Call& call) { call.work.opaque = kUnreadable; }

void old_launch_async(Call& call, CUfunction /*function*/, int /*width*/, int /*height*/,
                      CUstream stream) {
  call.work.stream = stream;
  old_launch(call);
}

void graph(Call& call, CUgraphExec graph, CUstream stream) {
  call.process.graphs.describe(graph, call.work);
  call.work.stream = stream;
  call.work.opaque = "graph";
}

void texture_object(Call& call, CUtexObject* /*texture*/, const CUDA_RESOURCE_DESC* resource) {
  CUdeviceptr address = 0;
  if (resource != nullptr && resource->resType == CU_RESOURCE_TYPE_LINEAR) {
    address = resource->res.linear.devPtr;
  } else if (resource != nullptr && resource->resType == CU_RESOURCE_TYPE_PITCH2D) {
    address = resource->res.pitch2D.devPtr;
  }
  bind_texture(call, address);
}

void texture_reference(Call& call, size_t* /*offset*/, CUtexref /*texture*/, CUdeviceptr address) {
  bind_texture(call, address);
}

void texture_reference_2d(Call& call, CUtexref /*texture*/, const CUDA_ARRAY_DESCRIPTOR* /*shape*/,
                          CUdeviceptr address) {
  bind_texture(call, address);
}

}  // namespace spillway::describe
