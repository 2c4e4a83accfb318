// How one block codes and decodes one tile of floats.
//
// Thread t owns vectors t, t + kCodecThreads and so on. The stored bytes are, in order:
//   rests         each vector's bits without the exponents: two planes of words, then of bytes
//   first codes   2 bits an element, in planes of a word for each thread. 3 is an escape
//   second codes  2 bits for each such escape, thread after thread. 3 is an escape again
//   literals      a byte for each of those
// So two prefix sums tell every thread where its own codes are.
#pragma once

#include "kernels/codec_abi.hpp"

#ifdef __CUDACC__
#define SPILLWAY_UNROLL _Pragma("unroll")
#else
#define SPILLWAY_UNROLL
#endif

namespace spillway::kernels {

using std::uint16_t;
using std::uint32_t;
using std::uint64_t;
using std::uint8_t;

inline constexpr unsigned kTileVectors = kTileBytes / sizeof(uint4);
inline constexpr unsigned kOwnVectors = kTileVectors / kCodecThreads;
inline constexpr unsigned kExponents = 256;
inline constexpr unsigned kEscape = 3;
inline constexpr unsigned kLiteralRank = 2 * kEscape;

using PrefixSum = cub::BlockScan<unsigned, kCodecThreads, cub::BLOCK_SCAN_WARP_SCANS>;

// A tile's stored bytes in shared memory, so that they cross the link in whole vectors.
struct StagedTile {
  uint4 vectors[kTileVectors];

  __device__ uint32_t* words() { return reinterpret_cast<uint32_t*>(vectors); }
  __device__ uint8_t* bytes() { return reinterpret_cast<uint8_t*>(vectors); }
};

__device__ inline unsigned own_vector(unsigned nth) { return nth * kCodecThreads + threadIdx.x; }

__device__ inline uint64_t joined(uint32_t low, uint32_t high) {
  return uint64_t{high} << 32 | low;
}

// Bit fields of up to four words. Their places are known when compiling, so all is in registers.
struct Bits {
  uint32_t words[4];

  __device__ uint32_t get(unsigned at, unsigned width) const {
    uint32_t value = words[at / 32] >> at % 32;
    if (at % 32 + width > 32) value |= words[at / 32 + 1] << (32 - at % 32);
    return width == 32 ? value : value & ((1U << width) - 1);
  }
  __device__ void put(unsigned at, unsigned width, uint32_t value) {
    words[at / 32] |= value << at % 32;
    if (at % 32 + width > 32) words[at / 32 + 1] |= value >> (32 - at % 32);
  }
};

__device__ inline Bits bits_of(uint4 vector) { return {{vector.x, vector.y, vector.z, vector.w}}; }

template <TileKind kItsKind, unsigned kItsBits, unsigned kMantissaBits>
struct FloatLayout {
  static constexpr TileKind kKind = kItsKind;
  static constexpr unsigned kBits = kItsBits;
  static constexpr unsigned kExponentBits = kBits - 1 - kMantissaBits;
  static constexpr unsigned kRestBits = kMantissaBits + 1;
  static constexpr unsigned kElements = 128 / kBits;  // in a vector
  static constexpr unsigned kBytePlanes = kElements * kRestBits / 8 - 8;
  static constexpr unsigned kFirstCodeWords = kOwnVectors * kElements / 16;

  static constexpr unsigned kBytePlanesAt = 8 * kTileVectors;
  static constexpr unsigned kFirstCodesAt = kBytePlanesAt + kBytePlanes * kTileVectors;
  static constexpr unsigned kSecondCodesAt = kFirstCodesAt + 4 * kFirstCodeWords * kCodecThreads;
  static constexpr uint32_t kMantissaMask = (1U << kMantissaBits) - 1;

  __device__ static unsigned literals_at(unsigned escapes) {
    return kSecondCodesAt + (escapes + 15) / 16 * 4;
  }
  __device__ static uint32_t exponent(const Bits& vector, unsigned element) {
    return vector.get(element * kBits + kMantissaBits, kExponentBits);
  }
  __device__ static uint32_t rest(uint32_t value) {
    return (value & kMantissaMask) | (value >> (kBits - 1)) << kMantissaBits;
  }
  __device__ static uint32_t value(uint32_t exponent, uint32_t rest) {
    return (rest & kMantissaMask) | exponent << kMantissaBits |
           (rest >> kMantissaBits) << (kBits - 1);
  }
};

using Bf16 = FloatLayout<TileKind::bf16, 16, 7>;
using Fp16 = FloatLayout<TileKind::fp16, 16, 10>;
using Fp32 = FloatLayout<TileKind::fp32, 32, 23>;

// Calls visit(layout), if the kind is one of floats.
template <typename Visit>
__device__ void with_layout(TileKind kind, Visit visit) {
  if (kind == TileKind::bf16) visit(Bf16{});
  if (kind == TileKind::fp16) visit(Fp16{});
  if (kind == TileKind::fp32) visit(Fp32{});
}

__device__ inline unsigned count_escapes(uint64_t codes) {
  return __popcll(codes & codes >> 1 & 0x5555'5555'5555'5555U);
}

// The codes of one thread's elements, and where they go.
struct Codes {
  uint64_t first = 0;
  uint64_t second = 0;
  unsigned escapes_before = 0;
  unsigned literals_before = 0;
  unsigned literals_at = 0;
  unsigned stored = 0;  // of the whole tile
};

// For the whole block. A barrier must come before the next call.
template <typename Layout>
__device__ Codes classify(uint64_t key, const uint4 (&own)[kOwnVectors]) {
  __shared__ uint8_t ranks[kExponents];
  __shared__ PrefixSum::TempStorage sums;
  if (threadIdx.x < kExponents) {
    unsigned rank = 0;
    while (rank < kLiteralRank && (key >> 8 * rank & 0xff) != threadIdx.x) ++rank;
    ranks[threadIdx.x] = static_cast<uint8_t>(rank);
  }
  __syncthreads();
  Codes codes;
  unsigned escapes = 0;
  SPILLWAY_UNROLL
  for (unsigned i = 0; i < kOwnVectors * Layout::kElements; ++i) {
    const unsigned rank =
        ranks[Layout::exponent(bits_of(own[i / Layout::kElements]), i % Layout::kElements)];
    const unsigned first = rank < kEscape ? rank : kEscape;
    codes.first |= uint64_t{first} << 2 * i;
    codes.second |= uint64_t{rank - first} << 2 * escapes;
    escapes += first == kEscape ? 1 : 0;
  }
  // A tile has at most 2^14 elements, so one sum carries both counts.
  unsigned before = 0;
  unsigned all = 0;
  PrefixSum(sums).ExclusiveSum(escapes | count_escapes(codes.second) << 16, before, all);
  codes.escapes_before = before & 0xffff;
  codes.literals_before = before >> 16;
  codes.literals_at = Layout::literals_at(all & 0xffff);
  codes.stored = codes.literals_at + (all >> 16);
  return codes;
}

// `staged` starts as zeros, and the codes fit in it.
template <typename Layout>
__device__ void encode_tile(const uint4 (&own)[kOwnVectors], const Codes& codes,
                            StagedTile& staged) {
  uint64_t second = codes.second;
  unsigned literal = codes.literals_at + codes.literals_before;
  SPILLWAY_UNROLL
  for (unsigned v = 0; v < kOwnVectors; ++v) {
    const Bits vector = bits_of(own[v]);
    Bits rests{};
    SPILLWAY_UNROLL
    for (unsigned e = 0; e < Layout::kElements; ++e) {
      rests.put(e * Layout::kRestBits, Layout::kRestBits,
                Layout::rest(vector.get(e * Layout::kBits, Layout::kBits)));
      if ((codes.first >> 2 * (v * Layout::kElements + e) & 3) != kEscape) continue;
      if ((second & 3) == kEscape) {
        staged.bytes()[literal++] = static_cast<uint8_t>(Layout::exponent(vector, e));
      }
      second >>= 2;
    }
    staged.words()[own_vector(v)] = rests.words[0];
    staged.words()[kTileVectors + own_vector(v)] = rests.words[1];
    SPILLWAY_UNROLL
    for (unsigned plane = 0; plane != Layout::kBytePlanes; ++plane) {
      staged.bytes()[Layout::kBytePlanesAt + plane * kTileVectors + own_vector(v)] =
          static_cast<uint8_t>(rests.words[2] >> 8 * plane);
    }
  }
  SPILLWAY_UNROLL
  for (unsigned word = 0; word < Layout::kFirstCodeWords; ++word) {
    staged.words()[Layout::kFirstCodesAt / 4 + own_vector(word)] =
        static_cast<uint32_t>(codes.first >> 32 * word);
  }
  // Neighbouring threads share words here.
  uint32_t* to = staged.words() + Layout::kSecondCodesAt / 4 + codes.escapes_before / 16;
  const unsigned shift = codes.escapes_before % 16 * 2;
  uint64_t carried = 0;
  SPILLWAY_UNROLL
  for (unsigned word = 0; word < 3; ++word) {
    if (word < 2) carried |= (codes.second >> 32 * word & 0xffff'ffffU) << shift;
    if (static_cast<uint32_t>(carried) != 0) atomicOr(to + word, static_cast<uint32_t>(carried));
    carried >>= 32;
  }
}

// For the whole block. A barrier must come before the next call.
template <typename Layout>
__device__ void decode_tile(uint64_t key, StagedTile& staged, uint4* out) {
  __shared__ PrefixSum::TempStorage escape_sums;
  __shared__ PrefixSum::TempStorage literal_sums;
  const uint32_t* first_codes = staged.words() + Layout::kFirstCodesAt / 4;
  const uint64_t first = joined(first_codes[own_vector(0)],
                                Layout::kFirstCodeWords == 2 ? first_codes[own_vector(1)] : 0);
  const unsigned escapes = count_escapes(first);
  unsigned before = 0;
  unsigned all = 0;
  PrefixSum(escape_sums).ExclusiveSum(escapes, before, all);

  const uint32_t* from = staged.words() + Layout::kSecondCodesAt / 4 + before / 16;
  const unsigned shift = before % 16 * 2;
  uint64_t second = joined(static_cast<uint32_t>(joined(from[0], from[1]) >> shift),
                           static_cast<uint32_t>(joined(from[1], from[2]) >> shift));
  if (escapes < 32) second &= (uint64_t{1} << 2 * escapes) - 1;
  unsigned literal = 0;
  unsigned literals = 0;
  PrefixSum(literal_sums).ExclusiveSum(count_escapes(second), literal, literals);
  literal += Layout::literals_at(all);

  SPILLWAY_UNROLL
  for (unsigned v = 0; v < kOwnVectors; ++v) {
    Bits rests{{staged.words()[own_vector(v)], staged.words()[kTileVectors + own_vector(v)]}};
    SPILLWAY_UNROLL
    for (unsigned plane = 0; plane != Layout::kBytePlanes; ++plane) {
      rests.put(64 + 8 * plane, 8,
                staged.bytes()[Layout::kBytePlanesAt + plane * kTileVectors + own_vector(v)]);
    }
    const auto own_first = static_cast<uint32_t>(first >> 2 * v * Layout::kElements);
    auto own_second = static_cast<uint32_t>(second);
    second >>= 2 * count_escapes(own_first & ((1U << 2 * Layout::kElements) - 1));
    Bits vector{};
    SPILLWAY_UNROLL
    for (unsigned e = 0; e < Layout::kElements; ++e) {
      unsigned rank = own_first >> 2 * e & 3;
      const bool escaped = rank == kEscape;
      rank += escaped ? own_second & 3 : 0;
      own_second >>= escaped ? 2 : 0;
      uint32_t exponent = static_cast<uint8_t>(key >> 8 * rank);
      if (rank == kLiteralRank) exponent = staged.bytes()[literal++ % kTileBytes];
      vector.put(e * Layout::kBits, Layout::kBits,
                 Layout::value(exponent, rests.get(e * Layout::kRestBits, Layout::kRestBits)));
    }
    out[own_vector(v)] = {vector.words[0], vector.words[1], vector.words[2], vector.words[3]};
  }
}

}  // namespace spillway::kernels
