// An ordinary CUDA program, which knows nothing of Spillway. It advances arrays of random number
// generators on the GPU, one array after another, and checks every word on the CPU.
#include <cuda.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <vector>

#include "scripts/demo/generator.hpp"

namespace {

constexpr std::uint64_t kArrayMiB = 8;
constexpr std::uint64_t kArrayBytes = kArrayMiB << 20;
constexpr std::uint64_t kWords = kArrayBytes / sizeof(std::uint32_t);
constexpr int kRounds = 6;

void check(CUresult result, const char* doing) {
  if (result == CUDA_SUCCESS) return;
  const char* name = "an unknown error";
  cuGetErrorName(result, &name);
  std::fprintf(stderr, "demo: %s while %s\n", name, doing);
  std::exit(1);
}

std::vector<std::uint32_t> first_states(std::size_t array) {
  std::vector<std::uint32_t> states(kWords);
  std::iota(states.begin(), states.end(), array * kWords);
  return states;
}

bool holds_final_states(CUdeviceptr address, std::size_t array) {
  std::vector<std::uint32_t> expected = first_states(array);
  for (std::uint32_t& state : expected) {
    for (int round = 0; round < kRounds; ++round) state = next_state(state);
  }
  std::vector<std::uint32_t> actual(kWords);
  check(cuMemcpyDtoH(actual.data(), address, kArrayBytes), "reading the result");
  return actual == expected;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::fputs("usage: demo KERNELS.fatbin MEBIBYTES\n", stderr);
    return 2;
  }
  CUcontext context = nullptr;
  CUmodule module = nullptr;
  CUfunction advance = nullptr;
  std::array<char, 256> card{};
  check(cuInit(0), "starting CUDA");
  check(cuDeviceGetName(card.data(), card.size(), 0), "finding a GPU");
  check(cuDevicePrimaryCtxRetain(&context, 0), "making a context");
  check(cuCtxSetCurrent(context), "entering the context");
  check(cuModuleLoad(&module, argv[1]), "loading the kernels");
  check(cuModuleGetFunction(&advance, module, "demo_advance"), "finding the kernel");

  std::vector<CUdeviceptr> arrays(std::strtoul(argv[2], nullptr, 10) / kArrayMiB);
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    check(cuMemAlloc(&arrays[i], kArrayBytes), "allocating");
    check(cuMemcpyHtoD(arrays[i], first_states(i).data(), kArrayBytes), "uploading");
  }
  for (int round = 0; round < kRounds; ++round) {
    for (CUdeviceptr& array : arrays) {
      std::uint64_t words = kWords;
      std::array<void*, 2> parameters{&array, &words};
      check(cuLaunchKernel(advance, 256, 1, 1, 256, 1, 1, 0, nullptr, parameters.data(), nullptr),
            "launching");
    }
  }
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    if (!holds_final_states(arrays[i], i)) {
      std::fprintf(stderr, "demo: array %zu is wrong\n", i);
      return 1;
    }
    check(cuMemFree(arrays[i]), "freeing");
  }
  std::printf("demo: %zu MiB, %d rounds on %s: every word is right\n", arrays.size() * kArrayMiB,
              kRounds, card.data());
}
