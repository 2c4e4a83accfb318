#include "pager/courier.hpp"

#include <algorithm>
#include <thread>

#include "pager/scopes.hpp"

namespace spillway {
namespace {

using kernels::kTileBytes;

// Less would not make up for the kernels, nor for a page that cannot be read where it is.
constexpr Bytes kLeastSavedShare = 10;

CUresult poll_until_done(const Driver& driver, CUevent event) {
  CUresult status = CUDA_SUCCESS;
  while ((status = driver.event_query(event)) == CUDA_ERROR_NOT_READY) {
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
  return status;
}

DeviceAddress address_of(const void* pinned) { return reinterpret_cast<DeviceAddress>(pinned); }

ScratchFile::Request request_for(bool writes, std::byte* buffer, const Parcel::Piece& piece) {
  return {writes, {buffer, round_up(piece.shrunk, ScratchFile::kAlignment)}, piece.slot};
}

}  // namespace

std::vector<Parcel::Piece> cut_into_pieces(const Parcel& parcel, Bytes slot_bytes) {
  std::vector<Parcel::Piece> pieces(1);
  const Bytes tiles = parcel.tiles.empty() ? parcel.stored / kTileBytes : parcel.tiles.size();
  for (Bytes tile = 0; tile < tiles; ++tile) {
    const Bytes stored = parcel.tiles.empty() ? kTileBytes : parcel.tiles[tile].stored;
    if (const Parcel::Piece last = pieces.back(); last.stored.bytes + stored > slot_bytes) {
      pieces.push_back({{last.plain.end(), 0}, {last.stored.end(), 0}});
    }
    pieces.back().plain.bytes += kTileBytes;
    pieces.back().stored.bytes += stored;
  }
  return pieces;
}

Courier::Courier(const GpuTools& tools, DiskStore& disk, Haul& haul, Wait wait)
    : tools_(tools),
      own_(*tools.parking),
      disk_(disk),
      haul_(haul),
      wait_(std::move(wait)),
      desk_(own_.desks.borrow()) {}

CUresult Courier::run(CUstream stream, CUevent done, const std::function<CUresult()>& queue) {
  CUresult result = queue();
  if (result == CUDA_SUCCESS && done == nullptr) {
    result = tools_.driver.event_record(done = desk_->bench.copy_done, stream);
  }
  if (result == CUDA_SUCCESS) result = wait_ ? wait_(done) : poll_until_done(tools_.driver, done);
  if (result != CUDA_SUCCESS) tools_.driver.stream_synchronize(stream);
  return result;
}

// `part` has offsets in the page. Its tiles are on the desk.
CUresult Courier::code(CUfunction kernel, CUstream stream, Span page, Span part,
                       DeviceAddress packed) {
  kernels::CodecJob job{.plain = page.address + part.address,
                        .bytes = part.bytes,
                        .tiles = address_of(desk_->tiles + part.address / kTileBytes),
                        .packed = packed};
  const unsigned most = kernel == own_.measure_kernel ? tools_.scan_blocks
                        : kernel == own_.pack_kernel  ? kernels::kPackBlocksOnLink
                                                      : kernels::kExpandBlocksOnLink;
  const auto blocks = std::min<Bytes>(most, kernels::tiles_in(part.bytes));
  return run(stream, nullptr, [&] {
    return launch(tools_.driver, kernel, blocks, kernels::kCodecThreads, stream, job);
  });
}

// Pieces are short, and must not wait behind the whole pages on the other streams.
CUresult Courier::copy(const kernels::CopySpan& span) {
  return run(tools_.checking, nullptr, [&] {
    return tools_.copy_by_engine(tools_.checking, {&span, 1});
  });
}

CUresult Courier::fingerprint(Span page, std::vector<kernels::Fingerprint>& fingerprints) {
  const GpuTools::Bench& bench = desk_->bench;
  SPILLWAY_TRY(run(tools_.checking, bench.fingerprints_done,
                   [&] { return tools_.fingerprint(bench, page); }));
  fingerprints.assign(bench.fingerprints, bench.fingerprints + page.bytes / kernels::kChunkBytes);
  return CUDA_SUCCESS;
}

CUresult Courier::measure(Span page, Parcel& parcel) {
  SPILLWAY_TRY(code(own_.measure_kernel, tools_.checking, page, {0, page.bytes}, 0));
  std::span tiles(desk_->tiles, kernels::tiles_in(page.bytes));
  const Bytes stored = kernels::assign_offsets(tiles);
  if (stored <= page.bytes - page.bytes / kLeastSavedShare) {
    parcel.tiles.assign(tiles.begin(), tiles.end());
    parcel.stored = stored;
  }
  return CUDA_SUCCESS;
}

CUresult Courier::pack(Span page, const Parcel& parcel) {
  std::ranges::copy(parcel.tiles, desk_->tiles);
  haul_.copied += parcel.stored;
  return code(own_.pack_kernel, tools_.outbound, page, {0, page.bytes}, parcel.frame.alias);
}

CUresult Courier::after_disk(int error) {
  if (haul_.disk_error == 0) haul_.disk_error = error;
  return error == 0 ? CUDA_SUCCESS : kBadParcel;
}

CUresult Courier::clear(Dock& dock, CUresult result) {
  for (std::size_t lane = 0; lane < IoQueue::kLanes; ++lane) {
    const CUresult finished = after_disk(dock.queue.finish(lane));
    if (result == CUDA_SUCCESS) result = finished;
  }
  const CUresult settled = after_disk(disk_.file().settle());
  return result == CUDA_SUCCESS ? settled : result;
}

CUresult Courier::write(Span page, Parcel& parcel) {
  std::ranges::copy(parcel.tiles, desk_->tiles);
  const auto dock = own_.docks.borrow();
  CUresult result = CUDA_SUCCESS;
  try {
    for (std::size_t i = 0; i < parcel.pieces.size() && result == CUDA_SUCCESS; ++i) {
      result = write_piece(*dock, i % IoQueue::kLanes, page, parcel, parcel.pieces[i]);
    }
  } catch (const std::bad_alloc&) {
    result = CUDA_ERROR_OUT_OF_MEMORY;
  }
  return clear(*dock, result);
}

CUresult Courier::write_piece(Dock& dock, std::size_t lane, Span page, const Parcel& parcel,
                              Parcel::Piece& piece) {
  SPILLWAY_TRY(after_disk(dock.queue.finish(lane)));
  std::byte* buffer = dock.buffers[lane];
  const auto [offset, bytes] = piece.stored;
  if (parcel.frame || parcel.tiles.empty()) {
    const DeviceAddress from = parcel.frame ? parcel.frame.alias : page.address;
    SPILLWAY_TRY(copy({address_of(buffer), from + offset, bytes}));
  } else {
    SPILLWAY_TRY(
        code(own_.pack_kernel, tools_.checking, page, piece.plain, address_of(buffer) - offset));
  }
  piece.shrunk = dock.lz4.shrink({buffer, bytes});
  const ScratchFile::Request request = request_for(true, buffer, piece);
  dock.queue.start(lane, request);
  haul_.copied += bytes;
  haul_.written += request.buffer.size();
  return CUDA_SUCCESS;
}

CUresult Courier::restore(const Parcel& parcel, Span page) {
  std::ranges::copy(parcel.tiles, desk_->tiles);
  SPILLWAY_TRY(parcel.is_in_ram() ? code(own_.expand_kernel, tools_.inbound, page, {0, page.bytes},
                                         parcel.frame.alias)
                                  : read(parcel, page));
  haul_.copied += parcel.stored;
  std::vector<kernels::Fingerprint> arrived;
  SPILLWAY_TRY(fingerprint(page, arrived));
  haul_.damaged = arrived != parcel.fingerprints;
  return haul_.damaged ? kBadParcel : CUDA_SUCCESS;
}

CUresult Courier::read(const Parcel& parcel, Span page) {
  const auto dock = own_.docks.borrow();
  const std::vector<Parcel::Piece>& pieces = parcel.pieces;
  CUresult result = CUDA_SUCCESS;
  try {
    for (std::size_t i = 0, started = 0; i < pieces.size() && result == CUDA_SUCCESS; ++i) {
      for (; started < std::min(i + IoQueue::kLanes, pieces.size()); ++started) {
        const std::size_t lane = started % IoQueue::kLanes;
        dock->queue.start(lane, request_for(false, dock->buffers[lane], pieces[started]));
      }
      result = deliver_piece(*dock, i % IoQueue::kLanes, page, parcel, pieces[i]);
    }
  } catch (const std::bad_alloc&) {
    result = CUDA_ERROR_OUT_OF_MEMORY;
  }
  return clear(*dock, result);
}

CUresult Courier::deliver_piece(Dock& dock, std::size_t lane, Span page, const Parcel& parcel,
                                const Parcel::Piece& piece) {
  SPILLWAY_TRY(after_disk(dock.queue.finish(lane)));
  haul_.read += round_up(piece.shrunk, ScratchFile::kAlignment);
  std::byte* buffer = dock.buffers[lane];
  const auto [offset, bytes] = piece.stored;
  haul_.damaged = !dock.lz4.restore({buffer, bytes}, piece.shrunk);
  if (haul_.damaged) return kBadParcel;
  if (parcel.tiles.empty()) return copy({page.address + offset, address_of(buffer), bytes});
  return code(own_.expand_kernel, tools_.checking, page, piece.plain, address_of(buffer) - offset);
}

}  // namespace spillway
