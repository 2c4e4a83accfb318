// Makes the pages of new memory: where each starts, and which limit refuses it.
#pragma once

#include <mutex>
#include <string>

#include "pager/alloc/refusal_notice.hpp"
#include "pager/alloc/size_hint.hpp"
#include "pager/sharing/quotas.hpp"

namespace spillway {

// Callers do not hold the state's lock.
class Placer {
 public:
  Placer(DeviceState& state, Scheduler& scheduler, DeviceShare& share, Quotas& quotas)
      : state_(state), scheduler_(scheduler), share_(share), quotas_(quotas) {}

  // Nothing else is allocated, mapped or released while the result is held. These need it:
  Lock exclude() { return Lock(mutex_); }
  CUresult check_limit(Bytes bytes);
  // The pages lie side by side from `address` on, or nowhere if that is zero. `adopt` gets them
  // under the state's lock. On failure the addresses are given back.
  CUresult make_pages(DeviceAddress address, Bytes bytes,
                      const std::function<void(std::span<const PageId>)>& adopt);
  CUresult take_addresses(Bytes bytes, DeviceAddress& address);
  // For a handle, the address is its value. Returns a number that no other allocation has.
  std::uint64_t note_allocation(Span span, Field kind = {});
  void note_free(Span span, Field detail);

  // Does not wait for an allocation under way. For one caller only, since it restarts the swing.
  Usage usage();
  // How much could be evicted. It does not wait either.
  Bytes room_below();

  [[nodiscard]] const SizeHint& size_hint() const { return size_hint_; }
  RefusalNotice& refusal_notice() { return refusal_notice_; }

  // And these take it.
  // Logs why the last request ran out of memory. The user hears of it unless the program recovers.
  void report_refusal(Bytes bytes);
  // Free memory on the card that the program believes in.
  Bytes free_bytes();

 private:
  CUresult place(Page& page, bool is_promised, bool needs_frame);
  CUresult place_on(Tier tier, Page& page);
  CUresult take_host_frame(Page& page);
  [[nodiscard]] Bytes device_room() const;
  [[nodiscard]] Bytes host_room() const;
  [[nodiscard]] Bytes room_below_device() const;
  CUresult refuse(std::string why);
  CUresult refuse_for_host();

  DeviceState& state_;
  Scheduler& scheduler_;
  DeviceShare& share_;
  Quotas& quotas_;

  Mutex mutex_{LockRank::placer};
  Bytes allocated_ = 0;
  Gauge gauge_;  // follows allocated_
  SizeHint size_hint_{state_.services, state_.card};
  std::uint64_t serial_ = 0;
  std::string refusal_;
  RefusalNotice refusal_notice_;
};

}  // namespace spillway
