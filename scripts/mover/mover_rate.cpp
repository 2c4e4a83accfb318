// Times the copy kernel beside the copy engine, and the fingerprint kernel. Prints one JSON line of
// bytes a second.
#include <cstdio>

#include "kernels/abi.hpp"
#include "scripts/cuda/module.hpp"
#include "scripts/cuda/rates.hpp"

namespace {

using namespace spillway::kernels;

// Larger than the GPU's cache.
constexpr std::uint64_t kBytes = std::uint64_t{256} << 20U;

void print_copy_rates(const Module& module, const char* direction, CopySpan span) {
  CUfunction copy = module.kernel(kCopyKernel);
  const double engine =
      best_rate(kBytes, [&] { MUST(cuMemcpyAsync(span.to, span.from, kBytes, nullptr)); });
  const double kernel = best_rate(kBytes, [&] {
    launch_job(copy, kCopyBlocks, kCopyThreads, CopyBatch{1, {span}});
  });
  std::printf(R"("engine_%s": %.0f, "kernel_%s": %.0f, )", direction, engine, direction, kernel);
}

double fingerprint_rate(const Module& module, CUdeviceptr data) {
  constexpr unsigned kChunks = kBytes / kChunkBytes;
  CUfunction fingerprint = module.kernel(kFingerprintKernel);
  const FingerprintJob job{data, kChunks, on_device(kKeyVectors * sizeof(Vector)),
                           on_host(kChunks * sizeof(Fingerprint))};
  return best_rate(kBytes, [&] { launch_job(fingerprint, kChunks, kFingerprintThreads, job); });
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("usage: mover_rate LIBRARY_KERNELS.fatbin\n", stderr);
    return 2;
  }
  const Module module(argv[1]);
  const CUdeviceptr host = on_host(kBytes);
  const CUdeviceptr device = on_device(kBytes);
  std::putchar('{');
  print_copy_rates(module, "in", {device, host, kBytes});
  print_copy_rates(module, "out", {host, device, kBytes});
  std::printf("\"fingerprint\": %.0f}\n", fingerprint_rate(module, device));
}
