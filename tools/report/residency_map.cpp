#include "tools/report/residency_map.hpp"

#include <algorithm>

namespace spillway::inspect {
namespace {

constexpr std::size_t kMostCells = 512;
constexpr Bytes kSharedPage = 2 * kLargestPacked;

}  // namespace

std::optional<double> ResidencyMap::apply(const Event& event, const Ledger& ledger) {
  if (event.address == 0) return std::nullopt;
  // The address of a handle is only its name. Its pages show where it is mapped.
  const bool is_handle = event.fields.text("kind") == "handle";
  if (event.is_arrival()) {
    const auto page = host_pages_.find(event.address);
    const auto evicted_at = page == host_pages_.end() ? std::nullopt : page->second.evicted_at;
    take_off_host(event.address, event.bytes);
    return evicted_at;
  }
  if (event.kind == Kind::evict || event.kind == Kind::on_host) {
    put_on_host(event);
  } else if (event.kind == Kind::map || (event.kind == Kind::alloc && !is_handle)) {
    change(&Cell::used, event.address, event.bytes, true);
  } else if (event.kind == Kind::unmap || (event.kind == Kind::free && !is_handle)) {
    change(&Cell::used, event.address, event.bytes, false);
    const DeviceAddress page = round_down(event.address, kSharedPage);
    if (event.bytes > kLargestPacked || !ledger.has_any_in(page, kSharedPage))
      take_off_host(page, event.bytes);
  }
  return std::nullopt;
}

void ResidencyMap::put_on_host(const Event& event) {
  take_off_host(event.address, std::max<Bytes>(event.bytes, 1));
  if (host_pages_.size() == Ledger::kMostLive) return;
  host_pages_[event.address] = {event.bytes,
                                event.kind == Kind::evict ? std::optional(event.t) : std::nullopt};
  on_host_ += event.bytes;
  change(&Cell::on_host, event.address, event.bytes, true);
}

void ResidencyMap::take_off_host(DeviceAddress address, Bytes bytes) {
  auto page = host_pages_.lower_bound(address);
  for (; page != host_pages_.end() && page->first - address < bytes;
       page = host_pages_.erase(page)) {
    on_host_ -= page->second.bytes;
    change(&Cell::on_host, page->first, page->second.bytes, false);
  }
}

void ResidencyMap::change(Bytes Cell::*figure, DeviceAddress address, Bytes bytes, bool adds) {
  while (bytes / cell_bytes_ > kMostCells) coarsen();
  for (const DeviceAddress end = address + bytes; address < end;) {
    const DeviceAddress start = round_down(address, cell_bytes_);
    const Bytes part = std::min(end, start + cell_bytes_) - address;
    Bytes& level = cells_.try_emplace(start, Cell{start}).first->second.*figure;
    level = adds ? level + part : minus_or_zero(level, part);
    address += part;
  }
  while (cells_.size() > kMostCells) coarsen();
}

void ResidencyMap::coarsen() {
  cell_bytes_ *= 2;
  std::map<DeviceAddress, Cell> coarser;
  for (const auto& [address, cell] : cells_) {
    const DeviceAddress start = round_down(address, cell_bytes_);
    Cell& joined = coarser[start];
    joined = {start, joined.used + cell.used, joined.on_host + cell.on_host};
  }
  cells_ = std::move(coarser);
}

std::vector<Cell> ResidencyMap::cells() const {
  std::vector<Cell> used;
  for (const auto& [address, cell] : cells_)
    if (cell.used != 0) used.push_back(cell);
  return used;
}

}  // namespace spillway::inspect
