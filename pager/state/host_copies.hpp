// A resident page keeps its host frame as a copy, so that evicting it again writes back little.
// This takes those frames away when RAM is short.
#pragma once

#include <functional>

#include "pager/memory/frames.hpp"

namespace spillway {

struct DeviceState;

class HostCopies {
 public:
  explicit HostCopies(DeviceState& state) : state_(state) {}

  // The copy of some page that `wanted` accepts. Empty if there is none. Needs the state's lock.
  Frame take_plain(const std::function<bool(const PageState&)>& wanted);

  // The copy that a plan has taken from this page. Empty, and the page has its copy back, if
  // another process may still reach the frame. Needs the state's lock.
  Frame hand_over(PageId donor);

  // The rest must be called without the lock.

  // A plain or a compressed copy, of this size, or of any if that is zero.
  Frame take_any(Bytes bytes);
  // A spare or new host frame. If RAM is full, it drops copies until it succeeds.
  CUresult obtain_frame(Bytes bytes, Frame& frame);

 private:
  DeviceState& state_;
};

}  // namespace spillway
