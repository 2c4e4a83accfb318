// Carries one page's bytes into a parcel or out of it. The tools' context must be current, and the
// state's lock must not be held. No GPU work or I/O outlasts a call, even one that fails.
#pragma once

#include <functional>

#include "pager/parcel.hpp"
#include "pager/parking_tools.hpp"

namespace spillway {

// For a disk that fails, and for contents that come back different.
inline constexpr CUresult kBadParcel = CUDA_ERROR_OPERATING_SYSTEM;

struct Haul {
  Bytes copied = 0;  // over the link
  Bytes read = 0;    // from the disk
  Bytes written = 0;
  Bytes compressed = 0;
  Bytes compressed_to = 0;
  int disk_error = 0;  // an errno value
  bool damaged = false;
};

class Courier {
 public:
  using Wait = std::function<CUresult(CUevent)>;

  // Without `wait`, it polls for as long as it takes.
  Courier(const GpuTools& tools, DiskStore& disk, Haul& haul, Wait wait = nullptr);

  CUresult fingerprint(Span page, std::vector<kernels::Fingerprint>& fingerprints);
  // Gives the parcel its tiles and size, if compressing the page pays.
  CUresult measure(Span page, Parcel& parcel);
  CUresult pack(Span page, const Parcel& parcel);
  void note_compressed(Bytes bytes, Bytes to) {
    haul_.compressed += bytes;
    haul_.compressed_to += to;
  }
  // Fills the parcel's pieces: from its frame if it has one, and else from the page.
  CUresult write(Span page, Parcel& parcel);
  // Also checks what arrived against the parcel's fingerprints.
  CUresult restore(const Parcel& parcel, Span page);

 private:
  using Dock = ParkingTools::Dock;

  CUresult run(CUstream stream, CUevent done, const std::function<CUresult()>& queue);
  CUresult code(CUfunction kernel, CUstream stream, Span page, Span part, DeviceAddress packed);
  CUresult copy(const kernels::CopySpan& span);
  CUresult write_piece(Dock& dock, std::size_t lane, Span page, const Parcel& parcel,
                       Parcel::Piece& piece);
  CUresult read(const Parcel& parcel, Span page);
  CUresult deliver_piece(Dock& dock, std::size_t lane, Span page, const Parcel& parcel,
                         const Parcel::Piece& piece);
  CUresult after_disk(int error);
  CUresult clear(Dock& dock, CUresult result);

  const GpuTools& tools_;
  ParkingTools& own_;
  DiskStore& disk_;
  Haul& haul_;
  Wait wait_;
  Shelf<ParkingTools::Desk>::Loan desk_;
};

// Cuts a parcel's stored bytes into pieces that fit a slot, between tiles.
std::vector<Parcel::Piece> cut_into_pieces(const Parcel& parcel, Bytes slot_bytes);

}  // namespace spillway
