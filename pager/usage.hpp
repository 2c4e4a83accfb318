// One GPU's share of a process at one moment, as `spillway status` shows it.
#pragma once

#include <mutex>
#include <utility>

#include "pager/statistics.hpp"
#include "support/forecast.hpp"

namespace spillway {

// A level, and how far it has swung since it was last read. Thread-safe.
class Gauge {
 public:
  void set(Bytes level) {
    const std::lock_guard lock(mutex_);
    level_ = level;
    swing_ = swing_.with({level, level});
  }

  std::pair<Bytes, Swing> read() {
    const std::lock_guard lock(mutex_);
    return {level_, std::exchange(swing_, {level_, level_})};
  }

 private:
  std::mutex mutex_;
  Bytes level_ = 0;
  Swing swing_;
};

struct Usage {
  Bytes allocated = 0;
  Swing swing;  // of `allocated`, since the last reading
  Bytes resident = 0;
  Bytes on_host = 0;
  Bytes unpaged = 0;
  Bytes budget = 0;
  Bytes limit = 0;  // the most that could be allocated now
  Statistics totals;
};

}  // namespace spillway
