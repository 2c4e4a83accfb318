// A page is copied to the host ahead of its eviction, while kernels can still change it.
#include <algorithm>
#include <random>

#include "tests/driver/harness/gpu.hpp"
#include "tests/driver/harness/setups.hpp"

PROGRAM(change_pages_under_write_ahead) {
  constexpr std::uint64_t kMask = 0x5a5a5a5a5a5a5a5a;
  constexpr std::uint32_t kArrays = 10;
  constexpr std::uint64_t kChunks = 4 * kMiB / 4 / kWordsInChunk;
  const Gpu gpu;
  CUstream stream = new_stream();
  Arrays arrays(gpu, kArrays, 4 * kMiB, stream);
  std::vector<std::uint64_t> disguised;
  for (const Array& array : arrays.each) disguised.push_back(array.address ^ kMask);
  const CUdeviceptr table = device_memory(kArrays * sizeof kMask);
  MUST(cuMemcpyHtoDAsync(table, disguised.data(), kArrays * sizeof kMask, stream));

  // After an even number of inversions a word has its old value, and only a copy may differ.
  std::mt19937 random(1);
  bool is_inverted = false;
  for (std::uint32_t launch = 0; launch < 8 * kArrays; ++launch) {
    const std::uint32_t times = 12 + random() % 2;
    Array& own = arrays.each[launch % kArrays];
    gpu.launch("flicker_and_step", stream, table, kArrays, kMask, kChunks, times, own.address,
               kWordsInChunk - 1);
    is_inverted ^= times % 2 != 0;
    for (std::uint64_t i = 0; i < kWordsInChunk - 1; ++i)
      own.expected[i] = stepped(own.expected[i], times);
  }
  for (Array& array : arrays.each) {
    for (std::uint64_t chunk = 1; is_inverted && chunk <= kChunks; ++chunk)
      array.expected[chunk * kWordsInChunk - 1] ^= ~0U;
  }
  arrays.verify(stream);
}

TEST_CASE("a write ahead loses nothing to a kernel that keeps changing the page", "[threads]") {
  check(paged(change_pages_under_write_ahead), [](const Outcome& outcome) {
    CHECK(outcome.events("write_ahead") > 0);
    evicted_and_fetched(outcome);
  });
}

PROGRAM(change_pages_in_a_loop) {
  const Gpu gpu;
  CUstream stream = new_stream();
  Arrays arrays = twice_the_budget(gpu, stream);
  for (std::uint32_t turn = 0; turn < 8; ++turn) {
    for (Array& array : arrays.each) {
      array.step(turn, stream);
      // It leaves the link idle, with the array's visit over.
      MUST(cuStreamSynchronize(stream));
    }
  }
  // Out of turn, so that pages change after they were written ahead.
  std::ranges::reverse(arrays.each);
  for (Array& array : arrays.each) array.step(1, stream);
  arrays.verify(stream);
}

TEST_CASE("a loop of known kernels has its changed pages written ahead", "[threads]") {
  check(paged(change_pages_in_a_loop).with({{"SPILLWAY_OVERLAP", "allocations"}}),
        [](const Outcome& outcome) {
          CHECK(outcome.events("write_ahead") > 0);
          evicted_and_fetched(outcome);
        });
}
