// First fit: allocations fill the device, the rest go to the host, and nothing ever moves.
// It is what a system-memory fallback does, and the baseline for the other policies.
#include "policy/paging/policy.hpp"

namespace spillway {
namespace {

class FirstFit final : public Policy {
 public:
  [[nodiscard]] bool moves_pages() const override { return false; }
  void added(PageId /*page*/) override {}
  void used(Use& /*use*/, const Residency& /*residency*/, Advice& /*advice*/) override {}
  Choice choose_victim(const Residency& /*residency*/, const Room& /*room*/) override { return {}; }
};

}  // namespace

std::unique_ptr<Policy> make_first_fit() { return std::make_unique<FirstFit>(); }

}  // namespace spillway
