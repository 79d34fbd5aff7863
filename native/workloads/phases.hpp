// A closed loop's phases. The measured one begins with its first message, however long the last warm-up
// message took. It ends with the thread's share of `count`, or by the clock, for all threads at once. In a
// trial with slices, each turn has both phases.
#pragma once

#include "workloads/task.hpp"

namespace socklab {

class Phases {
 public:
  // The loop keeps `in_flight` requests under way. With `ends_itself` false, sending goes on past the clock,
  // for as long as the loop wants.
  Phases(const Task& task, Nanos start_ns, std::uint64_t in_flight = 1, bool ends_itself = true)
      : task_(task),
        in_flight_(in_flight),
        ends_itself_(ends_itself),
        change_ns_(start_ns + task.settings().warmup_ns) {}

  // How many of `wanted` messages may go now.
  std::uint32_t take_quota(Nanos now_ns, std::uint32_t wanted) {
    if (now_ns >= change_ns_) [[unlikely]]
      change();
    const auto count = static_cast<std::uint32_t>(std::min<std::uint64_t>(wanted, left_));
    left_ -= count;
    return count;
  }
  [[nodiscard]] bool measured() const { return measured_; }
  [[nodiscard]] bool over() const { return left_ == 0; }
  [[nodiscard]] bool time_is_up(Nanos now_ns) const { return now_ns >= slice_end_ns_; }

  // Notes when sending ended. A wait for a lost reply that ran past the end is no part of the phase.
  void close() const {
    const Nanos now_ns = os::now_ns();
    Output& output = task_.counters.output;
    if (measured_)
      output.end_ns = std::max(std::min(now_ns, end_ns_) - task_.counters.paused_ns, output.begin_ns);
  }

  // Whether the trial has more to measure than this turn's slice.
  [[nodiscard]] bool pauses() const {
    return !task_.group.stopping() && (!measured_ || (slice_end_ns_ < end_ns_ && quota_left() > 0));
  }

  // For a loop that has had all its replies: sleeps until the next turn, and begins its warm-up. False if the
  // trial is over instead.
  template <class Tell>
  [[gnu::noinline]] bool pause(Tell tell_receiver) {
    if (measured_) quota_ = quota_left();
    task_.group.turns.note_windows(std::span(windows_).first(std::exchange(closed_windows_, 0)));
    if (!task_.pause(os::now_ns(), tell_receiver)) return false;
    const Turn turn = task_.group.turns.turn();
    change_ns_ = turn.begin_ns + turn.warm_ns;
    window_begin_ns_ = 0;
    warm_requests_ = (turn.warm_cycles + 1) * in_flight_;
    measured_ = warm_ = false;
    slice_end_ns_ = kForever;
    left_ = kUnlimited;
    unused_ = 0;
    return true;
  }

 private:
  static constexpr std::uint64_t kUnlimited = std::numeric_limits<std::uint64_t>::max();

  static constexpr std::size_t kMostWindows = 128;

  // Closes the open window of a turn without a slice, and opens the next or ends the turn.
  void next_window(const Turn& turn, Nanos now_ns) {
    if (window_begin_ns_ != 0) {
      if (window_left_ - left_ < in_flight_) return;  // it holds a whole cycle at least
      windows_[closed_windows_++] = {now_ns - window_begin_ns_, window_left_ - left_};
    }
    window_begin_ns_ = now_ns;
    window_left_ = left_;
    change_ns_ = now_ns + turn.window_ns;
    if (closed_windows_ >= std::min(turn.windows, kMostWindows)) left_ = 0;
  }

  [[nodiscard]] std::uint64_t quota_left() const { return left_ + unused_; }

  // In the first turn, the controller says when the warm-up ends.
  bool has_warmed_up(Nanos now_ns) {
    if (warm_requests_ == 0) {
      change_ns_ = task_.group.warm_until(now_ns);
      return change_ns_ <= now_ns;
    }
    if (kUnlimited - left_ < warm_requests_) return false;
    if (!std::exchange(warm_, true)) task_.group.turns.note_warm();
    return task_.group.turns.all_warm();
  }

  [[gnu::noinline]] void change() {
    if (measured_ || left_ == 0) {
      unused_ += std::exchange(left_, 0);
      return;
    }
    const Nanos now_ns = os::now_ns();
    if (!has_warmed_up(now_ns)) return;
    const Turn turn = task_.group.turns.turn();
    if (turn.slice_ns == 0) {
      next_window(turn, now_ns);
      return;
    }
    measured_ = true;
    left_ = quota_;
    const bool first = task_.counters.output.begin_ns == 0;
    first ? task_.begin_measuring(now_ns) : task_.counters.cpu.busy();
    const Nanos begin_ns = os::now_ns();
    const Nanos slice_begin_ns = task_.group.turns.begin_slice(begin_ns);
    const Nanos origin_ns = slice_begin_ns - turn.measured_ns;  // as if there had been no pause
    if (first) task_.counters.output.begin_ns = begin_ns;
    task_.counters.paused_ns = origin_ns - task_.group.sending_origin(slice_begin_ns);
    end_ns_ = task_.settings().count == 0 ? origin_ns + task_.duration_ns() : kForever;
    slice_end_ns_ = std::min(slice_begin_ns + turn.slice_ns, end_ns_);
    change_ns_ = ends_itself_ ? slice_end_ns_ : kForever;
  }

  const Task& task_;
  std::uint64_t in_flight_;
  bool ends_itself_;
  Nanos change_ns_;
  Nanos slice_end_ns_ = kForever;
  Nanos end_ns_ = kForever;  // of the trial, if it had no further pause
  bool measured_ = false;
  bool warm_ = false;
  std::uint64_t left_ = kUnlimited;
  std::uint64_t quota_ = task_.quota();
  std::uint64_t unused_ = 0;  // of the quota, when the slice's time ran out
  std::uint64_t warm_requests_ = 0;
  Nanos window_begin_ns_ = 0;
  std::uint64_t window_left_ = 0;  // `left_` at that time
  std::size_t closed_windows_ = 0;
  std::array<Window, kMostWindows> windows_{};
};

}  // namespace socklab
