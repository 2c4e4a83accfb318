// Times the compression kernels on one page of each kind of data, checks what comes back, and
// prints a JSON line for each. Rates are in plain bytes a second.
#include <cstring>
#include <vector>

#include "kernels/codec_abi.hpp"
#include "scripts/codec/samples.hpp"
#include "scripts/cuda/module.hpp"
#include "scripts/cuda/rates.hpp"

namespace {

using namespace spillway::kernels;

class Bench {
 public:
  Bench(const char* kernels, std::uint64_t bytes)
      : module_(kernels), bytes_(bytes), tiles_(pinned<Tile>(tiles_in(bytes))) {
    int multiprocessors = 0;
    MUST(cuDeviceGetAttribute(&multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0));
    whole_gpu_ = 2 * multiprocessors;
  }

  // False if the data did not come back.
  bool measure(const char* name, samples::Kind kind) {
    std::vector<std::uint32_t> words(bytes_ / 4);
    samples::fill(words, kind, 1);
    MUST(cuMemcpyHtoD(plain_, words.data(), bytes_));
    const double measuring = rate(kMeasureKernel, 4 * whole_gpu_, 0);
    const std::uint64_t stored = assign_offsets(tiles_);
    const double packing = rate(kPackKernel, kPackBlocksOnLink, packed_on_host_);
    rate(kPackKernel, whole_gpu_, packed_on_device_);
    std::printf(R"({"data": "%s", "size": %.4f, "measure": %.0f, "pack_to_host": %.0f)", name,
                static_cast<double>(stored) / static_cast<double>(bytes_), measuring, packing);

    bool intact = true;
    std::vector<std::uint32_t> back(words.size());
    const auto expand = [&](unsigned blocks, CUdeviceptr packed) {
      MUST(cuMemsetD8(plain_, 0, bytes_));
      const double expanding = rate(kExpandKernel, blocks, packed);
      MUST(cuMemcpyDtoH(back.data(), plain_, bytes_));
      intact = intact && back == words;
      return expanding;
    };
    std::printf(R"(, "expand": %.0f)", expand(whole_gpu_, packed_on_device_));
    std::printf(R"(, "expand_from_host": %.0f)", expand(kExpandBlocksOnLink, packed_on_host_));
    for (const unsigned blocks : {kExpandBlocksOnLink / 2, 2 * kExpandBlocksOnLink}) {
      std::printf(R"(, "expand_from_host_by_%u": %.0f)", blocks, expand(blocks, packed_on_host_));
    }
    std::puts("}");
    return intact;
  }

 private:
  double rate(const char* kernel, unsigned blocks, CUdeviceptr packed) const {
    const CodecJob job{plain_, bytes_, reinterpret_cast<std::uint64_t>(tiles_.data()), packed};
    CUfunction function = module_.kernel(kernel);
    return best_rate(bytes_, [&] { launch_job(function, blocks, kCodecThreads, job); });
  }

  const Module module_;
  const std::uint64_t bytes_;
  std::span<Tile> tiles_;
  const CUdeviceptr plain_ = on_device(bytes_);
  const CUdeviceptr packed_on_device_ = on_device(bytes_);
  const CUdeviceptr packed_on_host_ = on_host(bytes_);
  unsigned whole_gpu_ = 0;
};

}  // namespace

int main(int argc, char** argv) {
  const std::uint64_t mebibytes = argc == 3 ? std::strtoull(argv[2], nullptr, 10) : 64;
  if (argc < 2 || argc > 3 || mebibytes == 0 || mebibytes > 1024) {
    std::fputs("usage: codec_rate LIBRARY_KERNELS.fatbin [MIB, from 1 to 1024]\n", stderr);
    return 2;
  }
  using samples::Kind;
  Bench bench(argv[1], mebibytes << 20U);
  for (const auto& [name, kind] :
       {std::pair{"bf16", Kind::bf16}, std::pair{"fp16", Kind::fp16}, std::pair{"fp32", Kind::fp32},
        std::pair{"noise", Kind::noise}}) {
    if (bench.measure(name, kind)) continue;
    std::fprintf(stderr, "%s data came back wrong\n", name);
    return 1;
  }
}
