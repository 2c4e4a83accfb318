// A lock for calls that come back to back from several threads. The next in line spins, since
// waking a sleeper would leave a gap as long as a short call; the rest sleep.
#pragma once

#include <atomic>
#include <mutex>
#include <thread>

namespace spillway {

class HandoverLock {
 public:
  void lock() {
    const std::lock_guard next_in_line(line_);
    while (held_.exchange(true, std::memory_order_acquire)) std::this_thread::yield();
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  std::mutex line_;
  std::atomic<bool> held_ = false;
};

}  // namespace spillway
