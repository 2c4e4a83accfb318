// The program's memory that the driver keeps for itself. Thread-safe.
#pragma once

#include <map>
#include <mutex>

#include "support/driver.hpp"
#include "support/event_log.hpp"
#include "support/units.hpp"

namespace spillway {

class UnpagedAccount {
 public:
  static constexpr CUdevice kNoDevice = -1;

  struct Entry {
    const char* kind;
    Bytes bytes;
    CUdevice device = kNoDevice;  // whose budget it comes out of
    CUcontext context = nullptr;  // that it ends with
  };

  explicit UnpagedAccount(EventLog& log) : log_(log) {}

  // The key is its address or its handle.
  void add(std::uint64_t key, const Entry& entry);
  void remove(std::uint64_t key);
  void forget(CUcontext ended);

  [[nodiscard]] Bytes on(CUdevice device) const;
  [[nodiscard]] Bytes peak() const;

 private:
  void take_off(std::uint64_t key, const Entry& entry);

  EventLog& log_;
  mutable std::mutex mutex_;
  std::map<std::uint64_t, Entry> entries_;
  std::map<CUdevice, Bytes> by_device_;
  Bytes total_ = 0;
  Bytes peak_ = 0;
};

}  // namespace spillway
