// The library's one piece of global state, which does not exist until cuInit has succeeded.
#pragma once

#include <atomic>

#include "pager/process/process.hpp"

namespace spillway {

inline std::atomic<Process*> g_process = nullptr;

// Null before cuInit, when switched off, and in a forked child. Hooks then only pass calls on.
inline Process* active_process() { return g_process.load(std::memory_order_acquire); }

// Called after each successful cuInit. Fails if a setting is bad.
// The function becomes Services::is_for_cache.
CUresult start_once(bool (*is_for_cache)());

}  // namespace spillway
