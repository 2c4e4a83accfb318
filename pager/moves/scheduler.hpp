// The pager's threads. One follows the work in flight and the budget, one makes host frames ahead
// of need, and the rest run moves. Every function needs the state's lock.
#pragma once

#include <deque>
#include <list>

#include "pager/moves/frame_maker.hpp"
#include "pager/moves/mover.hpp"

namespace spillway {

// Pages that a held launch waits for. Demands are served one at a time, oldest first.
struct Demand {
  std::span<const PageId> pages;
  bool waits_for_better_victim = true;
};

class Scheduler {
 public:
  explicit Scheduler(DeviceState& state) : state_(state), mover_(state) {}

  // Starts to watch work at the gate. Nothing moves until the work before that has drained.
  void begin_observing();
  // The same, if the policy would move anything.
  void note_pressure();

  void add(const Demand& demand);
  void remove(const Demand& demand);
  [[nodiscard]] bool is_serving(const Demand& demand) const { return demands_.front() == &demand; }
  // Some demand can only be helped by work in flight ending, so new work should queue behind it.
  [[nodiscard]] bool is_blocked() const { return !demands_.empty() && !is_moving(); }
  [[nodiscard]] bool is_moving() const {
    return fetches_ + evictions_ > mover_.abandoned() || state_.mapper.is_busy();
  }
  [[nodiscard]] bool is_quiet() const {
    return fetches_ + evictions_ == 0 && !state_.mapper.is_busy() && !supervisor_busy_ &&
           visitors_ == 0 && !frame_maker_.is_busy();
  }
  // Whether the pins show all that work in flight can reach.
  [[nodiscard]] bool follows_work() const {
    return state_.mode.is_observing() && !state_.mode.is_stopped() && pauses_ == 0;
  }
  [[nodiscard]] bool can_move() const;
  [[nodiscard]] bool can_plan() const;
  [[nodiscard]] bool can_make_frames() const { return can_move() && !frame_maker_.was_refused(); }
  FrameMaker& frame_maker() { return frame_maker_; }

  // Retires finished work and starts the moves that can start.
  void advance();
  // The same, after the budget has changed.
  void replan();
  void retire();
  // For memory that the program has given up, and that a move, or a stray pointer in another
  // thread's launch, holds a little longer.
  void await_briefly(Lock& lock, const std::function<bool()>& done,
                     Clock::duration longest = std::chrono::milliseconds(100));

  // Unless it is urgent, the next plan may wait longer.
  void note_launch(bool is_urgent);
  // When work in flight or a move last ended.
  [[nodiscard]] Clock::time_point last_progress() const { return last_progress_; }
  // Whether a wait for the work in flight, in which nothing has ended for `stuck`, should end.
  bool gives_up(Clock::duration stuck, const char* reason);

  // A launch that ends a window on this stream is held while the result lives. Moves for later
  // launches start only if they will end before the stream runs out of work.
  [[nodiscard]] std::optional<Counted<int>> hold_window(const StreamKey& stream, bool ends_window) {
    if (!ends_window) return std::nullopt;
    window_stream_ = stream;
    return std::optional<Counted<int>>(std::in_place, held_windows_);
  }
  // No move starts while this is above zero.
  std::atomic<int>& move_holds() { return move_holds_; }
  // Whether pages have been moving lately, so that a window is likely to be used.
  [[nodiscard]] bool has_been_moving() const;
  // Such an error is sticky, so this stops all moves.
  void report_gpu_error(CUresult error);

  // Between these two, no move is in progress and the threads leave every context alone.
  void pause(Lock& lock);
  void resume() { --pauses_; }
  [[nodiscard]] bool is_paused() const { return pauses_ != 0; }
  // Runs `action` without the lock and in the tools' context, unless that is about to end.
  void visit(Lock& lock, const std::function<void()>& action);
  // Follows the card's free memory. False if the driver fails, as it does after a GPU fault.
  bool measure_card(Lock& lock);

  // Ends moves for good. Work then needs the gate only while pages are unmapped.
  void stop();

 private:
  enum class Pace : std::uint8_t { fast, slow, idle };

  void supervise();
  Pace choose_pace();
  void hasten_supervisor();
  void run_moves(int mover_index);
  void make_frames();
  [[nodiscard]] std::optional<double> seconds_left_in_window() const;
  [[nodiscard]] PlanRequest request() const;
  void plan();

  void keep_house(Lock& lock);
  void bypass_if_live_pages_fit(Lock& lock);
  void mark_served_demand(bool demanded);

  DeviceState& state_;
  Mover mover_;
  FrameMaker frame_maker_{state_};
  bool threads_started_ = false;
  Condition wake_supervisor_;
  Condition wake_mover_;

  std::deque<Move> queued_moves_;
  int fetches_ = 0;
  int evictions_ = 0;
  Bytes evicting_bytes_ = 0;  // until the pages are mapped on the host, which takes longest
  bool writing_ahead_ = false;
  std::optional<StreamKey> window_stream_;  // of the latest launch that ended one
  int held_windows_ = 0;
  std::list<const Demand*> demands_;

  std::atomic<int> move_holds_ = 0;
  int pauses_ = 0;
  int visitors_ = 0;
  bool supervisor_busy_ = false;
  Pace supervisor_pace_ = Pace::fast;
  bool has_launched_ = false;  // since the pace was chosen
  int quiet_launches_ = 0;     // through the gate, since the last move or try at a bypass
  bool needs_plan_ = false;
  bool may_need_plan_ = false;
  bool gpu_failed_ = false;
  Clock::time_point last_progress_;
  Clock::time_point last_move_;
  Clock::time_point planned_at_;
  Clock::duration planning_time_{};
  Clock::time_point last_pressure_;
  Clock::time_point retry_at_;
};

}  // namespace spillway
