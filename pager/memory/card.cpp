#include "pager/memory/card.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "pager/driver/address_space.hpp"
#include "pager/memory/disk_store.hpp"

namespace spillway {
namespace {

constexpr Bytes kFewestPagesInBudget = 16;
constexpr double kAssumedMemoryRate = 2e12;

std::string format_uuid(const CUuuid& uuid) {
  std::string text = "GPU";
  for (std::size_t i = 0; i < sizeof uuid.bytes; ++i) {
    if (i == 0 || (i >= 4 && i <= 10 && i % 2 == 0)) text += '-';
    text += fmt::format("{:02x}", static_cast<unsigned char>(uuid.bytes[i]));
  }
  return text;
}

}  // namespace

Hardware Hardware::of(const Driver& driver, CUdevice device) {
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    driver.device_get_attribute(&value, which, device);
    return value;
  };
  std::size_t total = 0;
  driver.device_total_mem(&total, device);
  CUuuid uuid{};
  driver.device_get_uuid(&uuid, device);
  // Kilohertz, bits, and two transfers a clock.
  const double rate = 2e3 * attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) *
                      attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8;
  return {.device = device,
          .total = total,
          .uuid = format_uuid(uuid),
          .drives_display = attribute(CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT) != 0,
          .memory_rate = rate > 0 ? rate : kAssumedMemoryRate};
}

Bytes page_bytes_for(Bytes budget, Bytes largest) {
  return std::clamp(std::bit_floor(budget / kFewestPagesInBudget), kGranule, largest);
}

Quota Quota::of(const Settings& settings, const Hardware& hardware) {
  return {.vram = settings.vram_for(hardware.device).of(hardware.total),
          .limit = settings.limit.of(hardware.total),
          .guarantee = settings.guarantee.of(hardware.total).value_or(0),
          .weight = settings.weight};
}

Card::Card(Hardware hardware, const Settings& settings, Bytes host_limit)
    : Hardware(std::move(hardware)) {
  headroom = settings.headroom.of(total).value_or(std::min(512 * kMiB, total / 16) +
                                                  (drives_display ? std::min(kGiB, total / 8) : 0));
  quota = Quota::of(settings, *this);

  const Bytes expected_budget =
      round_down(std::min(quota.vram.value_or(total), minus_or_zero(total, headroom)), kGranule);
  page_bytes = page_bytes_for(expected_budget, settings.page);
  spare_host = std::min(2 * page_bytes, round_down(host_limit / 4, kGranule));
  disk_bytes = disk_limit(settings);

  const Bytes all_tiers = expected_budget + host_limit - spare_host +
                          minus_or_zero(disk_bytes, spare_disk() + 2 * page_bytes);
  largest_size = std::min(quota.limit.value_or(all_tiers), all_tiers);
  if (settings.size.kind == Size::Kind::max) {
    told_size = largest_size;
  } else {
    told_size = settings.size.of(total);
    if (!told_size && quota.vram) told_size = std::min(*quota.vram, total);
  }
}

}  // namespace spillway
