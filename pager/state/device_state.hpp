// The parts of one device's pager that the gate, the movers and the allocators all use, and the
// lock that guards them. Each part owns its data.
#pragma once

#include <memory>
#include <set>

#include "pager/driver/gpu_tools.hpp"
#include "pager/memory/scratch_frames.hpp"
#include "pager/state/budget.hpp"
#include "pager/state/gate_mode.hpp"
#include "pager/state/host_copies.hpp"
#include "pager/state/launch_observer.hpp"
#include "pager/state/lower_tier.hpp"
#include "pager/state/page_mapper.hpp"
#include "pager/state/services.hpp"
#include "pager/state/stall_timeout.hpp"
#include "pager/state/statistics.hpp"
#include "pager/state/tensor_tracker.hpp"
#include "pager/state/time_account.hpp"
#include "pager/work/in_flight.hpp"
#include "pager/work/recorder.hpp"
#include "policy/paging/windows.hpp"

namespace spillway {

struct DeviceState {
  DeviceState(Services& shared, CUdevice device);

  // These need no lock.
  Services& services;
  const Driver& driver;
  const Card card;
  AddressSpace space;
  Frames frames;
  ScratchFrames scratch{driver, card.device, card.page_bytes};
  std::unique_ptr<LowerTier> lower_tier = std::make_unique<LowerTier>();  // chosen by the Pager

  Mutex mutex{LockRank::device_state};
  Condition changed;  // a move ended, or work in flight did
  PageTable table;
  Residency& residency = table.residency;
  InFlightTracker in_flight;
  Budget budget{*this};
  GateMode mode{*this};
  PageMapper mapper{*this};
  HostCopies host_copies{*this};
  LaunchObserver observer{*this};
  TimeAccount time{*this};
  TensorTracker tensors{*this};
  Windows windows;
  Recorder recorder{services.trace, card.device};
  std::unique_ptr<Policy> policy;
  std::shared_ptr<const GpuTools> tools;  // null while no context is at hand
  std::set<CUcontext> contexts;           // whose work can reach this device's pages
  StallTimeout stall_timeout;
  Statistics statistics;
};

}  // namespace spillway
