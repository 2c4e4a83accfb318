// The bodies of the compression kernels. The simulated driver compiles this same file as C++.
#pragma once

#include "kernels/tile_coding.cuh"

namespace spillway::kernels {

__device__ inline unsigned length_of(const CodecJob& job, uint64_t index) {
  const uint64_t left = job.bytes - index * kTileBytes;
  return left < kTileBytes ? static_cast<unsigned>(left) : kTileBytes;
}

template <typename Element>
__device__ Element* plain_tile(const CodecJob& job, uint64_t index) {
  return reinterpret_cast<Element*>(job.plain + index * kTileBytes);
}

__device__ inline void load_own(const uint4* from, unsigned bytes, uint4 (&own)[kOwnVectors]) {
  SPILLWAY_UNROLL
  for (unsigned v = 0; v < kOwnVectors; ++v) {
    if (own_vector(v) * sizeof(uint4) < bytes) own[v] = __ldcs(from + own_vector(v));
  }
}

__device__ inline void store_own(uint4* to, unsigned bytes, const uint4* from) {
  SPILLWAY_UNROLL
  for (unsigned v = 0; v < kOwnVectors; ++v) {
    if (own_vector(v) * sizeof(uint4) < bytes) to[own_vector(v)] = from[own_vector(v)];
  }
}

// Only the last tile of a job can be short, and no page ends in one.
__device__ inline void copy_short_tile(uint8_t* to, const uint8_t* from, unsigned bytes) {
  for (unsigned at = threadIdx.x; at < bytes; at += kCodecThreads) to[at] = from[at];
}

__device__ inline bool repeats(uint4 vector, uint64_t value) {
  return joined(vector.x, vector.y) == value && joined(vector.z, vector.w) == value;
}

// Chooses a tile's coding from a quarter of it.
struct Sampler {
  static constexpr unsigned kPlainBits = kCodecThreads * 128;
  static constexpr unsigned kLiteralBits = 12;

  unsigned counts[kExponents];
  uint8_t commonest[kLiteralRank];
  unsigned saved_bits;

  // For the whole block. Takes the layout if the sample then has fewer than `fewest_bits`.
  template <typename Layout>
  __device__ void consider(uint4 sample, unsigned& fewest_bits, Tile& tile) {
    constexpr unsigned kSamples = kCodecThreads * Layout::kElements;
    using Histogram = cub::BlockHistogram<uint8_t, kCodecThreads, Layout::kElements, kExponents,
                                          cub::BLOCK_HISTO_ATOMIC>;
    __shared__ typename Histogram::TempStorage storage;
    uint8_t exponents[Layout::kElements];
    SPILLWAY_UNROLL
    for (unsigned e = 0; e < Layout::kElements; ++e) {
      exponents[e] = static_cast<uint8_t>(Layout::exponent(bits_of(sample), e));
    }
    Histogram(storage).Histogram(exponents, counts);
    if (threadIdx.x < kLiteralRank) commonest[threadIdx.x] = 0;
    if (threadIdx.x == 0) saved_bits = 0;
    __syncthreads();

    // Leaving out rare exponents spares random data the ranking.
    const unsigned count = threadIdx.x < kExponents ? counts[threadIdx.x] : 0;
    if (count > kSamples / 100) {
      unsigned rank = 0;
      for (unsigned other = 0; other < 1U << Layout::kExponentBits; ++other) {
        rank += counts[other] + (other < threadIdx.x ? 1 : 0) > count ? 1 : 0;
      }
      if (rank < kLiteralRank) {
        commonest[rank] = static_cast<uint8_t>(threadIdx.x);
        atomicAdd(&saved_bits, count * (kLiteralBits - (rank < kEscape ? 2 : 4)));
      }
    }
    __syncthreads();

    const unsigned bits = kSamples * (Layout::kRestBits + kLiteralBits) - saved_bits;
    if (bits >= fewest_bits) return;
    fewest_bits = bits;
    tile.kind = Layout::kKind;
    tile.key = 0;
    for (unsigned rank = 0; rank < kLiteralRank; ++rank) {
      tile.key |= uint64_t{commonest[rank]} << 8 * rank;
    }
  }
};

__device__ inline uint16_t aligned_for_link(unsigned bytes) {
  return static_cast<uint16_t>((bytes + kStoredAlignment - 1) & ~(kStoredAlignment - 1));
}

__device__ inline Tile measure_tile(const uint4* data) {
  __shared__ Sampler sampler;
  uint4 own[kOwnVectors]{};
  const uint4 sample = data[own_vector(threadIdx.x / 32 % kOwnVectors)];
  const uint4 start = data[0];
  const uint64_t value = joined(start.x, start.y);
  if (__syncthreads_and(repeats(sample, value)) != 0) {
    load_own(data, kTileBytes, own);
    bool same = true;
    SPILLWAY_UNROLL
    for (unsigned v = 0; v < kOwnVectors; ++v) same = same && repeats(own[v], value);
    if (__syncthreads_and(same) != 0) return {value, 0, 0, TileKind::constant};
  }

  Tile tile{0, 0, kTileBytes, TileKind::plain};
  unsigned fewest_bits = Sampler::kPlainBits / 16 * 15;
  sampler.consider<Bf16>(sample, fewest_bits, tile);
  sampler.consider<Fp16>(sample, fewest_bits, tile);
  sampler.consider<Fp32>(sample, fewest_bits, tile);
  if (tile.kind == TileKind::plain) return tile;

  load_own(data, kTileBytes, own);
  unsigned stored = kTileBytes;
  with_layout(tile.kind,
              [&](auto layout) { stored = classify<decltype(layout)>(tile.key, own).stored; });
  if (stored >= kTileBytes) return {0, 0, kTileBytes, TileKind::plain};
  tile.stored = aligned_for_link(stored);
  return tile;
}

__device__ inline void measure_tiles(const CodecJob& job) {
  for (uint64_t index = blockIdx.x; index < tiles_in(job.bytes); index += gridDim.x) {
    const unsigned length = length_of(job, index);
    const Tile tile = length == kTileBytes ? measure_tile(plain_tile<const uint4>(job, index))
                                           : Tile{0, 0, aligned_for_link(length), TileKind::plain};
    if (threadIdx.x == 0) reinterpret_cast<Tile*>(job.tiles)[index] = tile;
  }
}

// Calls visit(index of the first, tiles, count) for the block's share of the tiles. Their
// descriptions are in host memory, so many are fetched at once.
template <typename Visit>
__device__ void for_each_run(const CodecJob& job, Visit visit) {
  constexpr unsigned kLongestRun = 64;
  __shared__ Tile tiles[kLongestRun];
  const auto all = static_cast<unsigned>(tiles_in(job.bytes));
  const unsigned share = (all + gridDim.x - 1) / gridDim.x;
  const unsigned run = share < kLongestRun ? share : kLongestRun;
  for (unsigned first = blockIdx.x * run; first < all; first += gridDim.x * run) {
    const unsigned count = all - first < run ? all - first : run;
    if (threadIdx.x < count) {
      tiles[threadIdx.x] = reinterpret_cast<const Tile*>(job.tiles)[first + threadIdx.x];
    }
    __syncthreads();
    visit(first, tiles, count);
    __syncthreads();
  }
}

__device__ inline void pack_tile(const CodecJob& job, unsigned index, const Tile tile) {
  __shared__ StagedTile staged;
  const unsigned length = length_of(job, index);
  uint4 own[kOwnVectors]{};
  if (length == kTileBytes) load_own(plain_tile<const uint4>(job, index), length, own);
  SPILLWAY_UNROLL
  for (unsigned v = 0; v < kOwnVectors; ++v) {
    staged.vectors[own_vector(v)] = tile.kind == TileKind::plain ? own[v] : uint4{};
  }
  if (length != kTileBytes) {
    __syncthreads();
    copy_short_tile(staged.bytes(), plain_tile<const uint8_t>(job, index), length);
  }
  with_layout(tile.kind, [&](auto layout) {
    const Codes codes = classify<decltype(layout)>(tile.key, own);
    if (codes.stored <= tile.stored) encode_tile<decltype(layout)>(own, codes, staged);
  });
  __syncthreads();
  store_own(reinterpret_cast<uint4*>(job.packed + tile.offset), tile.stored, staged.vectors);
}

__device__ inline void pack_tiles(const CodecJob& job) {
  for_each_run(job, [&](unsigned first, const Tile* tiles, unsigned count) {
    for (unsigned i = 0; i < count; ++i) {
      if (tiles[i].stored != 0) pack_tile(job, first + i, tiles[i]);
    }
  });
}

__device__ inline void expand_tile(const CodecJob& job, unsigned index, const Tile tile,
                                   StagedTile& staged) {
  uint4* out = plain_tile<uint4>(job, index);
  if (const unsigned length = length_of(job, index); length != kTileBytes) {
    copy_short_tile(plain_tile<uint8_t>(job, index), staged.bytes(), length);
  } else if (tile.kind == TileKind::plain) {
    store_own(out, kTileBytes, staged.vectors);
  } else if (tile.kind == TileKind::constant) {
    const auto low = static_cast<uint32_t>(tile.key);
    const auto high = static_cast<uint32_t>(tile.key >> 32);
    for (unsigned v = 0; v < kOwnVectors; ++v) out[own_vector(v)] = {low, high, low, high};
  } else {
    with_layout(tile.kind,
                [&](auto layout) { decode_tile<decltype(layout)>(tile.key, staged, out); });
  }
}

// The next tile crosses the link while this one is decoded.
__device__ inline void expand_tiles(const CodecJob& job) {
  __shared__ StagedTile staged;
  for_each_run(job, [&](unsigned first, const Tile* tiles, unsigned count) {
    uint4 arriving[kOwnVectors]{};
    const auto request = [&](const Tile& tile) {
      load_own(reinterpret_cast<const uint4*>(job.packed + tile.offset), tile.stored, arriving);
    };
    request(tiles[0]);
    for (unsigned i = 0; i < count; ++i) {
      SPILLWAY_UNROLL
      for (unsigned v = 0; v < kOwnVectors; ++v) staged.vectors[own_vector(v)] = arriving[v];
      __syncthreads();
      if (i + 1 < count) request(tiles[i + 1]);
      expand_tile(job, first + i, tiles[i], staged);
      __syncthreads();
    }
  });
}

}  // namespace spillway::kernels
