// A queue in front of a rate. It runs on the times at which packets arrived, and not on the clock, so what a
// discipline decides does not depend on when the relay gets round to it.
#pragma once

#include "link/capacity.hpp"
#include "link/discipline.hpp"
#include "link/queue_log.hpp"

namespace socklab::link {

class Bottleneck {
 public:
  // Takes a packet as its first bit leaves. Its `due_ns` is when the last one will have.
  using Send = std::function<void(Packet)>;

  Bottleneck(std::unique_ptr<Discipline> queue, Capacity capacity, double limit_bytes, Send send, Drop drop)
      : queue_(std::move(queue)),
        capacity_(std::move(capacity)),
        limit_bytes_(limit_bytes),
        send_(std::move(send)),
        drop_([this, drop = std::move(drop)](const Packet& packet) {
          bytes_ -= packet.length();
          drop(packet);
        }) {}
  Bottleneck(const Bottleneck&) = delete;
  Bottleneck& operator=(const Bottleneck&) = delete;

  void admit(Packet packet) {
    advance(packet.arrived_ns);
    packet.arrived_ns = time_ns_;
    free_ns_ = std::max(free_ns_, time_ns_);
    const double ahead = static_cast<double>(bytes_) + (capacity_.bits_between(time_ns_, free_ns_) / 8);
    bytes_ += packet.length();
    queue_->enqueue(std::move(packet));
    if (ahead > limit_bytes_) queue_->shed(drop_);
    busy_ = true;
    advance(time_ns_);
  }

  // Every packet that arrived before this time must have been admitted.
  void advance(Nanos time_ns) {
    time_ns_ = std::max(time_ns_, time_ns);
    // The link stays busy until it has found the queue empty, which is when a discipline retires its flows.
    while (busy_ && free_ns_ <= time_ns_) {
      log_.pass(free_ns_, bytes_);
      std::optional<Packet> packet = queue_->dequeue(free_ns_, drop_);
      busy_ = packet.has_value();
      if (packet) transmit(std::move(*packet));
    }
    log_.pass(time_ns_, bytes_);
  }

  void start_trace(Nanos time_ns) { capacity_.start_trace(time_ns); }
  // When the next packet will leave the queue.
  [[nodiscard]] Nanos next_ns() const { return bytes_ > 0 ? free_ns_ : kNever; }
  [[nodiscard]] const QueueLog& log() const { return log_; }

 private:
  void transmit(Packet packet) {
    bytes_ -= packet.length();
    log_.note_wait(free_ns_ - packet.arrived_ns);
    fraction_ns_ += capacity_.sending_ns(free_ns_, 8 * static_cast<double>(packet.length()));
    const auto whole_ns = static_cast<Nanos>(fraction_ns_);
    fraction_ns_ -= static_cast<double>(whole_ns);
    packet.due_ns = free_ns_ += whole_ns;
    send_(std::move(packet));
  }

  std::unique_ptr<Discipline> queue_;
  Capacity capacity_;
  double limit_bytes_;
  Send send_;
  Drop drop_;
  QueueLog log_;
  bool busy_ = false;
  std::size_t bytes_ = 0;
  Nanos time_ns_ = 0;
  Nanos free_ns_ = 0;  // when the packet that is being sent has left
  double fraction_ns_ = 0;
};

}  // namespace socklab::link
