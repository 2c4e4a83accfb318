// Prints the mean microseconds of a small cuMemAlloc, made from a stack as deep as a framework's.
#include <chrono>
#include <cstdio>
#include <thread>

#include "scripts/cuda/module.hpp"

namespace {

constexpr int kStackDepth = 48;
constexpr int kTimedAllocations = 20'000;

// Each depth is a function of its own, as in a real stack.
template <int Depth>
[[gnu::noinline]] double allocate_at_depth() {
  if constexpr (Depth > 0) {
    const volatile double not_a_tail_call = allocate_at_depth<Depth - 1>();
    return not_a_tail_call;
  } else {
    CUdeviceptr address = 0;
    const auto start = std::chrono::steady_clock::now();
    MUST(cuMemAlloc(&address, 512));
    const std::chrono::duration<double, std::micro> took = std::chrono::steady_clock::now() - start;
    MUST(cuMemFree(address));
    return took.count();
  }
}

}  // namespace

int main(int count, char** arguments) {
  const Module module(count > 1 ? arguments[1] : "");
  CUdeviceptr keeps_the_page = 0;
  MUST(cuMemAlloc(&keeps_the_page, 512));
  double total = 0;
  for (int i = 0; i < kTimedAllocations; ++i) {
    total += allocate_at_depth<kStackDepth>();
    // Lets the log's thread keep up, so that no event is dropped unpaid for.
    if (i % 1000 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  std::printf("%.2f\n", total / kTimedAllocations);
}
