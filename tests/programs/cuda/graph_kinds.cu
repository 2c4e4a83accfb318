// Graphs larger than the budget, of kinds that the simulated driver cannot run.
#include "tests/programs/cuda/layers.cuh"

namespace {

// Adds the work that `queue` puts on the layers' stream to the graph.
void capture_into(cudaGraph_t graph, const Layers& layers, const std::function<void()>& queue) {
  MUST(cudaStreamBeginCaptureToGraph(layers.stream(), graph, nullptr, nullptr, 0,
                                     cudaStreamCaptureModeGlobal));
  queue();
  MUST(cudaStreamEndCapture(layers.stream(), &graph));
}

cudaGraph_t new_graph() {
  cudaGraph_t graph = nullptr;
  MUST(cudaGraphCreate(&graph, 0));
  return graph;
}

cudaGraphExec_t instantiated(cudaGraph_t graph, unsigned long long flags = 0) {
  cudaGraphExec_t executable = nullptr;
  MUST(cudaGraphInstantiate(&executable, graph, flags));
  return executable;
}

Step launching(cudaGraphExec_t executable, const Layers& layers) {
  return [=, &layers](uint32_t /*step*/) { MUST(cudaGraphLaunch(executable, layers.stream())); };
}

__global__ void repeat_once(cudaGraphConditionalHandle loop, uint32_t* rounds) {
  cudaGraphSetConditional(loop, ++*rounds % 2);
}

// A loop whose body passes over all layers.
Step conditional(Layers& layers) {
  uint32_t* rounds = layers.add_output(1);
  cudaGraph_t graph = new_graph();
  cudaGraphNodeParams loop{cudaGraphNodeTypeConditional};
  MUST(cudaGraphConditionalHandleCreate(&loop.conditional.handle, graph, 1,
                                        cudaGraphCondAssignDefault));
  loop.conditional.type = cudaGraphCondTypeWhile;
  loop.conditional.size = 1;
  cudaGraphNode_t node = nullptr;
#if CUDART_VERSION >= 13000
  MUST(cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &loop));
#else
  MUST(cudaGraphAddNode(&node, graph, nullptr, 0, &loop));
#endif
  capture_into(loop.conditional.phGraph_out[0], layers, [&] {
    layers.stir_all(1);
    repeat_once<<<1, 1, 0, layers.stream()>>>(loop.conditional.handle, rounds);
  });
  return launching(instantiated(graph), layers);
}

// It may begin before the kernel that writes `earlier` has ended.
__global__ void add_earlier(uint32_t* words, const uint32_t* earlier) {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
  cudaGridDependencySynchronize();
#endif
  const uint32_t i = thread_index();
  words[i] = (words[i] * 3 + earlier[kLayerWords - 1 - i]) | kTag;
}

// Cards before compute capability 9.0 get ordinary edges.
Step programmatic(Layers& layers) {
  int major = 0;
  MUST(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0));
  cudaLaunchAttribute edge{};
  edge.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  edge.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{kLayerWords / kThreads, kThreads, 0,
                                  layers.stream(),        &edge,    major >= 9 ? 1U : 0U};
  cudaGraph_t graph = new_graph();
  capture_into(graph, layers, [&] {
    for (uint32_t i = 0; i < kLayers; ++i)
      MUST(cudaLaunchKernelEx(&config, add_earlier, layers[i + 1], layers[i]));
  });
  return launching(instantiated(graph), layers);
}

__global__ void launch_at_end(cudaGraphExec_t executable) {
  cudaGraphLaunch(executable, cudaStreamGraphTailLaunch);
}

// The graph that the host launches names no layer.
Step device_launch(Layers& layers) {
  cudaGraph_t inner = new_graph();
  capture_into(inner, layers, [&] { layers.stir_all(1); });
  cudaGraphExec_t on_device = instantiated(inner, cudaGraphInstantiateFlagDeviceLaunch);
  MUST(cudaGraphUpload(on_device, layers.stream()));
  cudaGraph_t outer = new_graph();
  capture_into(outer, layers, [&] { launch_at_end<<<1, 1, 0, layers.stream()>>>(on_device); });
  return launching(instantiated(outer, cudaGraphInstantiateFlagDeviceLaunch), layers);
}

}  // namespace

int main(int argc, char** argv) {
  return run_mode(argc, argv,
                  {{"conditional", conditional},
                   {"programmatic", programmatic},
                   {"device-launch", device_launch}});
}
