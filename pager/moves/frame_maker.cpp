#include "pager/moves/frame_maker.hpp"

#include <thread>

namespace spillway {
namespace {

// The driver's lock is not fair: made back to back, frames would keep every mapping call out.
constexpr auto kPauseBetweenFrames = std::chrono::milliseconds(1);
constexpr auto kPauseAfterRefusedFrame = std::chrono::milliseconds(20);
constexpr auto kMemoryOfRefusal = std::chrono::seconds(10);

}  // namespace

void FrameMaker::describe_frames() const {
  state_.residency.spare_host_frames = spare_frames();
  state_.residency.pinned_bytes = state_.frames.held(Tier::host);
}

void FrameMaker::order(const FrameOrder& order) {
  if (order.count <= ordered_.count) return;
  ordered_ = order;
  ordered_more_.notify_one();
}

void FrameMaker::make_next(Lock& lock, const std::function<bool()>& may_work) {
  ordered_more_.wait(lock, [&] { return ordered_.count != 0; });
  bool made = false;
  if (may_work()) {
    busy_ = true;
    made = make(lock, ordered_.bytes);
    busy_ = false;
    state_.residency.ram_is_plentiful = ram_is_plentiful_;
    if (made_bytes_ != 0)
      state_.residency.rates.frames = static_cast<double>(made_bytes_) / seconds_of(making_);
    if (!made) refused_at_ = Clock::now();
    state_.changed.notify_all();
    const Unlocked unlocked(lock);
    std::this_thread::sleep_for(made ? kPauseBetweenFrames : kPauseAfterRefusedFrame);
  }
  ordered_.count = made ? ordered_.count - 1 : 0;
}

bool FrameMaker::was_refused() const { return Clock::now() - refused_at_ <= kMemoryOfRefusal; }

std::map<Bytes, int> FrameMaker::spare_frames() const {
  const std::map<Bytes, int> by_frame = state_.frames.spare_sizes(Tier::host);
  std::map<Bytes, int> by_page = by_frame;
  for (const auto& [page_bytes, packed_bytes] : state_.lower_tier->packed_sizes()) {
    by_page.erase(page_bytes);
    if (by_frame.contains(packed_bytes)) by_page[page_bytes] = by_frame.at(packed_bytes);
  }
  return by_page;
}

Bytes FrameMaker::frame_lacking_for(Bytes leaving) const {
  std::map<Bytes, int> spares = spare_frames();
  Bytes housed = 0;
  Bytes lacking = 0;
  state_.residency.pages.for_each([&](PageId /*id*/, const PageState& page) {
    if (page.tier != Tier::device || page.fixed) return;
    if (page.has_copy() || page.can_drop() || spares[page.bytes]-- > 0) {
      housed += page.bytes;
    } else {
      lacking = std::max(lacking, page.bytes);
    }
  });
  return housed < leaving && state_.services.host.can_spare(leaving - housed) ? lacking : 0;
}

bool FrameMaker::make(Lock& lock, Bytes page_bytes) {
  const Bytes bytes =
      state_.lower_tier->packed_sizes().emplace(page_bytes, page_bytes).first->second;
  const Unlocked unlocked(lock);
  const DriverScope relaxed(state_.driver, nullptr);
  const Clock::time_point start = Clock::now();
  Frame frame;
  CUresult result = state_.frames.make_on_host(bytes, frame);
  const bool is_new = result == CUDA_SUCCESS;
  // One spare is worth another page's copy.
  if (result != CUDA_SUCCESS && !state_.frames.spare_sizes(Tier::host).contains(bytes)) {
    result = state_.host_copies.obtain_frame(bytes, frame);
  }
  const bool made = result == CUDA_SUCCESS && state_.frames.ensure_alias(frame) == CUDA_SUCCESS;
  state_.frames.keep_spare(frame);
  if (made && is_new) {
    made_bytes_ += bytes;
    making_ += Clock::now() - start;
  }
  // As much again could be pinned without anyone giving up anything.
  ram_is_plentiful_ = state_.services.host.can_spare(state_.services.host.held());
  return made;
}

}  // namespace spillway
