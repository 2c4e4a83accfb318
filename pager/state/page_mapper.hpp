// Maps pages where they are, and takes down the ones that were freed. Every function needs the
// state's lock, and lets go of it during the driver's calls.
#pragma once

#include <functional>
#include <set>
#include <span>
#include <vector>

#include "pager/driver/gpu_tools.hpp"
#include "pager/memory/page.hpp"

namespace spillway {

struct DeviceState;

class PageMapper {
 public:
  explicit PageMapper(DeviceState& state) : state_(state) {}

  // These stay valid without the lock, unlike the table.
  std::vector<Page*> pages_of(std::span<const PageId> ids);
  // Runs `action` without the lock, as the owner of pages that are not moving.
  CUresult with_pages(Lock& lock, std::span<const PageId> pages,
                      const std::function<CUresult()>& action);
  // Whether some thread is in with_pages().
  [[nodiscard]] bool is_busy() const { return owners_ != 0; }

  // Maps a page that is not moving to the frame that it is on. A stored one gets a frame first.
  CUresult map_in_place(Lock& lock, PageId id);
  // For a dropped page that is not moving. False if that failed, or the page came alive meanwhile.
  bool map_to_scratch(Lock& lock, PageId id);
  // Between these two, pages on the host lead to scratch frames instead, and count as moving. They
  // must be free to move. Afterwards, or if the first returns false, they are not mapped.
  bool begin_showing_scratch(Lock& lock, std::span<const PageId> pages);
  void end_showing_scratch(Lock& lock, std::span<const PageId> pages);
  // Takes the frame or the stored copy from a dead page on the host, which must be free to move.
  bool drop(Lock& lock, PageId id);
  // Under SPILLWAY_POISON, fills the new frame of a page that holds nothing. Needs no lock.
  CUresult poison(const GpuTools& tools, Frame& frame) const;
  // Both wait for moves. The caller keeps the pages from starting another.
  CUresult make_usable(Lock& lock, std::span<const PageId> pages);
  CUresult make_all_usable(Lock& lock, bool (*only)(const PageState&) = nullptr);
  CUresult make_stored_addresses_usable(Lock& lock);
  // Returns at a moment when none of the pages is moving.
  void await_rest(Lock& lock, std::span<const PageId> pages);

  // A move may copy a page before it has unmapped it only while no work is in flight. Work waits
  // for that to be over, so that a misjudged reach can still only fault.
  void begin_early_copy() { ++early_copies_; }
  void end_early_copy();
  void await_early_copies(Lock& lock);

  // Gives back the frames and addresses of freed regions that nothing reaches any more.
  void destroy_deferred(Lock& lock);

  [[nodiscard]] Clock::time_point last_host_mapping() const { return last_host_mapping_; }

 private:
  CUresult give_host_frame(Lock& lock, PageId id);
  CUresult make_all_usable(Lock& lock, const std::set<PageId>& unusable,
                           bool (*only)(const PageState&));

  DeviceState& state_;
  int owners_ = 0;
  int early_copies_ = 0;
  Clock::time_point last_host_mapping_;
};

}  // namespace spillway
