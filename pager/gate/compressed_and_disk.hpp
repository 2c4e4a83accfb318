// The lower tier that SPILLWAY_COMPRESS and SPILLWAY_DISK turn on. It only joins the parts that
// do the work.
#pragma once

#include "pager/gate/launch_restorer.hpp"

namespace spillway {

class CompressedAndDisk final : public LowerTier {
 public:
  CompressedAndDisk(DeviceState& state, Scheduler& scheduler, Scanner& scanner, DeviceShare& share)
      : state_(state),
        scanner_(scanner),
        store_(state),
        restorer_(state, scheduler, share, store_) {}

  [[nodiscard]] bool is_on() const override { return true; }
  CUresult equip(GpuTools& tools) override { return store_.equip(tools); }

  CUresult store(Page& page, const std::vector<kernels::Fingerprint>& fingerprints,
                 StorageWish wish, Transfer& transfer) override {
    TierTransfer carrier = carrier_for(transfer);
    return store_.store(page, page.device.alias, fingerprints, wish, carrier);
  }
  CUresult load(const Page& page, DeviceAddress to, Transfer& transfer) override {
    return carrier_for(transfer).restore(*page.stored_page, {to, page.bytes});
  }
  Frame take_packed_copy(Bytes bytes) override { return store_.take_packed_copy(bytes); }
  std::string take_refusal() override { return restorer_.take_refusal(); }

  [[nodiscard]] StorageWish wish_for(PageId id) const override { return store_.wish_for(id); }
  void settle(PageId id, const TransferResult& result) override { store_.settle(id, result); }
  void drop_copies() override { store_.drop_copies(); }
  [[nodiscard]] std::map<Bytes, Bytes> packed_sizes() const override {
    return store_.packed_sizes();
  }
  StoredTotals recount() override { return store_.recount(); }
  [[nodiscard]] Bytes promisable() const override { return store_.promisable(); }
  [[nodiscard]] Bytes capacity() const override { return store_.ram_limit() + promisable(); }
  bool promise(Lock& lock, Bytes bytes, Bytes refused) override {
    return restorer_.promise(lock, bytes, refused);
  }
  void make_way_for_evictions(Lock& lock) override { restorer_.make_way_for_evictions(lock); }

  CUresult restore(Lock& lock, PageId id) override { return restorer_.bring(lock, id); }
  bool everything_fits(const char* cause) override {
    if (restorer_.everything_fits()) return true;
    restorer_.refuse(state_.residency.total_bytes(), cause);
    return false;
  }

  CUresult with_room(Lock& lock, const std::function<CUresult()>& attempt) override {
    return restorer_.with_larger_share(lock, attempt);
  }
  void add_to_demand(const Work& work, const Use& use, std::vector<PageId>& demand) const override {
    LaunchRestorer::add_to_demand(state_, work, use, demand);
  }
  CUresult restore_reached(Lock& lock, const Work& work, InFlightWork& submitted,
                           UnknownReach reason) override {
    return LaunchRestorer(state_, restorer_, scanner_, work, submitted)
        .bring_back(lock, reason != UnknownReach::no);
  }
  CUresult narrow(Lock& lock, const Work& work, InFlightWork& submitted, UnknownReach reason,
                  bool& narrowed) override {
    return LaunchRestorer(state_, restorer_, scanner_, work, submitted)
        .narrow(lock, reason, narrowed);
  }

 private:
  TierTransfer carrier_for(Transfer& transfer) {
    return {transfer.tools, store_.disk(), transfer.result, transfer.wait};
  }

  DeviceState& state_;
  Scanner& scanner_;
  PageStore store_;
  PageRestorer restorer_;
};

}  // namespace spillway
