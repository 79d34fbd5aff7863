// When an open loop's messages are due. Nothing that happens to a message moves another's time.
//
// A slice begins and ends only while no message is overdue or under way, so a queue is never cut short: under
// overload, the slice goes on to the end of the trial. The measured schedule goes on where it had stopped.
#pragma once

#include <cmath>
#include <random>

#include "workloads/task.hpp"

namespace socklab {

class Schedule {
 public:
  // Without a rate, every message is due at once.
  Schedule(const Task& task, Nanos start_ns)
      : task_(task), measure_ns_(start_ns + task.settings().warmup_ns) {
    restart(start_ns);
  }

  // Moves on to the measured phase when it is time, and says whether there is more to send.
  bool running(Nanos now_ns) {
    if (!measured_ && now_ns >= measure_ns_) [[unlikely]]
      end_warm_up(now_ns);
    if (gap_ns_ == 0 && now_ns >= change_ns_) [[unlikely]]
      change_phase_at(now_ns);
    return !measured_ || (!paused_ && left_ > 0 && now_ns < end_ns_ && due_ns_ < end_ns_);
  }

  [[nodiscard]] bool measured() const { return measured_; }
  [[nodiscard]] Nanos due_ns() const { return due_ns_; }
  // How long until the phase changes.
  [[nodiscard]] Nanos phase_left_ns(Nanos now_ns) const {
    return (measured_ ? end_ns_ : measure_ns_) - now_ns;
  }
  // How long until there is something to do.
  [[nodiscard]] Nanos idle_ns(Nanos now_ns) const {
    return std::min(due_ns_ - now_ns, phase_left_ns(now_ns));
  }

  // Takes up to `most` of the messages that are due.
  std::uint32_t take(Nanos now_ns, std::uint32_t most) {
    most = std::min<std::uint64_t>(most, left_);
    std::uint32_t count = gap_ns_ == 0 ? most : 0;
    for (; count < most && due_ns_ <= now_ns; ++count) advance();
    left_ -= count;
    return count;
  }

  // Nothing is under way.
  void note_settled(Nanos now_ns) {
    if (due_ns_ < change_ns_ || due_ns_ <= now_ns) [[likely]]
      return;
    change_phase_at(due_ns_);
  }

  // Sleeps until the next turn if the slice has ended, and begins its warm-up. False if the trial is over.
  template <class Tell>
  bool pause(Tell tell_receiver) {
    if (!paused_ || !task_.pause(due_ns_, tell_receiver)) return false;
    constexpr Nanos kLongestQueue = 200 * kMillisecond;
    const Turn turn = task_.group.turns.turn();
    const Nanos now_ns = os::now_ns();
    stopped_at_ = {origin_ns_, gaps_, due_ns_, std::exchange(left_, kUnlimited)};
    const double cycles_ns = turn.warm_cycles * gap_ns_ * static_cast<double>(task_.flows.size());
    change_ns_ = now_ns + std::max(turn.warm_ns, static_cast<Nanos>(cycles_ns));
    measure_ns_ = change_ns_ + kLongestQueue;
    measured_ = paused_ = false;
    restart(now_ns);
    return true;
  }

  // Writes down when sending ended, and what was due but never went.
  void close() {
    if (stopped_at_ && !measured_) return;  // it was stopped between two slices
    close_in_real_time();
    task_.counters.output.end_ns -= task_.counters.paused_ns;
  }

 private:
  static constexpr std::uint64_t kUnlimited = std::numeric_limits<std::uint64_t>::max();

  struct Position {
    Nanos origin_ns;
    double gaps;
    Nanos due_ns;
    std::uint64_t left;
  };

  // Begins or ends a slice, with the message that is due then.
  void change_phase_at(Nanos due_ns) {
    due_ns_ = due_ns;
    if (measured_) {
      paused_ = left_ > 0 && due_ns_ < end_ns_;
    } else {
      begin_next_slice();
    }
  }

  void close_in_real_time() {
    Output& output = task_.counters.output;
    const Nanos now_ns = os::now_ns();
    const bool paced = gap_ns_ > 0 && measured_;
    const bool on_time = paced && due_ns_ >= end_ns_ && !task_.group.winding_down();
    output.end_ns = on_time ? end_ns_ : std::min(now_ns, end_ns_);
    if (paced && left_ == 0) output.end_ns = std::max(now_ns, due_ns_);  // the last message's own gap
    if (!paced || left_ == 0 || due_ns_ >= output.end_ns) return;
    output.backlog_ns = output.end_ns - due_ns_;
    const double gaps = static_cast<double>(output.backlog_ns) / gap_ns_;
    std::mt19937_64 generator(random_.next());
    output.unsent = poisson_ ? 1 + std::poisson_distribution<std::uint64_t>(gaps)(generator)
                             : static_cast<std::uint64_t>(std::ceil(gaps - 1e-6));
    output.unsent = std::min(output.unsent, left_);
  }

  void end_warm_up(Nanos now_ns) {
    if (stopped_at_) {  // the warm-up's queue has not cleared
      due_ns_ = measure_ns_;
      begin_next_slice();
      return;
    }
    measure_ns_ = std::max(measure_ns_, task_.group.warm_until(now_ns));
    if (measure_ns_ > now_ns) return;
    // Overdue warm-up messages are dropped, so that the measured schedule starts clean.
    measured_ = true;
    left_ = task_.quota();
    if (task_.settings().count == 0) end_ns_ = measure_ns_ + task_.duration_ns();
    restart(measure_ns_);
    task_.counters.output.begin_ns = measure_ns_;
    task_.begin_measuring(measure_ns_);
    begin_slice(measure_ns_);
  }

  // With the message that is due next.
  [[gnu::noinline]] void begin_next_slice() {
    const Position stopped_at = stopped_at_.value_or(Position{});
    const Nanos paused_ns = due_ns_ - stopped_at.due_ns;
    measured_ = true;
    origin_ns_ = stopped_at.origin_ns + paused_ns;
    gaps_ = stopped_at.gaps;
    left_ = stopped_at.left;
    end_ns_ = std::min(end_ns_ + paused_ns, kForever);
    task_.counters.paused_ns += paused_ns;
    task_.counters.cpu.busy();
    begin_slice(due_ns_);
  }

  void begin_slice(Nanos begin_ns) {
    Turns& turns = task_.group.turns;
    change_ns_ = turns.begin_slice(begin_ns) + turns.turn().slice_ns;
  }

  void restart(Nanos origin_ns) {
    origin_ns_ = origin_ns;
    // Threads take turns, so that together they are evenly spaced too.
    gaps_ = poisson_ ? 0 : (static_cast<double>(task_.thread) / task_.settings().threads) - 1;
    advance();
  }

  // Times come from the count of gaps, so that rounding never adds up.
  void advance() {
    gaps_ += poisson_ ? -std::log(random_.share()) : 1;
    due_ns_ = origin_ns_ + static_cast<Nanos>(std::min((gaps_ * gap_ns_) + 0.5, 1e18));
  }

  const Task& task_;
  // `rate` is for each sender, also where a receiver streams back to several.
  double rate_ = task_.settings().rate * (task_.hop.connects ? 1 : task_.hop.senders);
  double gap_ns_ = rate_ > 0 ? 1e9 * task_.settings().threads / rate_ : 0;
  bool poisson_ = task_.settings().arrivals == "poisson";
  Random random_{task_.seed()};
  Nanos measure_ns_;
  Nanos end_ns_ = kForever;
  bool measured_ = false;
  std::uint64_t left_ = kUnlimited;
  Nanos change_ns_ = kForever;  // from when a slice may begin or end
  bool paused_ = false;
  std::optional<Position> stopped_at_;
  Nanos origin_ns_ = 0;
  double gaps_ = 0;
  Nanos due_ns_ = 0;
};

}  // namespace socklab
