// What the pagers of all devices share.
#pragma once

#include <atomic>
#include <cerrno>
#include <functional>

#include "pager/driver/captures.hpp"
#include "pager/memory/host_account.hpp"
#include "pager/memory/unpaged_account.hpp"
#include "pager/state/active_adapters.hpp"
#include "pager/state/identity.hpp"
#include "pager/work/code_origins.hpp"
#include "support/cuda/nvtx.hpp"
#include "support/log/call_stacks.hpp"
#include "support/log/event_log.hpp"
#include "support/log/trace_file.hpp"

namespace spillway {

// Lets work skip the gate until some device is under pressure. A caller counts itself and then
// looks for watchers; a pager does the reverse. So one of them always sees the other.
struct Bypass {
  std::atomic<int> watchers = 0;
  std::atomic<int> callers = 0;
  std::atomic<std::uint64_t> launches = 0;
};

struct Services {
  Services(const Driver& functions, const Settings& chosen)
      : driver(functions),
        settings(chosen),
        log(settings),
        trace(settings),
        identity(settings),
        host(settings, &sharing_sync) {}

  // Whether whole allocations are searched for stored addresses, and what those lead to is then
  // reached by every kernel. A page that is stored cannot be mapped for unknown work as a
  // precaution.
  [[nodiscard]] bool follows_stored_addresses() const {
    return settings.overlap == Overlap::allocations || settings.compress || !settings.disk.empty();
  }

  const Driver driver;
  const Settings settings;
  const std::string program = program_invocation_short_name;
  EventLog log;
  CallStacks stacks{settings, log};
  const Nvtx nvtx;
  TraceFile trace;
  Identity identity;
  SharingSync sharing_sync;
  HostAccount host;
  UnpagedAccount unpaged{log, stacks};
  CodeOrigins origins;
  ActiveAdapters adapters{settings, log};
  // Whether this thread is allocating for a framework's cache. Null if no adapter can tell.
  bool (*is_for_cache)() = nullptr;
  std::function<bool(DeviceAddress)> is_paged;  // on any device; set by the Process
  Captures captures;
  Bypass bypass;
  std::atomic<bool> told_of_spill = false;
  std::atomic<bool> told_of_thrashing = false;
};

}  // namespace spillway
