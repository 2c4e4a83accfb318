#include "pager/parking.hpp"

#include <fmt/format.h>

#include <utility>

#include "support/message.hpp"

namespace spillway {
namespace {

// A page that work keeps reading on the host is better left as it can be read there.
constexpr int kRecallsToStayPlain = 2;
// More plain frames than this would only stand idle beside the compressed ones.
constexpr int kPlainFramesKept = 2;

}  // namespace

Field parked_field(Parked parked) {
  if (parked == Parked::no) return {};
  if (parked == Parked::empty) return {"parked", "empty"};
  return {"parked", parked == Parked::disk ? "disk" : "compressed"};
}

Field disk_field(const Haul& haul) {
  const Bytes bytes = haul.read + haul.written;
  return bytes != 0 ? Field{"disk_bytes", bytes} : Field{};
}

Parking::Parking(DeviceState& state) : state_(state), disk_(state.card.page_bytes) {
  const Settings& settings = state.services.settings;
  if (!settings.compress && settings.disk.empty()) return;
  if (state.policy->moves_pages()) {
    state.parking = this;
  } else if (state.card.device == 0) {
    print_line("first-fit moves no pages, so SPILLWAY_COMPRESS and SPILLWAY_DISK have no effect");
  }
}

void Parking::open_disk() {
  const std::string& folder = state_.services.settings.disk;
  if (const int error = disk_.open(folder, state_.card.disk_bytes)) {
    print_line(fmt::format("cannot use {} for pages: {}; GPU {} runs without the disk tier", folder,
                           error_text(error), state_.card.device));
    return;
  }
  // A host limit too small for the docks is exceeded by them.
  state_.services.host.charge(ParkingTools::dock_bytes(disk_));
}

CUresult Parking::equip(GpuTools& tools) {
  const Settings& settings = state_.services.settings;
  const bool is_first = !std::exchange(tried_disk_, true);
  if (is_first && !settings.disk.empty()) open_disk();
  tools.parking = std::make_shared<ParkingTools>();
  SPILLWAY_TRY(tools.parking->load(tools, state_.card.page_bytes, settings.compress, disk_));
  if (is_first && disk_.is_open()) {
    // So that the log tells whether direct I/O works on this kind of memory.
    const auto dock = tools.parking->docks.borrow();
    const ScratchFile::Request trial{true, {dock->buffers[0], ScratchFile::kAlignment}, 0};
    if (disk_.file().transfer(trial) == 0) disk_.file().truncate(0);
    state_.services.log.record("disk", {{"device", state_.card.device},
                                        {"limit_bytes", disk_.limit()},
                                        {"direct", disk_.file().is_direct()},
                                        {"io_uring", tools.parking->has_ring},
                                        {"lz4", dock->lz4.is_available()}});
  }
  return CUDA_SUCCESS;
}

Parking::Wish Parking::wish_for(PageId id) const {
  if (!state_.services.settings.compress) return Wish::plain;
  if (state_.residency.host_bytes > state_.residency.host_limit) return Wish::compressed;
  const bool likely_to_pay =
      !state_.residency.pages[id].escaped && state_.table[id].recalls < kRecallsToStayPlain;
  return likely_to_pay ? Wish::compressed : Wish::plain;
}

CUresult Parking::stow(Page& page, DeviceAddress data,
                       const std::vector<kernels::Fingerprint>& prints, Wish wish,
                       Courier& courier) {
  if (page.parcel && page.parcel->fingerprints != prints) page.parcel.reset();
  const auto stays_plain = [&] {
    return wish != Wish::smaller && (page.host || take_ram(page, page.bytes, page.host));
  };
  const bool is_in_ram = page.parcel && page.parcel->is_in_ram();
  if (!is_in_ram && wish == Wish::plain && stays_plain()) return CUDA_SUCCESS;
  const bool known_incompressible = page.incompressible && page.fingerprints == prints;
  // Sampling holds up the write-back, and noise that changes mostly stays noise.
  if (!page.parcel && !known_incompressible && page.sampling.is_waiting() && stays_plain()) {
    page.sampling.pass();
    page.incompressible = false;
    return CUDA_SUCCESS;
  }

  std::shared_ptr<Parcel> parcel = page.parcel;
  if (!parcel) {
    parcel = std::make_shared<Parcel>(state_.frames, disk_);
    parcel->fingerprints = prints;
    parcel->stored = page.bytes;
    if (state_.services.settings.compress && !known_incompressible) {
      SPILLWAY_TRY(courier.measure({data, page.bytes}, *parcel));
      page.incompressible = parcel->tiles.empty();
      page.sampling.tried(!page.incompressible);
    }
  }
  if (!parcel->is_in_ram()) SPILLWAY_TRY(try_to_pack(page, data, *parcel, wish, courier));
  if (!parcel->is_in_ram()) {
    if (stays_plain()) return CUDA_SUCCESS;
    if (!parcel->is_on_disk()) SPILLWAY_TRY(put_on_disk({data, page.bytes}, *parcel, courier));
  }
  if (!page.parcel && !parcel->tiles.empty()) courier.note_compressed(page.bytes, parcel->stored);
  page.parcel = std::move(parcel);
  give_up_host_frame(page);
  return CUDA_SUCCESS;
}

CUresult Parking::try_to_pack(Page& page, DeviceAddress data, Parcel& parcel, Wish wish,
                              Courier& courier) {
  const Bytes packed = round_up(parcel.stored, kGranule);
  const bool saves_ram = packed < page.bytes;
  if (parcel.tiles.empty() || (wish == Wish::smaller && !saves_ram)) return CUDA_SUCCESS;
  if (!take_ram(page, packed, parcel.frame) && wish != Wish::smaller && saves_ram && page.host) {
    // Only the plain frame is in the way.
    page.fingerprints.clear();
    state_.frames.pool(page.host);
    state_.take_host_frame(packed, parcel.frame);
  }
  if (!parcel.frame) return CUDA_SUCCESS;
  CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
  try {
    result = state_.frames.ensure_alias(parcel.frame);
    if (result == CUDA_SUCCESS) result = courier.pack({data, page.bytes}, parcel);
  } catch (const std::bad_alloc&) {
    // An unfilled frame must not pass for a copy.
  }
  if (result != CUDA_SUCCESS) state_.frames.pool(parcel.frame);
  return result;
}

bool Parking::take_ram(const Page& page, Bytes bytes, Frame& frame) {
  // One that is on the disk already is not worth another page's copy.
  if (page.parcel && !has_idle_ram(bytes)) return false;
  return state_.take_host_frame(bytes, frame) == CUDA_SUCCESS;
}

bool Parking::has_idle_ram(Bytes wanted) const {
  const HostAccount& host = state_.services.host;
  Bytes idle = std::min(minus_or_zero(host.own_limit(), host.held()), host.obtainable());
  for (const auto& [bytes, count] : state_.frames.pooled_sizes(Tier::host)) idle += bytes * count;
  return idle >= wanted + state_.card.spare_host;
}

void Parking::give_up_host_frame(Page& page) {
  if (page.host && state_.frames.pooled_sizes(Tier::host)[page.bytes] < kPlainFramesKept) {
    state_.frames.pool(page.host);
  }
  state_.frames.destroy(page.host);
}

CUresult Parking::put_on_disk(Span data, Parcel& parcel, Courier& courier) {
  if (!disk_.is_open()) return CUDA_ERROR_OUT_OF_MEMORY;
  std::vector<Parcel::Piece> pieces = cut_into_pieces(parcel, disk_.slot_bytes());
  std::vector<Bytes> slots;
  while ((slots = disk_.take(pieces.size())).empty()) {
    if (disk_.capacity() == 0 || !drop_disk_copy()) return CUDA_ERROR_OUT_OF_MEMORY;
  }
  for (std::size_t i = 0; i < pieces.size(); ++i) pieces[i].slot = slots[i];
  parcel.pieces = std::move(pieces);
  const CUresult result = courier.write(data, parcel);
  if (result == kBadParcel) disk_.note_failed_write();
  if (result != CUDA_SUCCESS) parcel.leave_disk();
  return result;
}

CUresult Parking::move_to_disk(Parcel& parcel, Courier& courier) {
  if (!parcel.is_on_disk()) SPILLWAY_TRY(put_on_disk({}, parcel, courier));
  state_.frames.pool(parcel.frame);
  return CUDA_SUCCESS;
}

std::optional<PageId> Parking::find_copy(
    const std::function<bool(const Parcel&, Parked)>& is_spare) {
  std::optional<PageId> found;
  state_.residency.pages.for_each([&](PageId id, const PageState& page) {
    if (page.tier == Tier::none || page.moving) return;
    const Parcel* parcel = state_.table[id].parcel.get();
    if (parcel != nullptr && is_spare(*parcel, page.parked)) found = id;
  });
  return found;
}

Frame Parking::take_packed_copy(Bytes bytes) {
  const std::lock_guard lock(state_.mutex);
  const std::optional<PageId> id = find_copy([&](const Parcel& parcel, Parked parked) {
    return parcel.frame && parked == Parked::no && (bytes == 0 || parcel.frame.bytes == bytes);
  });
  if (!id) return {};
  const Frame frame = std::exchange(state_.table[*id].parcel->frame, {});
  describe(*id);
  return frame;
}

bool Parking::drop_disk_copy() {
  const std::lock_guard lock(state_.mutex);
  const std::optional<PageId> id = find_copy([](const Parcel& parcel, Parked parked) {
    return parcel.is_on_disk() && parked != Parked::disk;
  });
  if (!id) return false;
  state_.table[*id].parcel->leave_disk();
  describe(*id);
  return true;
}

void Parking::drop_copies() {
  state_.residency.pages.for_each([&](PageId id, const PageState& page) {
    if (page.tier != Tier::device || page.moving) return;
    state_.table[id].parcel.reset();
    describe(id);
  });
  disk_.shrink_if_unused();
}

void Parking::describe(PageId id) {
  Page& page = state_.table[id];
  PageState& state = state_.residency.pages[id];
  if (page.parcel && !page.parcel->is_in_ram() && !page.parcel->is_on_disk()) page.parcel.reset();
  const Parcel* parcel = page.parcel.get();
  state.has_parked_copy = parcel != nullptr && state.tier == Tier::device;
  state.packed_bytes = parcel != nullptr ? parcel->frame.bytes : 0;
  if (state.tier == Tier::device || page.host) {
    state.parked = Parked::no;
  } else if (parcel == nullptr) {
    state.parked = Parked::empty;
  } else {
    state.parked = parcel->is_in_ram() ? Parked::compressed : Parked::disk;
  }
  // With RAM overcommitted, the pages that came out of it compressed are the ones that fit back.
  if (state.tier == Tier::host) {
    state.saved_bytes = state.parked == Parked::compressed ? state.bytes - state.packed_bytes : 0;
  }
}

void Parking::settle(PageId id, const Haul& haul) {
  describe(id);
  if (const PageState& page = state_.residency.pages[id]; page.tier == Tier::host) {
    if (page.parked == Parked::no) packed_sizes_.erase(page.bytes);
    if (page.is_parked() && page.packed_bytes != 0) packed_sizes_[page.bytes] = page.packed_bytes;
  }
  recount();
  Statistics& totals = state_.statistics;
  totals.compressed_bytes += haul.compressed;
  totals.compressed_to_bytes += haul.compressed_to;
  totals.disk_read_bytes += haul.read;
  totals.disk_written_bytes += haul.written;
  if (haul.damaged || haul.disk_error != 0) report_trouble(id, haul);
}

void Parking::report_trouble(PageId id, const Haul& haul) {
  PageState& state = state_.residency.pages[id];
  const Page& page = state_.table[id];
  const bool reading = haul.damaged || state.parked == Parked::disk;
  const std::string why = haul.damaged ? "its checksum is wrong" : error_text(haul.disk_error);
  state_.services.log.record(reading ? "read_failed" : "write_failed",
                             {{"address", Hex{page.address()}},
                              {"bytes", page.bytes},
                              {"reason", state_.services.log.keep(why)}});
  // It is tried again only for work that can reach it, which then gets the error.
  if (reading) state.fixed = true;
  if (std::exchange(reading ? told_of_reading_ : told_of_writing_, true)) return;
  const std::string& folder = state_.services.settings.disk;
  print_line(reading
                 ? fmt::format("cannot read the page at {:#x} back from {}: {}; calls that can "
                               "reach it fail",
                               page.address(),
                               state.parked == Parked::disk ? folder : "its compressed form", why)
                 : fmt::format("cannot write pages to {}: {}; they stay in memory", folder, why));
}

ParkedTotals Parking::recount() {
  Residency& residency = state_.residency;
  ParkedTotals totals;
  if (residency.host_bytes != 0) {
    residency.pages.for_each([&](PageId /*id*/, const PageState& page) {
      if (page.is_parked()) totals.parked += page.bytes;
      if (page.parked == Parked::disk) totals.on_disk += page.bytes;
      if (page.parked != Parked::compressed) return;
      totals.compressed += page.bytes;
      totals.packed += page.packed_bytes;
    });
  }
  // Compressing one more page takes a frame before it frees one.
  residency.parking_room =
      minus_or_zero(totals.compressed - totals.packed, state_.card.page_bytes) + disk_.capacity();
  state_.statistics.peak_disk_bytes = disk_.peak();
  return totals;
}

Bytes Parking::promisable() const {
  if (!disk_.is_open()) return state_.residency.parking_room;
  return minus_or_zero(disk_.limit(), state_.card.spare_disk());
}

Bytes Parking::ram_limit() const {
  return std::min(state_.residency.host_limit,
                  state_.frames.held(Tier::host) + state_.services.host.obtainable());
}

}  // namespace spillway
