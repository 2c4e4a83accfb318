// An ordinary CUDA runtime program with 64 MiB of data. It exits with 0 if its result is right.
#include <algorithm>
#include <cstdio>
#include <vector>

__global__ void triple_and_add(unsigned* data, unsigned addend) {
  unsigned& word = data[blockIdx.x * blockDim.x + threadIdx.x];
  word = word * 3 + addend;
}

int main() {
  constexpr unsigned kWords = 1 << 20;
  std::vector<unsigned*> arrays(16);
  for (unsigned*& array : arrays) {
    cudaMalloc(&array, kWords * sizeof(unsigned));
    cudaMemset(array, 0, kWords * sizeof(unsigned));
  }
  for (int round = 0; round < 3; ++round) {
    for (unsigned i = 0; i < arrays.size(); ++i)
      triple_and_add<<<kWords / 256, 256>>>(arrays[i], i);
  }
  std::vector<unsigned> result(kWords);
  unsigned wrong = 0;
  for (unsigned i = 0; i < arrays.size(); ++i) {
    cudaMemcpy(result.data(), arrays[i], kWords * sizeof(unsigned), cudaMemcpyDeviceToHost);
    wrong += kWords - std::count(result.begin(), result.end(), 13 * i);
    cudaFree(arrays[i]);
  }
  const cudaError_t error = cudaGetLastError();
  std::fprintf(stderr, "%u wrong words, %s\n", wrong, cudaGetErrorName(error));
  return wrong == 0 && error == cudaSuccess ? 0 : 1;
}
