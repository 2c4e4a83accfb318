// The RAM that host frames may take, for all of the process's devices together.
#pragma once

#include <atomic>

#include "support/settings.hpp"

namespace spillway {

class HostAccount {
 public:
  explicit HostAccount(const Settings& settings);

  [[nodiscard]] Bytes limit() const { return limit_; }
  [[nodiscard]] bool limit_was_set() const { return limit_was_set_; }
  [[nodiscard]] Bytes held() const { return held_; }

  // What the machine can give now. Frames are pinned, so taking more invites the OOM killer.
  [[nodiscard]] Bytes obtainable() const;

  bool charge(Bytes bytes);
  void refund(Bytes bytes) { held_ -= bytes; }

 private:
  Bytes reserve_;
  Bytes limit_;
  bool limit_was_set_;
  std::atomic<Bytes> held_ = 0;
};

}  // namespace spillway
