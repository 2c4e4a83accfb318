#include "tools/logs/ledger.hpp"

namespace spillway::inspect {

Allocation* Ledger::apply(const Event& event) {
  switch (event.kind) {
    case Kind::alloc:
      end(event.address);  // its free was lost
      ++numbers_;
      if (live_.size() == kMostLive) {
        ++left_out_;
        return nullptr;
      }
      return &(live_[event.address] = {numbers_, event.address, event.bytes, event.count("device"),
                                       event.count("stack")});
    case Kind::free:
      return end(event.address);
    case Kind::map:
      if (mappings_.size() < kMostLive)
        mappings_[event.address] = {event.bytes, event.fields.address("handle").value_or(0)};
      return owner_of(event.address, event.bytes);
    case Kind::unmap: {
      Allocation* owner = owner_of(event.address, event.bytes);
      mappings_.erase(event.address);
      return owner;
    }
    case Kind::unpaged_alloc:
    case Kind::unpaged_free:
      return nullptr;
    default:
      return event.address == 0 ? nullptr : owner_of(event.address, event.bytes);
  }
}

bool Ledger::has_any_in(DeviceAddress address, Bytes bytes) const {
  const auto next = live_.lower_bound(address);
  return next != live_.end() && next->first - address < bytes;
}

Allocation* Ledger::at(DeviceAddress address) {
  const auto found = live_.find(address);
  return found == live_.end() ? nullptr : &found->second;
}

Allocation* Ledger::owner_of(DeviceAddress address, Bytes bytes) {
  if (const auto mapping = covering(mappings_, address); mapping != mappings_.end())
    return at(mapping->second.handle);
  if (const auto owner = covering(live_, address); owner != live_.end()) return &owner->second;
  return has_any_in(address, bytes) ? &live_.lower_bound(address)->second : nullptr;
}

Allocation* Ledger::end(DeviceAddress address) {
  const auto node = live_.extract(address);
  if (!node) return nullptr;
  ended_ = node.mapped();
  if (on_end_) on_end_(ended_);
  return &ended_;
}

}  // namespace spillway::inspect
