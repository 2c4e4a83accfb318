// Ranges of addresses that do not overlap, each with a value.
#pragma once

#include "pager/memory/address_map.hpp"

namespace spillway {

template <typename Value>
class SpanMap {
 public:
  struct Entry {
    Span span;
    Value value;
  };

  // Older entries keep only their parts outside the span.
  void assign(Span span, Value value) {
    erase(span);
    add({span, value});
  }

  void erase(Span span) {
    while (const Entry* last = last_in(span)) {
      const Entry old = entries_.take(last->span.address);
      add({{span.end(), minus_or_zero(old.span.end(), span.end())}, old.value});
      add({{old.span.address, minus_or_zero(span.address, old.span.address)}, old.value});
      span.bytes = minus_or_zero(old.span.address, span.address);
    }
  }

  // Calls visit(Entry) for each that overlaps the span, the last first. It may assign or erase that
  // entry's span.
  void for_each_in(Span span, auto visit) {
    while (const Entry* last = last_in(span)) {
      span.bytes = minus_or_zero(last->span.address, span.address);
      visit(Entry(*last));
    }
  }

  // Null if no entry holds the address. It lasts until the next change.
  [[nodiscard]] const Entry* find(DeviceAddress address) const { return last_in({address, 1}); }

  [[nodiscard]] bool overlaps(Span span) const { return last_in(span) != nullptr; }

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
    const Entry* next = entries_.after(start);
    const DeviceAddress end =
        next == nullptr ? range.end() : std::min(range.end(), next->span.address);
    return {start, minus_or_zero(end, start)};
  }

  [[nodiscard]] std::size_t size() const { return entries_.size(); }

 private:
  void add(const Entry& entry) {
    if (entry.span.bytes != 0) entries_.set(entry.span.address, entry);
  }

  [[nodiscard]] const Entry* last_in(Span span) const {
    const Entry* last = span.bytes == 0 ? nullptr : entries_.at_or_before(span.end() - 1);
    return last != nullptr && last->span.end() > span.address ? last : nullptr;
  }

  AddressMap<Entry> entries_;
};

}  // namespace spillway
