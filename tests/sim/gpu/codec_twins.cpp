#include "tests/sim/gpu/codec_twins.hpp"

#include "tests/sim/gpu/cuda_on_fibres.hpp"

#include "kernels/codec.cuh"

namespace sim {
namespace {

using spillway::kernels::CodecJob;

// Few enough that each block gets several tiles, and on a large page several runs of them.
constexpr unsigned kBlocks = 3;

void run_codec(void (*body)(const CodecJob&), const CodecJob& job) {
  fibres::run_grid(kBlocks, spillway::kernels::kCodecThreads, [&] { body(job); });
}

}  // namespace

void measure_twin(const CodecJob& job) { run_codec(spillway::kernels::measure_tiles, job); }
void pack_twin(const CodecJob& job) { run_codec(spillway::kernels::pack_tiles, job); }
void expand_twin(const CodecJob& job) { run_codec(spillway::kernels::expand_tiles, job); }

}  // namespace sim
