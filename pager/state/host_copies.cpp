#include "pager/state/host_copies.hpp"

#include <utility>

#include "pager/state/device_state.hpp"

namespace spillway {

Frame HostCopies::take_plain(const std::function<bool(const PageState&)>& wanted) {
  std::optional<PageId> donor;
  state_.residency.pages.for_each([&](PageId id, const PageState& page) {
    if (page.has_host_copy && page.tier == Tier::device && !page.moving && wanted(page)) donor = id;
  });
  if (!donor) return {};
  state_.residency.pages[*donor].has_host_copy = false;
  return std::exchange(state_.table[*donor].host, {});
}

Frame HostCopies::hand_over(PageId donor) {
  Frame& copy = state_.table[donor].host;
  state_.residency.pages[donor].has_host_copy = copy.lent;
  return copy.lent ? Frame() : std::exchange(copy, {});
}

Frame HostCopies::take_any(Bytes bytes) {
  Lock lock(state_.mutex);
  const Frame plain =
      take_plain([&](const PageState& it) { return bytes == 0 || it.bytes == bytes; });
  lock.unlock();
  return plain ? plain : state_.lower_tier->take_packed_copy(bytes);
}

CUresult HostCopies::obtain_frame(Bytes bytes, Frame& frame) {
  bool asked_others = false;
  while (!frame) {
    const CUresult result = state_.frames.take(Tier::host, bytes, frame);
    if (result != CUDA_ERROR_OUT_OF_MEMORY) return result;
    if ((frame = take_any(bytes))) break;
    Frame other = take_any(0);
    if (!other &&
        (std::exchange(asked_others, true) || !state_.services.host.await_relief(bytes))) {
      return result;
    }
    state_.frames.destroy(other);
  }
  return CUDA_SUCCESS;
}

}  // namespace spillway
