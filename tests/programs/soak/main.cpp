// Random allocations, frees, copies and kernels on several threads. It knows nothing of Spillway,
// and exits with 0 if every word was right.
#include <atomic>
#include <chrono>
#include <cinttypes>
#include <thread>

#include "tests/programs/soak/worker.hpp"

int main(int argc, char** argv) {
  constexpr std::uint64_t kThreads = 4;
  const auto number = [&](int index) { return std::strtoull(argv[index], nullptr, 10); };
  if (argc != 5 || number(3) < 16) {
    std::fputs("usage: soak KERNELS.fatbin SECONDS MEBIBYTES SEED, with 16 MiB or more\n", stderr);
    return 2;
  }
  const Module module(argv[1]);
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(number(2));
  std::atomic<std::uint64_t> allocated_bytes = 0;
  std::atomic<std::uint64_t> checked_bytes = 0;
  const auto work = [&](std::uint64_t thread) {
    module.make_current();
    Worker worker(module, (number(3) << 20) / kThreads, number(4) * kThreads + thread);
    while (std::chrono::steady_clock::now() < end) worker.step();
    worker.finish();
    allocated_bytes += worker.allocated_bytes();
    checked_bytes += worker.checked_bytes();
  };
  std::array<std::thread, kThreads> threads;
  for (std::uint64_t i = 0; i < kThreads; ++i) threads[i] = std::thread(work, i);
  for (std::thread& thread : threads) thread.join();
  std::printf("allocated_bytes %" PRIu64 "\nchecked_bytes %" PRIu64 "\n", allocated_bytes.load(),
              checked_bytes.load());
}
