// CoDel, after RFC 8289. Once packets have waited longer than the target for a whole interval, it signals
// congestion, by a drop or a mark, at gaps that shrink with the square root of the number of signals.
#pragma once

#include <cmath>

#include "link/discipline.hpp"

namespace socklab::link {

class Codel : public Fifo {
 public:
  static constexpr Nanos kTargetNs = 5'000'000;
  static constexpr Nanos kIntervalNs = 100'000'000;

  Codel(std::size_t largest_frame, bool marks) : largest_frame_(largest_frame), marks_(marks) {}

  std::optional<Packet> dequeue(Nanos time_ns, const Drop& drop) override {
    return dequeue_beside(0, time_ns, drop);
  }

  // For a queue that shares the link with others, which hold this many bytes.
  std::optional<Packet> dequeue_beside(std::size_t other_bytes, Nanos time_ns, const Drop& drop) {
    for (;;) {
      std::optional<Packet> packet = take();
      // With no more than one frame left, a drop could leave the link idle.
      if (!packet || time_ns - packet->arrived_ns < kTargetNs || other_bytes + bytes() <= largest_frame_) {
        standing_from_ns_ = kNever;
        signalling_ = false;
        return packet;
      }
      if (standing_from_ns_ == kNever) standing_from_ns_ = time_ns + kIntervalNs;
      if (time_ns < (signalling_ ? next_signal_ns_ : standing_from_ns_)) return packet;
      count_signal(time_ns);
      if (marks_ && packet->mark()) return packet;
      drop(*packet);
    }
  }

 private:
  void count_signal(Nanos time_ns) {
    if (signalling_) {
      ++signals_;
    } else {
      // Soon after an episode, the rate of signals that ended it is the best guess.
      const bool recent = time_ns - next_signal_ns_ < 16 * kIntervalNs;
      signals_ = signals_at_start_ = recent ? std::max<std::uint64_t>(signals_ - signals_at_start_, 1) : 1;
      next_signal_ns_ = time_ns;
      signalling_ = true;
    }
    next_signal_ns_ += std::llround(kIntervalNs / std::sqrt(static_cast<double>(signals_)));
  }

  std::size_t largest_frame_;
  bool marks_;
  bool signalling_ = false;
  Nanos standing_from_ns_ = kNever;  // when the delay will have been above the target for an interval
  Nanos next_signal_ns_ = 0;
  std::uint64_t signals_ = 0;
  std::uint64_t signals_at_start_ = 0;
};

}  // namespace socklab::link
