// Makes host frames before a page needs them, on a thread of its own. Sizes are those of the pages:
// a page that will be compressed needs a smaller frame. Every function needs the state's lock.
#pragma once

#include "pager/state/device_state.hpp"

namespace spillway {

class FrameMaker {
 public:
  explicit FrameMaker(DeviceState& state) : state_(state) {}

  // Tells the residency what is pinned and spare, for a plan.
  void describe_frames() const;
  // It replaces a smaller order, and is dropped beside any other.
  void order(const FrameOrder& order);
  // Waits for an order, and makes one frame of it if `may_work` agrees.
  void make_next(Lock& lock, const std::function<bool()>& may_work);

  [[nodiscard]] bool is_busy() const { return busy_; }
  // True for a while after the driver has refused a frame.
  [[nodiscard]] bool was_refused() const;
  // The size of a page that lacks a frame, if so many bytes could not leave without new ones, and
  // RAM has room to spare for them. Otherwise zero.
  [[nodiscard]] Bytes frame_lacking_for(Bytes leaving) const;

 private:
  // How many pages of each size the spare frames could take.
  [[nodiscard]] std::map<Bytes, int> spare_frames() const;
  bool make(Lock& lock, Bytes page_bytes);

  DeviceState& state_;
  Condition ordered_more_;
  FrameOrder ordered_;
  bool busy_ = false;
  Clock::time_point refused_at_;
  // Only the maker's thread uses these.
  Bytes made_bytes_ = 0;
  Clock::duration making_{};
  bool ram_is_plentiful_ = true;
};

}  // namespace spillway
