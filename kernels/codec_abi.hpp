// The compressed form of a page, as the host and the GPU code agree on it.
//
// Data is cut into tiles, each coded by itself. One Tile says how, and the host keeps those apart
// from the stored bytes. Of a float, only the exponent is coded: the three commonest of the tile
// take 2 bits, the next three 4, and any other 12.
#pragma once

#include "kernels/abi.hpp"

namespace spillway::kernels {

inline constexpr const char* kMeasureKernel = "spillway_measure";
inline constexpr const char* kPackKernel = "spillway_pack";
inline constexpr const char* kExpandKernel = "spillway_expand";
inline constexpr unsigned kCodecThreads = 512;
// Each has a tile in flight. These fill the link, and leave most multiprocessors to the program.
inline constexpr unsigned kPackBlocksOnLink = 32;
inline constexpr unsigned kExpandBlocksOnLink = 16;

inline constexpr unsigned kTileBytes = 32 * 1024;
inline constexpr unsigned kStoredAlignment = 128;  // one request on the link

enum class TileKind : std::uint16_t { plain, constant, bf16, fp16, fp32 };

struct alignas(16) Tile {
  std::uint64_t key;     // the repeated value, or the six commonest exponents, a byte each
  std::uint32_t offset;  // of its stored bytes
  std::uint16_t stored;  // a multiple of kStoredAlignment, and at most kTileBytes
  TileKind kind;
};

SPILLWAY_PORTABLE constexpr std::uint64_t tiles_in(std::uint64_t bytes) {
  return (bytes + kTileBytes - 1) / kTileBytes;
}

// Measuring fills in the tiles but for their offsets. Addresses are multiples of 16, and any grid
// of blocks of kCodecThreads will do. Neither data that has changed since it was measured nor
// damaged stored bytes make a kernel leave its buffers.
struct CodecJob {
  std::uint64_t plain;
  std::uint64_t bytes;
  std::uint64_t tiles;
  std::uint64_t packed;  // what the offsets count from
};

// Lays measured tiles end to end, and returns their stored bytes.
template <typename Tiles>
std::uint64_t assign_offsets(Tiles& tiles) {
  std::uint32_t offset = 0;
  for (Tile& tile : tiles) {
    tile.offset = offset;
    offset += tile.stored;
  }
  return offset;
}

}  // namespace spillway::kernels
