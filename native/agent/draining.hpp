// How a receiver of one-way traffic waits for what is still on its way, at the end of a turn or of the trial.
#pragma once

#include <functional>

#include "agent/settings.hpp"
#include "measure/counters.hpp"
#include "transports/flow.hpp"

namespace socklab {

// What the senders say they have sent, in the units of the receiver's progress.
struct Expected {
  std::uint64_t sent = 0;
  std::uint64_t warm = 0;      // besides
  std::uint64_t segments = 1;  // datagrams in each buffer that a socket drops
};

// The time for which a thread has been watching. While its host stands still, nothing could arrive.
class WatchedTime {
 public:
  Nanos read_ns() {
    constexpr Nanos kLongestStep = 100 * kMillisecond;
    const Nanos now_ns = os::now_ns();
    return watched_ns_ += std::min(now_ns - std::exchange(last_ns_, now_ns), kLongestStep);
  }

 private:
  Nanos last_ns_ = os::now_ns();
  Nanos watched_ns_ = 0;
};

struct Draining {
  const Settings& settings;
  std::vector<const Counters*> threads;
  std::span<Flow* const> flows;
  std::function<bool(Nanos)> sleep;  // for so long at most. False if the wait is to end

  // Until all of a turn has arrived, or no further datagram comes. Returns when the last did, unless the wait
  // was ended.
  [[nodiscard]] std::optional<Nanos> finish_turn(const Expected& expected) const {
    constexpr Nanos kLook = 100 * kMicrosecond;
    Nanos changed_ns = os::now_ns();
    for (std::uint64_t seen = accounted(expected); seen < expected.sent;) {
      if (!sleep(kLook)) return std::nullopt;
      if (const std::uint64_t before = std::exchange(seen, accounted(expected)); before != seen) {
        changed_ns = os::now_ns();
      } else if (settings.datagrams() && os::now_ns() - changed_ns > quiet_ns()) {
        break;
      }
    }
    return std::max(latest_timed_ns(), changed_ns - kLook);
  }

  // Until all of a flood has arrived, or all that has not is known to have overflowed. A drain that the user
  // did not set also waits for the path's delay, and for as long as datagrams keep coming.
  void finish_trial(const Expected& expected, Nanos start_ns) const {
    WatchedTime time;
    const auto end_ns = [&](Nanos changed_ns) {
      return (settings.auto_drain ? std::max(arrival_delay_ns(start_ns), changed_ns) : 0) + settings.drain_ns;
    };
    std::uint64_t seen = 0;
    for (Nanos now_ns = 0, changed_ns = 0; now_ns < end_ns(changed_ns); now_ns = time.read_ns()) {
      if (total(&Counters::progress) >= expected.sent) return;
      if (const std::uint64_t before = std::exchange(seen, accounted(expected)); before != seen)
        changed_ns = now_ns;
      if (seen == expected.sent + expected.warm && now_ns - changed_ns > quiet_ns()) return;
      if (!sleep(2 * kMillisecond)) return;
    }
  }

  [[nodiscard]] Nanos latest_timed_ns() const {
    std::uint64_t latest_ns = 0;
    for (const Counters* each : threads) latest_ns = std::max(latest_ns, each->latest_arrival_ns.get());
    return static_cast<Nanos>(latest_ns);
  }

 private:
  [[nodiscard]] std::uint64_t total(LiveCounter Counters::* counter) const {
    std::uint64_t sum = 0;
    for (const Counters* each : threads) sum += (each->*counter).get();
    return sum;
  }

  // The messages that have arrived, or that a socket is known to have dropped. For a stream, the bytes.
  [[nodiscard]] std::uint64_t accounted(const Expected& expected) const {
    std::uint64_t sum = total(&Counters::progress) + total(&Counters::warm_received);
    if (!settings.datagrams()) return sum;
    for (const Flow* flow : flows) sum += receive_drops(flow->socket).value_or(0) * expected.segments;
    return sum;
  }

  // After so long without a datagram, no thread is still working on one.
  [[nodiscard]] Nanos quiet_ns() const { return (20 * kMillisecond) + (64 * settings.work_ns); }

  // How long after the start the first datagram came, which is at least the path's delay. Until one has come,
  // the path may take anything short of a stall.
  [[nodiscard]] Nanos arrival_delay_ns(Nanos start_ns) const {
    Nanos delay_ns = std::max<Nanos>(settings.stall_timeout_ns - settings.drain_ns, 0);
    for (const Counters* each : threads) {
      const auto arrival_ns = static_cast<Nanos>(each->first_arrival_ns.get());
      if (arrival_ns != 0) delay_ns = std::min(delay_ns, arrival_ns - start_ns);
    }
    return delay_ns;
  }
};

}  // namespace socklab
