// One kernel stores a pointer in a __device__ variable. After that array has been pushed off the
// device, another kernel follows the pointer, and its one argument leads somewhere else.
#include "tests/programs/cuda/runtime.cuh"

namespace {

using std::uint32_t;

constexpr std::size_t kArrays = 20;
constexpr std::size_t kWords = 16 * kMiB / sizeof(uint32_t);
constexpr unsigned kBlocks = 256;
constexpr unsigned kThreads = 256;

__device__ uint32_t* remembered;

__global__ void remember(uint32_t* array) { remembered = array; }

__global__ void step(uint32_t* array, uint32_t salt) {
  across_grid(kWords, [=](std::uint64_t i) { array[i] = array[i] * 5 + salt * i; });
}

__global__ void mix_with_remembered(uint32_t* array) {
  across_grid(kWords, [=](std::uint64_t i) {
    array[i] = array[i] * 3 + remembered[i];
    remembered[i] ^= array[i] >> 1;
  });
}

}  // namespace

int main() {
  std::vector<uint32_t*> arrays(kArrays);
  for (uint32_t*& array : arrays) {
    array = device_array<uint32_t>(kWords);
    MUST(cudaMemset(array, 1, kWords * sizeof(uint32_t)));
  }
  // The follower's argument is the same in every round, so only the variable tells them apart.
  for (std::size_t hidden = 1; hidden <= 4; ++hidden) {
    remember<<<1, 1>>>(arrays[hidden]);
    for (std::size_t other = 0; other < kArrays; ++other) {
      if (other != hidden) step<<<kBlocks, kThreads>>>(arrays[other], hidden + other);
    }
    mix_with_remembered<<<kBlocks, kThreads>>>(arrays[0]);
  }
  Digest digest;
  for (uint32_t* array : arrays) {
    digest.add(array, kWords, nullptr);
    MUST(cudaFree(array));
  }
  digest.print();
}
