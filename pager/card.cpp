#include "pager/card.hpp"

#include <algorithm>
#include <bit>

#include "pager/address_space.hpp"

namespace spillway {
namespace {

constexpr Bytes kFewestPagesInBudget = 16;
constexpr double kAssumedMemoryRate = 2e12;

}  // namespace

Card::Card(const Services& services, CUdevice ordinal) : device(ordinal) {
  const Settings& settings = services.settings;
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    services.driver.device_get_attribute(&value, which, device);
    return value;
  };
  std::size_t bytes = 0;
  services.driver.device_total_mem(&bytes, device);
  total = bytes;

  const bool drives_display = attribute(CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT) != 0;
  headroom = settings.headroom.of(total).value_or(std::min(512 * kMiB, total / 16) +
                                                  (drives_display ? std::min(kGiB, total / 8) : 0));
  vram = settings.vram.of(total);
  limit = settings.limit.of(total);

  const Bytes expected_budget = budget_within(total);
  page_bytes =
      std::clamp(std::bit_floor(expected_budget / kFewestPagesInBudget), kGranule, settings.page);
  spare_host = std::min(2 * page_bytes, round_down(services.host.limit() / 4, kGranule));

  if (settings.size.kind == Size::Kind::max) {
    const Bytes all_tiers = expected_budget + services.host.limit() - spare_host;
    told_size = std::min(limit.value_or(all_tiers), all_tiers);
  } else {
    told_size = settings.size.of(total);
    if (!told_size && vram) told_size = std::min(*vram, total);
  }

  // Kilohertz, bits, and two transfers a clock.
  memory_rate = 2e3 * attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) *
                attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8;
  if (memory_rate <= 0) memory_rate = kAssumedMemoryRate;
}

Bytes Card::budget_within(Bytes within_reach) const {
  const Bytes available = minus_or_zero(within_reach, headroom);
  return round_down(std::min(vram.value_or(available), available), kGranule);
}

}  // namespace spillway
