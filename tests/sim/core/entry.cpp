#include "tests/sim/core/entry.hpp"

#include <pthread.h>

#include <atomic>
#include <cstdio>
#include <thread>

#include "tests/sim/core/context.hpp"
#include "tests/sim/core/identity.hpp"
#include "tests/sim/core/options.hpp"
#include "tests/sim/memory/frames.hpp"

namespace sim {
namespace {

std::atomic<bool> initialised;
std::atomic<bool> forked;
thread_local bool per_thread_call;

void init(unsigned flags) {
  require(flags == 0);
  if (!options().error.empty()) {
    std::fprintf(stderr, "simulated driver: %s\n", options().error.c_str());
    throw Refusal{CUDA_ERROR_NO_DEVICE};
  }
  require(!visible_cards().empty(), CUDA_ERROR_NO_DEVICE);
  if (!initialised.exchange(true)) pthread_atfork(nullptr, nullptr, [] { forked = true; });
}

}  // namespace

Entry& register_entry(const Entry& entry) {
  Entry& added = the<Entries>().by_symbol.emplace(entry.symbol, entry).first->second;
  if (options().fail_symbol == entry.symbol) {
    added.failing_call = options().fail_nth;
    added.failure = static_cast<CUresult>(options().fail_result);
  }
  return added;
}

CUresult call(Entry& entry, const Words& words) {
  // As with the real driver, a forked child has no GPU. Its copy of the lock may be held, too.
  if (forked) return CUDA_ERROR_NOT_INITIALIZED;
  if (entry.symbol == options().slow_symbol)
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  const std::lock_guard held(the<DriverLock>().mutex);
  if (++entry.calls == entry.failing_call) return entry.failure;
  reclaim_exported_frames();
  per_thread_call = entry.per_thread;
  try {
    require(entry.needs == Needs::nothing || initialised, CUDA_ERROR_NOT_INITIALIZED);
    if (entry.needs == Needs::context) current_context();
    return entry.body(words);
  } catch (const Refusal& refusal) {
    return refusal.result;
  }
}

bool called_per_thread() { return per_thread_call; }

SIM_ENTRY("cuInit", "", 2000, nothing, init)

}  // namespace sim
