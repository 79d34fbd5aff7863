// Holds each packet for the delay of its path. Jitter keeps the order within a path. Only a packet that is
// drawn for reordering changes it: that waits at the far end until the next one of its flow has passed.
#pragma once

#include <algorithm>
#include <deque>
#include <optional>
#include <random>
#include <utility>

#include "link/packet.hpp"

namespace socklab::link {

class DelayLine {
 public:
  DelayLine(std::vector<Nanos> delays_ns, Nanos jitter_ns, double reorder, Nanos overtaking_ns,
            std::uint64_t seed)
      : delays_ns_(std::move(delays_ns)),
        jitter_ns_(jitter_ns),
        chance_(std::min(reorder / (1 - reorder), 1.0)),  // a packet that overtakes is not drawn itself
        overtaking_ns_(overtaking_ns),
        random_(seed),
        lanes_(delays_ns_.size() + 1) {}

  [[nodiscard]] Nanos least_delay_ns() const {
    return std::max<Nanos>(std::ranges::min(delays_ns_) - jitter_ns_, 0);
  }
  [[nodiscard]] Nanos next_due_ns() const {
    return overtaken_ ? overtaken_->due_ns : due_ns(*std::ranges::min_element(lanes_, {}, due_ns));
  }

  void add(Packet packet) {
    const std::size_t path = packet.path < delays_ns_.size() ? packet.path : 0;
    const Nanos jitter_ns =
        jitter_ns_ > 0 ? std::uniform_int_distribution(-jitter_ns_, jitter_ns_)(random_) : 0;
    packet.due_ns += std::max<Nanos>(delays_ns_[path] + jitter_ns, 0);
    Lane& lane = lanes_[path];
    if (!lane.empty()) packet.due_ns = std::max(packet.due_ns, lane.back().due_ns);
    lane.push_back(std::move(packet));
  }

  // The next packet that is due by this time.
  std::optional<Packet> take(Nanos time_ns) {
    if (overtaken_) return std::exchange(overtaken_, std::nullopt);
    for (Lane& waiting = lanes_.back();;) {
      Lane& lane = *std::ranges::min_element(lanes_, {}, due_ns);
      if (due_ns(lane) > time_ns) return std::nullopt;
      Packet packet = std::move(lane.front());
      lane.pop_front();
      if (chance_ == 0 || &lane == &waiting) return packet;
      if (const auto earlier = std::ranges::find(waiting, packet.flow, &Packet::flow);
          earlier != waiting.end()) {
        earlier->due_ns = packet.due_ns;
        overtaken_ = std::move(*earlier);
        waiting.erase(earlier);
        return packet;
      }
      if (!std::bernoulli_distribution(chance_)(random_)) return packet;
      packet.due_ns += overtaking_ns_;
      waiting.push_back(std::move(packet));
    }
  }

 private:
  using Lane = std::deque<Packet>;

  static Nanos due_ns(const Lane& lane) { return lane.empty() ? kNever : lane.front().due_ns; }

  std::vector<Nanos> delays_ns_;
  Nanos jitter_ns_;
  double chance_;
  Nanos overtaking_ns_;
  std::mt19937_64 random_;
  std::vector<Lane> lanes_;  // one for each path, and the last for those that wait to be overtaken
  std::optional<Packet> overtaken_;
};

}  // namespace socklab::link
