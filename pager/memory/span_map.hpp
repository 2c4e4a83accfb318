// Ranges of addresses that do not overlap, each with a value.
#pragma once

#include <map>

#include "pager/driver/address_space.hpp"

namespace spillway {

template <typename Value>
class SpanMap {
 public:
  struct Entry {
    Span span;
    Value value;
  };

  // Older entries keep only their parts outside the span.
  void assign(Span span, const Value& value) {
    if (span.bytes != 0) entries_.emplace_hint(cut_out(span), span.address, Entry{span, value});
  }

  void erase(Span span) {
    if (span.bytes != 0) cut_out(span);
  }

  // Calls is_unwanted(Entry&) once for each entry.
  void erase_if(auto is_unwanted) {
    std::erase_if(entries_, [&](auto& item) { return is_unwanted(item.second); });
  }

  // Null if no entry holds the address.
  [[nodiscard]] const Entry* find(DeviceAddress address) const {
    const Entry* entry = at_or_before(entries_, address);
    return entry != nullptr && entry->span.contains(address) ? entry : nullptr;
  }

  [[nodiscard]] bool overlaps(Span span) const {
    const Entry* last = at_or_before(entries_, span.end() - 1);
    return last != nullptr && last->span.end() > span.address;
  }

  // With the entries that reach over its ends.
  [[nodiscard]] Span widened(Span span) const {
    const Entry* first = find(span.address);
    const Entry* last = find(span.end() - 1);
    const DeviceAddress start = first != nullptr ? first->span.address : span.address;
    return {start, (last != nullptr ? last->span.end() : span.end()) - start};
  }

  // The first run of addresses in `range` that no entry holds. Empty if there is none.
  [[nodiscard]] Span first_gap_in(Span range) const {
    DeviceAddress start = range.address;
    while (const Entry* entry = start < range.end() ? find(start) : nullptr) {
      start = entry->span.end();
    }
    const auto next = entries_.upper_bound(start);
    const DeviceAddress end =
        next == entries_.end() ? range.end() : std::min(range.end(), next->first);
    return {start, minus_or_zero(end, start)};
  }

  // Calls visit(Entry&) for those that overlap the span.
  void for_each_in(Span span, auto visit) {
    auto item = entries_.upper_bound(span.address);
    if (item != entries_.begin() && std::prev(item)->second.span.contains(span.address)) --item;
    for (; item != entries_.end() && item->first < span.end(); ++item) visit(item->second);
  }

  [[nodiscard]] std::size_t size() const { return entries_.size(); }

 private:
  // Returns the first entry after the span.
  auto cut_out(Span span) {
    auto after = entries_.lower_bound(span.end());
    while (after != entries_.begin() && std::prev(after)->second.span.end() > span.address) {
      const auto item = std::prev(after);
      Entry& entry = item->second;
      if (entry.span.end() > span.end()) {
        const Span tail{span.end(), entry.span.end() - span.end()};
        after = entries_.emplace_hint(after, tail.address, Entry{tail, entry.value});
      }
      if (entry.span.address < span.address) {
        entry.span.bytes = span.address - entry.span.address;
      } else {
        entries_.erase(item);
      }
    }
    return after;
  }

  std::map<DeviceAddress, Entry> entries_;
};

}  // namespace spillway
