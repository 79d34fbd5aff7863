// What a queue discipline is, and the simplest one. None of them reads a clock.
#pragma once

#include <deque>
#include <functional>
#include <optional>

#include "link/packet.hpp"

namespace socklab::link {

using Drop = std::function<void(const Packet&)>;

class Discipline {
 public:
  virtual ~Discipline() = default;

  virtual void enqueue(Packet packet) = 0;
  // The packet that the link begins to send at this time. There is one unless the queue is empty.
  virtual std::optional<Packet> dequeue(Nanos time_ns, const Drop& drop) = 0;
  // Drops something, because the last packet found the queue full.
  virtual void shed(const Drop& drop) = 0;
};

class Fifo : public Discipline {
 public:
  void enqueue(Packet packet) override {
    bytes_ += packet.length();
    packets_.push_back(std::move(packet));
  }

  std::optional<Packet> dequeue(Nanos /*time_ns*/, const Drop& /*drop*/) override { return take(); }

  void shed(const Drop& drop) override {
    bytes_ -= packets_.back().length();
    drop(packets_.back());
    packets_.pop_back();
  }

  std::optional<Packet> take() {
    if (packets_.empty()) return std::nullopt;
    Packet packet = std::move(packets_.front());
    packets_.pop_front();
    bytes_ -= packet.length();
    return packet;
  }

  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  [[nodiscard]] std::size_t size() const { return packets_.size(); }

 private:
  std::deque<Packet> packets_;
  std::size_t bytes_ = 0;
};

}  // namespace socklab::link
