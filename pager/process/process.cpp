#include "pager/process/process.hpp"

#include <algorithm>
#include <cstring>

#include "support/base/message.hpp"

namespace spillway {

namespace {

constexpr std::size_t kBlockBytes = 32;

// Whether an address in the range may start in the first block of `bytes`. Arguments can be 4 KiB
// long, and the compiler turns this into a few vector instructions.
bool may_start_address(std::span<const std::byte> bytes, Span range) {
  constexpr std::size_t kTopByte = 5;  // of an address that has 48 bits
  constexpr unsigned kTopShift = 8 * kTopByte;
  const DeviceAddress highest = (range.end() - 1) >> kTopShift;
  if (bytes.size() < kBlockBytes + kTopByte || highest > 0xff) return true;
  const auto lowest = static_cast<std::uint8_t>(range.address >> kTopShift);
  const auto width = static_cast<std::uint8_t>(highest - lowest);
  std::uint8_t any = 0;
  for (std::size_t i = 0; i < kBlockBytes; ++i) {
    const auto top = std::to_integer<std::uint8_t>(bytes[i + kTopByte]);
    any |= static_cast<std::uint8_t>(static_cast<std::uint8_t>(top - lowest) <= width);
  }
  return any != 0;
}

}  // namespace

Process::Process(const Driver& functions, const Settings& settings)
    : services(functions, settings) {
  int devices = 0;
  int version = 0;
  driver.device_get_count(&devices);
  driver.driver_get_version(&version);
  for (CUdevice device = 0; device < devices; ++device) {
    pagers_.push_back(std::make_unique<Pager>(services, device));
  }
  services.is_paged = [this](DeviceAddress address) { return owner_of(address) != nullptr; };
  services.log.start({{"spillway", SPILLWAY_VERSION},
                      {"driver", version},
                      {"policy", name_of(settings.policy)},
                      {"overlap", name_of(settings.overlap)},
                      {"host_limit_bytes", services.host.limit()},
                      {"program", services.program.c_str()}});
  monitor_.start();
  sharing_thread_.start();
}

Pager* Process::pager_for(CUdevice device) const {
  if (device < 0 || device >= std::ssize(pagers_) || pagers_[device]->is_unpaged()) return nullptr;
  return pagers_[device].get();
}

Pager* Process::first_pager(auto is_wanted) const {
  const auto found =
      std::ranges::find_if(pagers_, [&](const auto& pager) { return is_wanted(*pager); });
  return found == pagers_.end() ? nullptr : found->get();
}

Pager* Process::owner_of(DeviceAddress address) const {
  return first_pager([&](Pager& pager) { return pager.addresses().contains(address); });
}

Pager* Process::owner_of(CUmemoryPool pool) const {
  return first_pager([&](Pager& pager) { return pager.pools().contains(pool); });
}

Pager* Process::owner_of_handle(HandleId handle) const {
  return first_pager([&](Pager& pager) { return pager.handles().find(handle) != nullptr; });
}

std::shared_ptr<const Handle> Process::find_handle(HandleId handle) const {
  Pager* pager = owner_of_handle(handle);
  return pager == nullptr ? nullptr : pager->handles().find(handle);
}

CUresult Process::lend(HandleId& handle) const {
  Pager* pager = owner_of_handle(handle);
  const DriverScope relaxed(driver, nullptr);
  return pager == nullptr ? CUDA_SUCCESS : pager->handles().lend(handle, handle);
}

CUresult Process::open(Pager& owner, std::span<const CUmemAccessDesc> grants) const {
  for (const auto& [location, flags] : grants) {
    if (location.type != CU_MEM_LOCATION_TYPE_DEVICE) return CUDA_ERROR_NOT_SUPPORTED;
    if (location.id < 0 || location.id >= std::ssize(pagers_)) return CUDA_ERROR_INVALID_VALUE;
    if (location.id == owner.card().device || flags == CU_MEM_ACCESS_FLAGS_PROT_NONE) continue;
    int possible = 0;
    SPILLWAY_TRY(driver.device_can_access_peer(&possible, location.id, owner.card().device));
    if (possible == 0) return CUDA_ERROR_INVALID_DEVICE;
    SPILLWAY_TRY(open(owner, location.id));
  }
  return CUDA_SUCCESS;
}

CUresult Process::open(Pager& owner, CUdevice peer) const {
  if (peer == owner.card().device) return CUDA_SUCCESS;
  SPILLWAY_TRY(owner.open_to(peer));
  for (CUcontext context : pagers_[peer]->contexts()) {
    if (device_of(driver, context) == peer) owner.serve(context);
  }
  return CUDA_SUCCESS;
}

void Process::context_created(CUcontext context) const {
  const CUdevice device = device_of(driver, context);
  for (const auto& pager : pagers_) {
    if (pager->is_open_to(device)) pager->serve(context);
  }
  if (Pager* pager = pager_for(device)) pager->prepare(context);
}

void Process::add_variable(const Variable& variable) {
  foreign.add(variable.span);
  Pager* pager = current_pager();
  // One whose end we would not see could be scanned after it.
  if (pager != nullptr && variable.code != nullptr) pager->add_variable(variable);
}

void Process::add_unpaged(std::uint64_t key, const UnpagedAccount::Entry& entry) {
  services.unpaged.add(key, entry);
  if (Pager* pager = pager_for(entry.device)) pager->follow_budget();
}

bool Process::is_capturing(CUstream stream) const {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  return services.captures.any() && (driver.stream_is_capturing(stream, &status) != CUDA_SUCCESS ||
                                     status != CU_STREAM_CAPTURE_STATUS_NONE);
}

void Process::find_pointers(std::span<const std::byte> bytes, std::size_t step,
                            std::vector<DeviceAddress>& pointers) const {
  for (const auto& pager : pagers_) {
    const Span paged = pager->addresses();
    if (paged.bytes == 0) continue;
    for (std::size_t at = 0; at + sizeof(DeviceAddress) <= bytes.size();) {
      if (at % kBlockBytes == 0 && !may_start_address(bytes.subspan(at), paged)) {
        at += kBlockBytes;
        continue;
      }
      DeviceAddress word = 0;
      std::memcpy(&word, &bytes[at], sizeof word);
      if (paged.contains(word)) pointers.push_back(word);
      at += step;
    }
  }
}

CUresult Process::end_context(const std::function<CUresult(CUcontext&)>& call) {
  CUcontext ended = nullptr;
  std::unique_lock lock(mutex_);
  // The system takes everything back sooner than unmapping page by page would.
  if (exiting_) return call(ended);
  for (const auto& pager : pagers_) pager->pause();
  const CUresult result = call(ended);
  if (ended != nullptr) {
    kernel_arguments.forget_all();
    code.forget(ended);
    imports.forget(ended);
    services.unpaged.forget(ended);
    services.captures.end_if([&](const StreamKey& origin) { return origin.context == ended; });
  }
  for (const auto& pager : pagers_) pager->resume(ended);
  // This waits for launches of graphs, which must be free to pass the gate.
  lock.unlock();
  if (ended != nullptr) graphs.forget(ended);
  return result;
}

CUresult Process::evict_and_retry(Pager* pager, Bytes expected,
                                  const std::function<CUresult()>& call) const {
  CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
  if (pager == nullptr) return result;
  if (pager->pools().release_idle()) result = call();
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

bool Process::freeze() const { return std::ranges::all_of(pagers_, &Pager::freeze); }

void Process::shut_down(int exit_status) {
  exiting_ = true;
  if (exit_status != 0) {
    for (const auto& pager : pagers_) pager->placer().size_hint().give();
  }
  monitor_.stop();
  sharing_thread_.stop();
  for (const auto& pager : pagers_) {
    if (const auto line = pager->placer().refusal_notice().at_exit(exit_status != 0))
      print_line(*line);
  }
  Statistics totals;
  for (const auto& pager : pagers_) totals += pager->shut_down();
  services.trace.finish();
  services.origins.write_to(services.log);
  totals.peak_unpaged_bytes = services.unpaged.peak();
  totals.launches = services.bypass.launches;
#define SPILLWAY_FIELD(name) {#name, totals.name},
  services.log.finish({SPILLWAY_COUNTERS(SPILLWAY_FIELD){"stall_seconds", totals.stall_seconds},
                       {"idle_seconds", totals.idle_seconds},
                       {"lost_seconds", totals.lost_seconds},
                       {"exit_status", exit_status}});
#undef SPILLWAY_FIELD
}

}  // namespace spillway
