#include "pager/process.hpp"

#include <algorithm>
#include <cstring>

namespace spillway {

Process::Process(const Driver& functions, const Settings& settings)
    : services(functions, settings) {
  int devices = 0;
  int version = 0;
  driver.device_get_count(&devices);
  driver.driver_get_version(&version);
  for (CUdevice device = 0; device < devices; ++device) {
    pagers_.push_back(std::make_unique<Pager>(services, device));
  }
  services.log.start({{"spillway", SPILLWAY_VERSION},
                      {"driver", version},
                      {"policy", name_of(settings.policy)},
                      {"overlap", name_of(settings.overlap)},
                      {"host_limit_bytes", services.host.limit()}});
}

Pager* Process::pager_for(CUdevice device) const {
  if (device < 0 || device >= std::ssize(pagers_) || pagers_[device]->is_unpaged()) return nullptr;
  return pagers_[device].get();
}

Pager* Process::owner_of(DeviceAddress address) const {
  for (const auto& pager : pagers_) {
    if (pager->addresses().contains(address)) return pager.get();
  }
  return nullptr;
}

void Process::find_pointers(std::span<const std::byte> bytes, std::size_t step,
                            std::vector<DeviceAddress>& pointers) const {
  for (const auto& pager : pagers_) {
    const Span paged = pager->addresses();
    if (paged.bytes == 0) continue;
    for (std::size_t at = 0; at + sizeof(DeviceAddress) <= bytes.size(); at += step) {
      DeviceAddress word = 0;
      std::memcpy(&word, &bytes[at], sizeof word);
      if (paged.contains(word)) pointers.push_back(word);
    }
  }
}

CUresult Process::end_context(const std::function<CUresult(CUcontext&)>& call) {
  CUcontext ended = nullptr;
  const std::lock_guard lock(mutex_);
  // The system takes everything back sooner than unmapping page by page would.
  if (exiting_) return call(ended);
  for (const auto& pager : pagers_) pager->pause();
  const CUresult result = call(ended);
  if (ended != nullptr) {
    kernel_arguments.forget_all();
    services.captures.end_if([&](const StreamKey& origin) { return origin.context == ended; });
  }
  for (const auto& pager : pagers_) pager->resume(ended);
  return result;
}

CUresult Process::evict_and_retry(Bytes expected, const std::function<CUresult()>& call) const {
  CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
  Pager* pager = current_pager();
  if (pager == nullptr) return result;
  const Bytes total = pager->card().total;
  Bytes yielded = 0;
  for (Bytes step = std::max(expected, total / 64);
       result == CUDA_ERROR_OUT_OF_MEMORY && step <= total - yielded; step = yielded) {
    yielded += step;
    if (pager->yield_device_memory(step)) result = call();
  }
  pager->reclaim_device_memory(yielded);
  return result;
}

void Process::freeze() const {
  for (const auto& pager : pagers_) pager->freeze();
}

void Process::shut_down() {
  exiting_ = true;
  Statistics totals;
  for (const auto& pager : pagers_) totals += pager->shut_down();
  totals.launches = services.bypass.launches;
#define SPILLWAY_FIELD(name) {#name, totals.name},
  services.log.finish({SPILLWAY_COUNTERS(SPILLWAY_FIELD){"stall_seconds", totals.stall_seconds}});
#undef SPILLWAY_FIELD
}

}  // namespace spillway
