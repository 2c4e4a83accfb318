#include "interpose/adapters/pytorch_allocator.hpp"

#include <array>
#include <atomic>

#include "interpose/base/loaded_libraries.hpp"
#include "interpose/base/next_function.hpp"
#include "interpose/base/runtime.hpp"

#define SPILLWAY_REPORT_MEMORY "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"

namespace spillway::adapters::pytorch {

// c10::Device.
struct Device {
  static constexpr std::int8_t kCuda = 1;

  std::int8_t type;
  std::uint8_t index;
};

namespace {

constexpr std::string_view kAllocatorLibrary = "libc10_cuda.so";

// The sum of the reports so far. The allocator has a lock for each device, and holds it.
std::array<std::atomic<Bytes>, 256> g_reported_bytes{};

void note_report(Process& process, DeviceAddress address, std::int64_t change, bool adds_up) {
  Services& services = process.services;
  if (!services.adapters.activate(Adapter::pytorch_tensors)) return;
  if (!adds_up) {
    for (const auto& pager : process.pagers()) pager->stop_tracking_tensors();
    services.adapters.turn_off(Adapter::pytorch_tensors);
    return;
  }
  Pager* pager = process.owner_of(address);
  if (pager == nullptr) return;
  using Kind = TensorReport::Kind;
  if (change < 0) {
    pager->report({{address, static_cast<Bytes>(-change)}, Kind::freed, Grace::from_now()});
  } else {
    pager->report({{address, static_cast<Bytes>(change)},
                   services.captures.any_or_imminent() ? Kind::captured : Kind::allocated});
  }
}

// The allocator's own total shows whether every tensor has been reported.
void follow(DeviceAddress address, std::int64_t change, Bytes total, Device device) noexcept {
  Process* process = active_process();
  if (process == nullptr || device.type != Device::kCuda) return;
  std::atomic<Bytes>& reported = g_reported_bytes[device.index];
  const Bytes sum = reported.load(std::memory_order_relaxed) + static_cast<Bytes>(change);
  reported.store(sum, std::memory_order_relaxed);
  try {
    note_report(*process, address, change, sum == total);
  } catch (const std::exception&) {
    note_report(*process, address, change, false);
  }
}

}  // namespace

bool is_allocating() {
  return library_named(kAllocatorLibrary, 0) != nullptr &&
         calling_library("libcudart") == kAllocatorLibrary;
}

[[gnu::visibility("default")]] void report_memory(void* data, std::int64_t change,
                                                  std::size_t allocated, std::size_t reserved,
                                                  Device device) asm(SPILLWAY_REPORT_MEMORY);

void report_memory(void* data, std::int64_t change, std::size_t allocated, std::size_t reserved,
                   Device device) {
  static constinit NextFunction next(SPILLWAY_REPORT_MEMORY, "libc10");
  follow(reinterpret_cast<DeviceAddress>(data), change, allocated, device);
  if (const auto real = next.as<decltype(&report_memory)>(__builtin_return_address(0)))
    real(data, change, allocated, reserved, device);
}

}  // namespace spillway::adapters::pytorch

#undef SPILLWAY_REPORT_MEMORY
