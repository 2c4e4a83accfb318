#include "pager/alloc/reservations.hpp"

#include <algorithm>
#include <utility>

#include "pager/state/telemetry.hpp"

namespace spillway {
namespace {

constexpr auto kLongestWaitForProbes = std::chrono::seconds(30);
constexpr auto kLongestWaitForScans = std::chrono::minutes(5);

}  // namespace

std::optional<DeviceAddress> Reservations::reserve(Bytes bytes, Bytes alignment) {
  const Lock guard = placer_.exclude();
  const auto address = state_.space.take_for_program(bytes, std::max(alignment, kGranule));
  if (!address) return std::nullopt;
  const Span span{*address, bytes};
  state_.recorder.write(trace::Kind::reserve, {span.address, bytes});
  {
    const std::lock_guard lock(state_.mutex);
    state_.table.add_region(span, bytes).whole = false;
  }
  const std::lock_guard lock(list_mutex_);
  reservations_.emplace(span.address, span);
  return address;
}

CUresult Reservations::free(Span span) {
  const Lock guard = placer_.exclude();
  const std::optional<Span> reservation = room_for(span);
  if (!reservation || reservation->bytes != span.bytes) return CUDA_ERROR_INVALID_VALUE;
  {
    const std::lock_guard lock(list_mutex_);
    reservations_.erase(span.address);
  }
  state_.recorder.write(trace::Kind::free, {span.address});
  Lock lock(state_.mutex);
  state_.table.defer_free(*state_.table.find(span.address));
  state_.mapper.destroy_deferred(lock);
  return CUDA_SUCCESS;
}

std::optional<Span> Reservations::room_for(Span span) const {
  const std::lock_guard lock(list_mutex_);
  const Span* reservation = at_or_before(reservations_, span.address);
  if (reservation == nullptr || !reservation->contains(span.address) || span.bytes == 0 ||
      span.bytes > reservation->end() - span.address) {
    return std::nullopt;
  }
  const Mapping* last = at_or_before(mappings_, span.end() - 1);
  if (last != nullptr && last->span.end() > span.address) return std::nullopt;
  return *reservation;
}

CUresult Reservations::map(DeviceAddress address, HandleId id) {
  const Lock guard = placer_.exclude();
  const std::shared_ptr<Handle> handle = handles_.find(id);
  if (!handle || address % kGranule != 0) return CUDA_ERROR_INVALID_VALUE;
  const Span span{address, handle->bytes};
  const std::optional<Span> reservation = room_for(span);
  if (!reservation) return CUDA_ERROR_INVALID_VALUE;
  const Mapping mapping{span, *reservation, handle};
  SPILLWAY_TRY(attach(mapping));
  handle->mappings.push_back(address);
  state_.recorder.write(trace::Kind::map, {address, handle->serial});
  state_.services.log.record(
      "map", {{"address", Hex{address}}, {"bytes", span.bytes}, {"handle", Hex{id}}});
  if (state_.services.log.is_on()) {
    const std::lock_guard lock(state_.mutex);
    note_pages_on_host(state_, address, handle->pages);
  }
  const std::lock_guard lock(list_mutex_);
  mappings_.emplace(address, mapping);
  return CUDA_SUCCESS;
}

CUresult Reservations::attach(const Mapping& mapping) {
  const std::vector<PageId>& pages = mapping.handle->pages;
  PageTable& table = state_.table;
  Lock lock(state_.mutex);
  state_.mapper.await_rest(lock, pages);
  Region& region = *table.find(mapping.span.address);
  // The tensors at one address say nothing of what is in use at another.
  if (!mapping.handle->mappings.empty()) state_.tensors.keep(pages);
  const bool can_wait = state_.mode.may_leave_unmapped() && !region.address_stored;
  std::vector<PageId> needed_now;
  DeviceAddress next = mapping.span.address;
  for (const PageId id : pages) {
    Page& page = table[id];
    const bool stays_stored = state_.residency.pages[id].is_stored() && !state_.mode.is_stopped();
    if (page.mapped || !(can_wait || stays_stored)) needed_now.push_back(id);
    page.addresses.push_back(next);
    page.mapped = false;
    table.set_usable(id, false);
    next += page.bytes;
  }
  table.attach(region, mapping.span.address, pages);
  region.whole = mapping.span.bytes == region.span.bytes;
  const CUresult result = state_.mapper.make_usable(lock, needed_now);
  if (result != CUDA_SUCCESS) {
    detach(lock, mapping);
    state_.mapper.make_usable(lock, needed_now);
  }
  return result;
}

void Reservations::detach(Lock& lock, const Mapping& mapping) {
  Region& region = *state_.table.find(mapping.span.address);
  if (std::exchange(region.whole, false)) {
    // One of our scans may be reading it.
    scheduler_.await_briefly(lock, [&] { return region.users == 0; });
  }
  state_.tensors.forget(mapping.span);
  state_.tensors.keep(mapping.handle->pages);
  state_.table.detach(region, mapping.span);
  const auto scans_ended = [&, now = Clock::now()] {
    return region.scans_of_pieces.empty() || *region.scans_of_pieces.begin() > now;
  };
  if (!scans_ended()) scheduler_.await_briefly(lock, scans_ended, kLongestWaitForScans);
  // Samples read behind every argument, also one that the kernel leaves alone.
  const ArgumentProbe& probe = state_.observer.probe;
  const auto probes_ended = [&, begun = probe.samples()] {
    return state_.mode.is_stopped() || probe.has_released_first(begun);
  };
  if (!probes_ended()) scheduler_.await_briefly(lock, probes_ended, kLongestWaitForProbes);
  const std::vector<PageId>& ids = mapping.handle->pages;
  state_.mapper.await_rest(lock, ids);
  const std::vector<Page*> pages = state_.mapper.pages_of(ids);
  state_.mapper.with_pages(lock, ids, [&] {
    DeviceAddress next = mapping.span.address;
    for (Page* page : pages) {
      page->drop_address(state_.space, next);
      next += page->bytes;
    }
    return CUDA_SUCCESS;
  });
}

CUresult Reservations::map_unpaged(Span span, const std::function<CUresult()>& call) {
  const Lock guard = placer_.exclude();
  const std::optional<Span> reservation = room_for(span);
  if (!reservation) return CUDA_ERROR_INVALID_VALUE;
  SPILLWAY_TRY(call());
  const std::lock_guard lock(list_mutex_);
  mappings_.emplace(span.address, Mapping{span, *reservation});
  return CUDA_SUCCESS;
}

CUresult Reservations::unmap(Span span) {
  const Lock guard = placer_.exclude();
  const std::vector<Mapping> mappings = tiling(span);
  if (mappings.empty()) return CUDA_ERROR_INVALID_VALUE;
  for (const Mapping& mapping : mappings) {
    const auto [address, bytes] = mapping.span;
    if (mapping.handle) {
      Lock lock(state_.mutex);
      detach(lock, mapping);
      lock.unlock();
      state_.services.log.record("unmap", {{"address", Hex{address}}, {"bytes", bytes}});
      state_.recorder.write(trace::Kind::unmap, {address});
      std::erase(mapping.handle->mappings, address);
      handles_.destroy_if_unused(*mapping.handle);
    } else {
      SPILLWAY_TRY(state_.space.unmap(mapping.span));
    }
    const std::lock_guard lock(list_mutex_);
    mappings_.erase(address);
  }
  return CUDA_SUCCESS;
}

CUresult Reservations::set_access(Span span, std::span<const CUmemAccessDesc> grants) {
  const Lock guard = placer_.exclude();
  const std::vector<Mapping> mappings = tiling(span);
  if (mappings.empty()) return CUDA_ERROR_INVALID_VALUE;
  for (const Mapping& mapping : mappings) {
    if (!mapping.handle) {
      SPILLWAY_TRY(state_.driver.mem_set_access(mapping.span.address, mapping.span.bytes,
                                                grants.data(), grants.size()));
    }
    const std::lock_guard lock(list_mutex_);
    for (const auto& [location, flags] : grants) {
      mappings_.at(mapping.span.address).access[location.id] = flags;
    }
  }
  return CUDA_SUCCESS;
}

bool Reservations::contains(DeviceAddress address) const {
  const std::lock_guard lock(list_mutex_);
  const Span* reservation = at_or_before(reservations_, address);
  return reservation != nullptr && reservation->contains(address);
}

std::optional<Mapping> Reservations::find(DeviceAddress address) const {
  const std::lock_guard lock(list_mutex_);
  const Mapping* mapping = at_or_before(mappings_, address);
  if (mapping == nullptr || !mapping->span.contains(address)) return std::nullopt;
  return *mapping;
}

std::vector<Mapping> Reservations::tiling(Span span) const {
  const std::lock_guard lock(list_mutex_);
  std::vector<Mapping> tiles;
  for (DeviceAddress next = span.address; next != span.end(); next = tiles.back().span.end()) {
    const auto tile = mappings_.find(next);
    if (tile == mappings_.end()) return {};
    tiles.push_back(tile->second);
  }
  return tiles;
}

}  // namespace spillway
