// Times an allocation, a free and a launch while many small allocations are alive, and prints a
// JSON line for each count. With no count it ends after one launch, for timing the start-up.
#include <algorithm>
#include <chrono>
#include <cstdint>
#include <vector>

#include "scripts/cuda/module.hpp"

namespace {

constexpr std::uint64_t kBytesEach = 4096;
constexpr std::size_t kCallsInBatch = 1000;
constexpr int kBatches = 7;
// Launches go round this many allocations. They stay on the device, so that the time is the
// bookkeeping's and not the link's.
constexpr std::size_t kLaunchedOn = 256;

class Timings {
 public:
  template <typename Call>
  void time_batch(Call call) {
    const auto start = std::chrono::steady_clock::now();
    for (std::size_t i = 0; i < kCallsInBatch; ++i) call(i);
    MUST(cuCtxSynchronize());
    const std::chrono::duration<double, std::micro> took = std::chrono::steady_clock::now() - start;
    microseconds_.push_back(took.count() / kCallsInBatch);
  }

  double median() {
    std::sort(microseconds_.begin(), microseconds_.end());
    return microseconds_[microseconds_.size() / 2];
  }

 private:
  std::vector<double> microseconds_;
};

void measure(CUfunction advance, const std::vector<CUdeviceptr>& live) {
  Timings allocating;
  Timings freeing;
  Timings launching;
  std::vector<CUdeviceptr> extra(kCallsInBatch);
  const std::size_t middle = (live.size() - kLaunchedOn) / 2;
  for (int batch = 0; batch < kBatches; ++batch) {
    allocating.time_batch([&](std::size_t i) { MUST(cuMemAlloc(&extra[i], kBytesEach)); });
    freeing.time_batch([&](std::size_t i) { MUST(cuMemFree(extra[i])); });
    launching.time_batch([&](std::size_t i) {
      launch(advance, 1, nullptr, live[middle + i % kLaunchedOn], std::uint64_t{1});
    });
  }
  std::printf(R"({"live": %zu, "allocation_us": %.3f, "free_us": %.3f, "launch_us": %.3f})",
              live.size(), allocating.median(), freeing.median(), launching.median());
  std::puts("");
  std::fflush(stdout);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) {
    std::fputs("usage: live_allocations KERNELS.fatbin [RISING_COUNT...]\n", stderr);
    return 2;
  }
  CUfunction advance = Module(argv[1]).kernel("demo_advance");
  std::vector<CUdeviceptr> live(1);
  MUST(cuMemAlloc(live.data(), kBytesEach));
  launch(advance, 1, nullptr, live[0], std::uint64_t{1});
  MUST(cuCtxSynchronize());
  for (int i = 2; i < argc; ++i) {
    const std::size_t count = std::max(std::strtoul(argv[i], nullptr, 10), kLaunchedOn);
    while (live.size() < count) MUST(cuMemAlloc(&live.emplace_back(), kBytesEach));
    measure(advance, live);
  }
}
