#include "pager/host_account.hpp"

#include <algorithm>

#include "support/host_memory.hpp"

namespace spillway {

HostAccount::HostAccount(const Settings& settings) {
  const Bytes total = total_host_memory();
  reserve_ = std::max(std::min(total / 4, kGiB), std::min(total / 16, 8 * kGiB));
  const std::optional<Bytes> chosen = settings.host.of(total);
  limit_was_set_ = chosen.has_value();
  limit_ = chosen ? *chosen : obtainable();
}

Bytes HostAccount::obtainable() const { return minus_or_zero(available_host_memory(), reserve_); }

bool HostAccount::charge(Bytes bytes) {
  if (bytes > obtainable()) return false;
  if (held_.fetch_add(bytes) + bytes <= limit_) return true;
  refund(bytes);
  return false;
}

}  // namespace spillway
