// The start of a small driver-API program.
#pragma once

#include <cuda.h>

#include <array>

#include "scripts/cuda/must.hpp"

// Kernels from a file, in the first GPU's primary context, which becomes current.
class Module {
 public:
  explicit Module(const char* path) {
    MUST(cuInit(0));
    MUST(cuDevicePrimaryCtxRetain(&context_, 0));
    make_current();
    MUST(cuModuleLoad(&module_, path));
  }

  void make_current() const { MUST(cuCtxSetCurrent(context_)); }

  [[nodiscard]] CUfunction kernel(const char* name) const {
    CUfunction function = nullptr;
    MUST(cuModuleGetFunction(&function, module_, name));
    return function;
  }

 private:
  CUcontext context_ = nullptr;
  CUmodule module_ = nullptr;
};

// The arguments must have the sizes of the kernel's parameters.
template <typename... Arguments>
void launch(CUfunction kernel, unsigned blocks, CUstream stream, Arguments... arguments) {
  constexpr unsigned kThreads = 256;
  std::array<void*, sizeof...(Arguments)> parameters{&arguments...};
  MUST(cuLaunchKernel(kernel, blocks, 1, 1, kThreads, 1, 1, 0, stream, parameters.data(), nullptr));
}
