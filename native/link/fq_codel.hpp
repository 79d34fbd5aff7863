// FQ-CoDel, after RFC 8290. Each flow has a CoDel queue, and the queues take turns of one frame's bytes.
// A queue that has just become active goes first, so a sparse flow hardly waits.
//
// There are 65,536 queues in the place of 1,024, so that two flows of a study hardly ever share one.
#pragma once

#include <algorithm>
#include <unordered_map>

#include "link/codel.hpp"

namespace socklab::link {

class FqCodel : public Discipline {
 public:
  FqCodel(std::size_t largest_frame, bool marks)
      : quantum_(static_cast<std::int64_t>(largest_frame)), empty_{{largest_frame, marks}} {}

  void enqueue(Packet packet) override {
    Flow& flow = flows_.try_emplace(packet.flow, empty_).first->second;
    bytes_ += packet.length();
    flow.queue.enqueue(std::move(packet));
    if (flow.active) return;
    flow.active = true;
    flow.credit = quantum_;
    new_.push_back(&flow);
  }

  std::optional<Packet> dequeue(Nanos time_ns, const Drop& drop) override {
    while (!new_.empty() || !old_.empty()) {
      std::deque<Flow*>& list = new_.empty() ? old_ : new_;
      Flow& flow = *list.front();
      if (flow.credit <= 0) {
        flow.credit += quantum_;
      } else if (std::optional<Packet> packet = dequeue_from(flow.queue, time_ns, drop)) {
        flow.credit -= static_cast<std::int64_t>(packet->length());
        return packet;
      } else {
        // An emptied new queue must pass through the old ones, or it could starve them by coming back.
        flow.active = &list == &new_;
      }
      list.pop_front();
      if (flow.active) old_.push_back(&flow);
    }
    return std::nullopt;
  }

  // The longest queue loses the older half of its packets.
  void shed(const Drop& drop) override {
    Codel* longest = &empty_.queue;
    for (const auto* list : {&new_, &old_}) {
      for (Flow* flow : *list) longest = flow->queue.bytes() > longest->bytes() ? &flow->queue : longest;
    }
    bytes_ -= longest->bytes();
    for (std::size_t left = std::clamp<std::size_t>(longest->size() / 2, 1, kMostShed); left > 0; --left) {
      if (const std::optional<Packet> packet = longest->take()) drop(*packet);
    }
    bytes_ += longest->bytes();
  }

 private:
  static constexpr std::size_t kMostShed = 64;

  struct Flow {
    Codel queue;
    std::int64_t credit = 0;
    bool active = false;
  };

  std::optional<Packet> dequeue_from(Codel& queue, Nanos time_ns, const Drop& drop) {
    bytes_ -= queue.bytes();
    std::optional<Packet> packet = queue.dequeue_beside(bytes_, time_ns, drop);
    bytes_ += queue.bytes();
    return packet;
  }

  std::int64_t quantum_;
  std::size_t bytes_ = 0;
  Flow empty_;
  std::unordered_map<std::uint16_t, Flow> flows_;
  std::deque<Flow*> new_;
  std::deque<Flow*> old_;
};

}  // namespace socklab::link
