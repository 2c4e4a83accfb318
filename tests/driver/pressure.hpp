// Cheap ways to keep pages moving under the budget that tight() sets.
#pragma once

#include <atomic>
#include <thread>

#include "tests/driver/gpu.hpp"

// Work on this much of a page makes all of it move, and takes almost no time itself.
inline constexpr std::uint64_t kTouchedBytes = 16 * kKiB;

// A short array that has a page to itself.
inline Array lone_array(const Gpu& gpu, CUstream stream = nullptr) {
  return {gpu, kTouchedBytes, stream, device_memory(2 * kMiB)};
}

// Short arrays whose pages come to twice the tight budget.
inline Arrays pressure(const Gpu& gpu, CUstream stream = nullptr) {
  Arrays arrays;
  for (int i = 0; i < 12; ++i) arrays.each.push_back(lone_array(gpu, stream));
  return arrays;
}

// Brings the watched arrays to the device, then submits work again and again while another thread
// pushes them out. Work that touches one without the gate's knowledge finds it unmapped.
template <typename Submit>
void repeat_under_eviction(const std::vector<Array>& watched, CUstream stream, Submit submit) {
  const Gpu& gpu = *watched.front().gpu;
  CUstream busy = new_stream();
  Arrays others = pressure(gpu, busy);
  MUST(cuStreamSynchronize(busy));
  unsigned round = 0;
  for (int pass = 0; pass < 3; ++pass) {
    for (const Array& array : watched) {
      gpu.launch("step_words", stream, array.address, std::uint64_t{0}, 0U);
    }
    MUST(cuStreamSynchronize(stream));
    std::atomic<bool> done = false;
    const std::jthread loop([&] {
      gpu.make_current();
      others.step(1, busy);
      MUST(cuStreamSynchronize(busy));
      done = true;
    });
    do {
      submit(round++);
      MUST(cuStreamSynchronize(stream));
    } while (!done);
  }
  others.verify(busy);
  others.free();
}
