// The clock of a thread that only receives. In a trial with slices, it stands still from the last arrival of
// one slice until the next slice begins, and so through the pause and the warm-up after it.
#pragma once

#include "workloads/task.hpp"

namespace socklab {

class ArrivalClock {
 public:
  explicit ArrivalClock(const Task& task) : turns_(task.group.turns), counters_(task.counters) {}

  // Called first for each read. True if the turn has changed since the read before it.
  bool note_read(Nanos now_ns) {
    previous_ns_ = std::exchange(read_ns_, now_ns);
    if (turns_.current() == turn_) [[likely]]
      return false;
    turn_ = turns_.current();
    counters_.cpu.suspend(std::exchange(previous_ns_, now_ns));
    running_ = false;
    return true;
  }

  // Moves the clock on to that read. False if it stands still, as no thread has yet seen a measured message.
  bool advance(bool measured) {
    if (!running_) [[unlikely]] {
      const std::optional<Nanos> paused_ns = turns_.join_slice(measured, previous_ns_);
      if (!paused_ns) return false;
      counters_.paused_ns = *paused_ns;
      running_ = true;
    }
    counters_.latest_arrival_ns.set(read_ns_);
    now_ns_ = std::max(now_ns_, read_ns_ - counters_.paused_ns);
    return true;
  }

  // A message is delivered once it has been worked on.
  void work(Nanos work_ns) {
    if (work_ns == 0) return;
    do_work(work_ns);
    read_ns_ = os::now_ns();
  }

  [[nodiscard]] Nanos now_ns() const { return now_ns_; }

 private:
  Turns& turns_;
  Counters& counters_;
  std::uint64_t turn_ = 1;
  bool running_ = true;
  Nanos read_ns_ = 0;
  Nanos previous_ns_ = 0;
  Nanos now_ns_ = 0;
};

}  // namespace socklab
