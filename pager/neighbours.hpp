// The sharing thread. In each round it posts this process's claims on the board, reads the others',
// and lets each device decide. It also takes the commands of `spillway set` and the like.
#pragma once

#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "pager/pager.hpp"
#include "support/board.hpp"
#include "support/control.hpp"

namespace spillway {

class Neighbours {
 public:
  Neighbours(Services& services, const std::vector<std::unique_ptr<Pager>>& pagers)
      : services_(services), pagers_(pagers) {}

  // The pagers must not change from here on.
  void start();
  // Takes the claims away.
  void stop();

 private:
  void run();
  // Returns how soon the next is needed.
  Clock::duration hold_round();
  void keep_house(Clock::time_point now);
  void post(CUdevice device, Claim claim);
  std::vector<Claim> read_claims(Clock::time_point now);
  void follow_host(std::span<const Claim> others, Clock::time_point now);

  Services& services_;
  const std::vector<std::unique_ptr<Pager>>& pagers_;
  std::thread thread_;
  std::atomic<bool> stopping_ = false;

  // The thread's own, while it runs.
  Board board_{kClaimVersion, services_.rounds.bell};
  std::optional<ControlSocket> control_;
  std::map<CUdevice, Claim> announced_;  // as of the last ring
  std::size_t postings_ = 0;
  Bytes host_cache_ = 0;
  Clock::time_point next_housekeeping_;
  Clock::time_point next_host_reading_;
  Clock::time_point next_host_relief_;
  bool has_met_others_ = false;
};

}  // namespace spillway
