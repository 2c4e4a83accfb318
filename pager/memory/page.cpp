#include "pager/memory/page.hpp"

#include <algorithm>
#include <span>

#include "pager/driver/scopes.hpp"

namespace spillway {

bool Page::is_mapped_at(DeviceAddress address) const {
  return std::ranges::count(std::span(addresses).first(mapped_addresses), address) != 0;
}

CUresult Page::map(AddressSpace& space, const Frame& frame) {
  if (!scratch.empty()) SPILLWAY_TRY(unmap(space));
  for (std::size_t next = mapped_addresses; next < addresses.size(); ++next) {
    if (const CUresult failure = space.map({addresses[next], bytes}, frame.handle)) {
      while (next-- > mapped_addresses) space.unmap_for_good({addresses[next], bytes});
      return failure;
    }
  }
  mapped_addresses = addresses.size();
  mapped = true;
  return CUDA_SUCCESS;
}

CUresult Page::unmap(const AddressSpace& space) {
  for (; !scratch.empty(); scratch.pop_back()) SPILLWAY_TRY(space.unmap(scratch.back()));
  for (; mapped_addresses > 0; --mapped_addresses) {
    SPILLWAY_TRY(space.unmap({addresses[mapped_addresses - 1], bytes}));
    mapped = false;
  }
  mapped = false;
  return CUDA_SUCCESS;
}

bool Page::unmap_for_good(const AddressSpace& space) {
  bool all = true;
  for (; !scratch.empty(); scratch.pop_back()) all = space.unmap_for_good(scratch.back()) && all;
  for (; mapped_addresses > 0; --mapped_addresses) {
    all = space.unmap_for_good({addresses[mapped_addresses - 1], bytes}) && all;
  }
  mapped = false;
  return all;
}

void Page::drop_address(const AddressSpace& space, DeviceAddress address) {
  if (std::ranges::count(scratch, address, &Span::address) != 0) unmap_for_good(space);
  if (is_mapped_at(address)) {
    space.unmap_for_good({address, bytes});
    --mapped_addresses;
  }
  std::erase(addresses, address);
}

}  // namespace spillway
