// One direction of the link: random loss, then a queue in front of a rate, then delay.
#pragma once

#include <array>
#include <iomanip>
#include <iostream>

#include "link/bottleneck.hpp"
#include "link/delay_line.hpp"
#include "link/frames.hpp"
#include "link/loss.hpp"
#include "link/merging.hpp"
#include "link/ports.hpp"
#include "link/shape.hpp"

namespace socklab::link {

class Direction {
 public:
  Direction(const std::string& from, const std::string& to, const Shape& shape, std::seed_seq& seed)
      : largest_frame_(shape.largest_frame()),
        tolerance_ns_(shape.tolerance_ns),
        overdue_ns_(shape.behind_ns),
        input_(from, shape.largest_packet),
        output_(open_output(to)),
        seeds_(seed),
        loss_(shape.loss, shape.loss_burst, seeds_()),
        measured_loss_(shape.loss, shape.loss_burst, seeds_()),
        line_(shape.delays_ns, shape.jitter_ns, shape.reorder, shape.overtaking_ns, seeds_()),
        bottleneck_(
            shape.discipline(), Capacity(shape.bits_per_s, shape.trace), shape.queue_bytes,
            [this](Packet packet) { line_.add(std::move(packet)); },
            [this](const Packet& packet) { drop(packet); }) {}

  [[nodiscard]] int socket() const { return input_.socket(); }
  [[nodiscard]] Nanos least_delay_ns() const { return line_.least_delay_ns(); }
  [[nodiscard]] Nanos next_due_ns() const {
    const Nanos leaving_ns = bottleneck_.next_ns();
    return std::min(line_.next_due_ns(), leaving_ns == kNever ? kNever : leaving_ns + least_delay_ns());
  }

  void start_trace(Nanos time_ns) { bottleneck_.start_trace(time_ns); }

  // Returns whether any frame had arrived.
  bool receive() {
    const Nanos begin_ns = now_ns();
    const int count = input_.drain(
        [&](Bytes frame, std::size_t length, Nanos arrived_ns) { admit(frame, length, arrived_ns); });
    if (count < Input::kMostAtOnce) bottleneck_.advance(begin_ns);
    return count > 0;
  }

  // Returns whether any frame was due.
  bool deliver() {
    const Nanos begin_ns = now_ns();
    for (batch_.clear(); batch_.size() < kBatch;) {
      std::optional<Packet> packet = line_.take(begin_ns);
      if (!packet) break;
      note_departure(*packet, begin_ns);
      batch_.push_back(std::move(*packet));
    }
    for (std::size_t count = 0; count < batch_.size();) {
      msghdr packet{.msg_iov = &parts_[count], .msg_iovlen = 1};
      MergedSegments merged(batch_[count].bytes);
      parts_[count] = {batch_[count].bytes.data(), batch_[count].bytes.size()};
      for (++count; count < batch_.size(); ++count, ++packet.msg_iovlen) {
        const auto payload = merged.add(batch_[count].bytes);
        if (!payload) break;
        parts_[count] = {payload->data(), payload->size()};
      }
      merged.finish();
      // ENOBUFS is the far end's own drop, as of a frame above its MTU.
      if (sendmsg(output_, &packet, 0) < 0 && errno != ENOBUFS) ++overflowed_;
    }
    return !batch_.empty();
  }

  void report() const {
    std::cout << R"({"dropped_frames": )" << dropped_frames_ << R"(, "dropped": )" << dropped_
              << R"(, "marked": )" << marked_ << R"(, "overflowed": )" << overflowed_ + input_.overflowed()
              << R"(, "delivered": )" << delivered_ << R"(, "late": )" << late_ << R"(, "late_sum_ns": )"
              << late_sum_ns_ << R"(, "late_max_ns": )" << late_max_ns_ << R"(, "behind_ns": )" << behind_ns_
              << R"(, "active_ns": )" << last_ns_ - first_ns_ << R"(, "queue": [)" << std::setprecision(17);
    for (const char* comma = ""; const QueueLog::Totals& each : bottleneck_.log().entries()) {
      std::cout << std::exchange(comma, ",") << '[' << each.time_ns << ',' << each.byte_ns << ','
                << each.waited_ns << ',' << each.packets << ']';
    }
    std::cout << "]}\n";
  }

 private:
  static constexpr std::size_t kBatch = 64;
  static constexpr std::size_t kMostHeldBytes = std::size_t{1} << 30;

  void admit(Bytes frame, std::size_t length, Nanos arrived_ns) {
    Packet packet = classifier_.classify(frame);
    // Neighbour discovery belongs to the first hop of a long path, so it passes at once.
    if (packet.content == Content::kNeighbourDiscovery) {
      send(output_, frame.data(), frame.size(), 0);
      return;
    }
    // Measured datagrams have their own draws, so that a seed loses the same ones after any warm-up.
    const bool lost = (packet.content == Content::kMeasuredDatagram ? measured_loss_ : loss_).strikes();
    const bool full = held_bytes_ > kMostHeldBytes;
    overflowed_ += full ? 1 : 0;
    held_bytes_ += packet.length();
    if (lost || full || length > largest_frame_) {
      drop(packet);
      return;
    }
    if (first_ns_ == 0 && packet.content != Content::kOther) first_ns_ = last_ns_ = arrived_ns;
    packet.arrived_ns = arrived_ns;
    bottleneck_.admit(std::move(packet));
  }

  void drop(const Packet& packet) {
    held_bytes_ -= packet.length();
    ++dropped_frames_;
    const bool counted = packet.datagram_lost && std::exchange(*packet.datagram_lost, true);
    dropped_ += packet.content != Content::kOther && !counted ? 1 : 0;
  }

  // The timing counts from the first frame of a trial's traffic.
  void note_departure(const Packet& packet, Nanos left_ns) {
    held_bytes_ -= packet.length();
    marked_ += packet.marked ? 1 : 0;
    if (first_ns_ == 0) return;
    const Nanos late_ns = left_ns - packet.due_ns;
    ++delivered_;
    late_ += late_ns > tolerance_ns_ ? 1 : 0;
    late_sum_ns_ += late_ns;
    late_max_ns_ = std::max(late_max_ns_, late_ns);
    behind_ns_ += std::max<Nanos>(left_ns - std::max(packet.due_ns + overdue_ns_, last_ns_), 0);
    last_ns_ = left_ns;
  }

  std::size_t largest_frame_;
  Nanos tolerance_ns_;
  Nanos overdue_ns_;
  Input input_;
  int output_;
  Classifier classifier_;
  std::mt19937_64 seeds_;
  Loss loss_;
  Loss measured_loss_;
  DelayLine line_;
  Bottleneck bottleneck_;
  std::vector<Packet> batch_;
  std::array<iovec, kBatch> parts_{};
  std::size_t held_bytes_ = 0;
  std::uint64_t dropped_frames_ = 0;
  std::uint64_t dropped_ = 0;  // TCP segments and measured datagrams
  std::uint64_t marked_ = 0;
  std::uint64_t overflowed_ = 0;
  std::uint64_t delivered_ = 0;
  std::uint64_t late_ = 0;
  Nanos late_sum_ns_ = 0;
  Nanos late_max_ns_ = 0;
  Nanos behind_ns_ = 0;
  Nanos first_ns_ = 0;
  Nanos last_ns_ = 0;
};

}  // namespace socklab::link
