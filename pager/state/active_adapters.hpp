// Which adapters have recognised their library in this process. Thread-safe.
#pragma once

#include <array>
#include <atomic>

#include "support/log/event_log.hpp"
#include "support/settings/adapter_names.hpp"

namespace spillway {

class ActiveAdapters {
 public:
  ActiveAdapters(const Settings& settings, EventLog& log) : log_(log) {
    for (auto& state : states_) state = settings.adapters ? State::waiting : State::off;
  }

  // For an adapter that has recognised its library. False if it must do nothing.
  bool activate(Adapter adapter) {
    std::atomic<State>& state = states_[static_cast<std::size_t>(adapter)];
    State found = state.load(std::memory_order_relaxed);
    if (found == State::waiting && state.compare_exchange_strong(found, State::active))
      record(adapter, true);
    return found != State::off;
  }

  // For one that has met something that it does not understand.
  void turn_off(Adapter adapter) {
    if (states_[static_cast<std::size_t>(adapter)].exchange(State::off) != State::off)
      record(adapter, false);
  }

 private:
  enum class State : std::uint8_t { waiting, active, off };

  void record(Adapter adapter, bool is_active) {
    const AdapterName& name = kAdapterNames[static_cast<std::size_t>(adapter)];
    log_.record("adapter", {{"name", name.library}, {"kind", name.knows}, {"active", is_active}});
  }

  EventLog& log_;
  std::array<std::atomic<State>, kAdapterNames.size()> states_;
};

}  // namespace spillway
