// Keeps the table's tensors up to date with what adapters report, and works out which pages are
// dead. Only a *droppable* page can die: one that a caching allocator made for itself, and that no
// graph and nothing outside the gate has had a chance to use.
//
//   live --- its last tensor is freed, and that one's grace ends --> dying
//   dying -- the work that was in flight then ends, on all streams -> dead
//   dead --- a tensor is put on it, and work next passes the gate --> live
//
// Work passes the gate after its tensors were reported, so no other place has to see the latest
// reports. If all pages off the device are dropped, work can go around the gate instead. Those
// pages are then *watched*: whatever revives one first sends work through the gate again.
//
// Needs the state's lock.
#pragma once

#include <deque>
#include <vector>

#include "pager/memory/tensor_reports.hpp"
#include "pager/state/page_mapper.hpp"
#include "pager/work/work.hpp"

namespace spillway {

struct DeviceState;

class TensorTracker {
 public:
  explicit TensorTracker(DeviceState& state) : state_(state) {}

  // These need no lock.
  TensorReports reports;
  [[nodiscard]] bool has_had_droppable() const { return has_had_droppable_; }

  // Applies the reports that wait.
  void catch_up();
  // Pages are not followed while work goes around the gate, so this looks at all of them.
  void begin_observing();
  void note_retired_work();

  // Whether every page off the device is dropped, and can come back only with a reported tensor.
  [[nodiscard]] bool can_watch_dropped_pages() const;
  // Lets work go around the gate, if that still holds with the latest reports. All pages must be
  // usable.
  void watch_dropped_pages();
  [[nodiscard]] bool is_watching() const { return watching_; }
  void end_watch();

  // Whether pages that a caching allocator makes now can be droppable.
  [[nodiscard]] bool allows_dropping() const;
  void make_droppable(std::span<const PageId> pages);
  // These were handed to the program, and those without a frame should get one before its next
  // work.
  void expect_use(std::span<const PageId> pages);

  // For work at the gate, in this order. First, what it points to counts as a tensor.
  void note_pointers(const Work& work);
  // Adds the pages of new tensors. They cost nothing to fetch until the work has run.
  void add_to_demand(std::vector<PageId>& demand) const;
  [[nodiscard]] std::uint64_t new_pages_so_far() const { return revived_ + new_.size(); }
  // Those are live from now on. Any that still lead to a scratch frame are added to its pins. Pages
  // that other threads have added while it waited are left for their own work to fetch.
  void revive_new(std::uint64_t so_far, Pins& pins);

  // These end the droppability of pages: the given ones, all that hold a tensor now, and all.
  void keep(std::span<const PageId> pages);
  void keep_occupied();
  void stop();

  // The addresses are about to be freed or unmapped.
  void forget(Span range);

  // Takes the frames and stored copies from some pages that have long been dead on the host. It
  // lets go of the lock.
  void drop_long_dead(Lock& lock);

 private:
  void cancel_short_lived();
  void apply(const TensorReport& report);
  void add(Span span, TensorReport::Kind kind);
  void remove(Span span);
  void end_graces();
  void end_droppability(std::span<const PageId> pages);
  [[nodiscard]] std::vector<Span> vacant_dropped_pages() const;
  void note_late_use(Span range, bool is_exact);
  [[nodiscard]] bool is_vacant(PageId id) const;
  void review(PageId id);
  void review(const Region& region);

  DeviceState& state_;
  std::vector<TensorReport> taken_;
  SpanMap<Grace> freed_;  // these are still among the table's tensors
  std::size_t postponed_ = 0;
  // With the latest batch that was in flight when each began to die, oldest first.
  std::deque<std::pair<std::uint64_t, PageId>> dying_;
  std::vector<PageId> new_;
  std::uint64_t revived_ = 0;  // how many were taken off its front
  bool stopped_ = false;
  bool watching_ = false;
  bool saw_late_use_ = false;  // after the first grace, which only the gate can notice
  std::atomic<bool> has_had_droppable_ = false;
};

}  // namespace spillway
