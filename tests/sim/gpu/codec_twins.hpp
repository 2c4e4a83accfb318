// The compression kernels' own source, run with whole blocks of threads.
#pragma once

#include "kernels/codec_abi.hpp"

namespace sim {

void measure_twin(const spillway::kernels::CodecJob& job);
void pack_twin(const spillway::kernels::CodecJob& job);
void expand_twin(const spillway::kernels::CodecJob& job);

}  // namespace sim
