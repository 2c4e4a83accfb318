#include "policy/paging/host_frames.hpp"

#include <tuple>

namespace spillway {
namespace {

// Frames for the pages that are on their way in or out, or are fetched and not yet used.
constexpr Bytes kStockBytes = 512 * kMiB;

}  // namespace

std::map<Bytes, PageId> copies_to_give_up(const Residency& residency) {
  // A page that is in use all the time has the latest use, and is the last to leave.
  const auto use_of_copy = [&](PageId id) {
    const PageState& page = residency.pages[id];
    return std::tuple(page.has_good_copy(), page.awaiting_use || page.written_ahead,
                      ~page.last_use);
  };
  std::map<Bytes, PageId> donors;
  residency.pages.for_each([&](PageId id, const PageState& page) {
    if (page.tier != Tier::device || !page.has_host_copy || page.moving) return;
    PageId& donor = donors.try_emplace(page.bytes, id).first->second;
    if (use_of_copy(id) < use_of_copy(donor)) donor = id;
  });
  return donors;
}

FrameOrder frames_to_make(const Residency& residency, Bytes run_out) {
  const Bytes stock = std::min(kStockBytes, residency.budget / 4);
  if (run_out == 0 && residency.pinned_bytes >= residency.host_bytes + stock) return {};
  Bytes needed = 0;
  residency.pages.for_each([&](PageId /*id*/, const PageState& page) {
    const bool is_out = page.tier == (page.moving ? Tier::device : Tier::host);
    if (is_out && !page.is_stored() && !page.can_drop()) needed += page.bytes;
    needed += page.packed_bytes;
  });
  if (needed == 0 || residency.all_will_fit()) return {};

  auto earned = static_cast<Bytes>(static_cast<double>(residency.lost_copy_bytes) * kFeltFraction *
                                   std::min(residency.rates.frames / residency.rates.link, 1.0));
  if (residency.rewritten_bytes > residency.budget) earned += residency.budget;
  if (!residency.ram_is_plentiful) earned = std::min(earned, needed / 4);
  const Bytes bytes = run_out != 0 ? run_out : residency.page_bytes;
  const Bytes wanted = std::min(needed + stock + (run_out != 0 ? earned : 0), residency.host_limit);
  return residency.pinned_bytes + bytes <= wanted ? FrameOrder{bytes, 1} : FrameOrder{};
}

}  // namespace spillway
