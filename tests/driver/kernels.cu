// The tests' kernels. The simulated driver compiles this same file as C++.
#include "tests/driver/words.hpp"

using std::uint32_t;
using std::uint64_t;

namespace {

template <typename Visit>
__device__ void for_each_index(uint64_t count, Visit visit) {
  const uint64_t stride = uint64_t{gridDim.x} * blockDim.x;
  for (uint64_t i = uint64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += stride) {
    visit(i);
  }
}

__device__ void step_all(uint32_t* data, uint64_t count, uint32_t salt) {
  for_each_index(count, [=](uint64_t i) { data[i] = stepped(data[i], salt); });
}

}  // namespace

__device__ uint32_t* global_target;

extern "C" {

__global__ void fill_words(uint32_t* data, uint64_t count, uint32_t seed) {
  for_each_index(count, [=](uint64_t i) { data[i] = filled(i, seed); });
}

__global__ void step_words(uint32_t* data, uint64_t count, uint32_t salt) {
  step_all(data, count, salt);
}

__global__ void step_span(WordSpan span) { step_all(span.end - span.count, span.count, span.salt); }

__global__ void mix_words(uint32_t* to, const uint32_t* from, uint64_t count) {
  for_each_index(count, [=](uint64_t i) { to[i] = stepped(to[i], from[i]); });
}

__global__ void sum_words(const uint32_t* data, uint64_t count, uint32_t* total) {
  uint32_t sum = 0;
  for_each_index(count, [&](uint64_t i) { sum += data[i]; });
  atomicAdd(total, sum);
}

__global__ void store_address(uint32_t** slot, uint32_t* address) { *slot = address; }

__global__ void step_through_table(uint32_t* const* table, uint32_t entry, uint64_t count,
                                   uint32_t salt) {
  step_all(table[entry], count, salt);
}

__global__ void step_through_global(uint64_t count, uint32_t salt) {
  step_all(global_target, count, salt);
}

__global__ void copy_from_texture(uint32_t* to, unsigned long long texture, uint64_t count) {
  for_each_index(count,
                 [=](uint64_t i) { to[i] = tex1Dfetch<uint32_t>(texture, static_cast<int>(i)); });
}

// Raises one flag, waits for another, and only then touches its data.
__global__ void signal_wait_step(volatile uint32_t* raise, const volatile uint32_t* await,
                                 uint32_t* data, uint64_t count, uint32_t salt) {
  if (threadIdx.x == 0) {
    *raise = 1;
    __threadfence_system();
    while (*await == 0) __nanosleep(100000);
  }
  __syncthreads();
  step_all(data, count, salt);
}
}
