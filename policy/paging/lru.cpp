// Least recently used: every page is fetched when it is used, in place of the one whose last use
// is oldest. It never fetches ahead. On a loop larger than memory it misses every time.
#include "policy/paging/policy.hpp"

namespace spillway {
namespace {

class Lru final : public Policy {
 public:
  void added(PageId page) override {
    last_use_.reset(page);
    last_use_[page] = ++clock_;
  }

  void used(Use& use, const Residency& /*residency*/, Advice& advice) override {
    for (const PageId page : use.pages) last_use_[page] = ++clock_;
    advice.move = use.pages;
  }

  Choice choose_victim(const Residency& residency, const Room& /*room*/) override {
    std::optional<PageId> oldest;
    residency.pages.for_each([&](PageId id, const PageState& page) {
      if (residency.can_evict(page) && (!oldest || last_use_[id] < last_use_[*oldest])) {
        oldest = id;
      }
    });
    return {.victim = oldest};
  }

 private:
  PerPage<std::uint64_t> last_use_;
  std::uint64_t clock_ = 0;
};

}  // namespace

std::unique_ptr<Policy> make_lru() { return std::make_unique<Lru>(); }

}  // namespace spillway
