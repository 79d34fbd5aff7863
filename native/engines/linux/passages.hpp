// The recent messages of one socket, and which of them a transmit stamp's id names.
#pragma once

#include <vector>

#include "engines/linux/kernel_stamps.hpp"
#include "workloads/message.hpp"

namespace socklab {

struct Arrival {
  Nanos kernel_ns = 0;
  Nanos nic_ns = 0;
};

// One round trip, as one end saw it. A time of 0 is not known.
struct Passage {
  Header header{};
  Arrival arrival;
  Nanos received_ns = 0;
  Nanos call_ns = 0;
  Nanos scheduler_ns = 0;
  Nanos driver_ns = 0;
  Nanos nic_ns = 0;
  std::optional<std::uint32_t> id;  // of its datagram

  // A retransmission is stamped again under the same id, and so is every further device on the way. The
  // first pass counts: it is when this host let the message go.
  void note(const KernelStamp& stamp, Nanos stamp_ns) {
    Nanos& point_ns = stamp.point == KernelStamp::Point::kDriver ? driver_ns : scheduler_ns;
    if (stamp_ns != 0 && (point_ns == 0 || stamp_ns < point_ns)) point_ns = stamp_ns;
    if (nic_ns == 0) nic_ns = stamp.hardware_ns;
  }
};

// Passages are numbered in the order in which they are sent.
class Passages {
 public:
  // `depth` is a power of two. `stream_size` is that of the messages sent, or 0 for datagrams.
  Passages(std::size_t depth, std::uint32_t stream_size, std::uint32_t first_id)
      : ring_(depth), numbers_(stream_size == 0 ? depth : 0), stream_size_(stream_size), next_id_(first_id) {}

  [[nodiscard]] std::uint64_t count() const { return count_; }
  [[nodiscard]] std::size_t depth() const { return ring_.size(); }
  [[nodiscard]] std::uint64_t bytes_sent() const { return bytes_sent_; }

  Passage& open() { return ring_[count_++ & (depth() - 1)] = {}; }
  // Null if it is yet to come, or has made way for another.
  Passage* at(std::uint64_t number) {
    return number < count_ && count_ - number <= depth() ? &ring_[number & (depth() - 1)] : nullptr;
  }

  void sent_bytes(std::size_t bytes) {
    bytes_sent_ += bytes;
    next_id_ += bytes;
  }

  // A failed send may or may not have used up an id, so after one the next id is only a lower bound.
  void failed_datagram() { sure_ = false; }
  [[nodiscard]] bool sure() const { return sure_; }
  [[nodiscard]] bool may_be_next(std::uint32_t id) const {
    return static_cast<std::int32_t>(id - next_id_) >= 0;
  }
  // The kernel has shown this id for the datagram just sent.
  void resume(std::uint32_t id) {
    next_id_ = id;
    sure_ = true;
  }
  void sent_datagram(std::uint64_t number) {
    const std::uint32_t id = next_id_++;
    Passage* passage = at(number);
    if (!sure_ || passage == nullptr) return;
    passage->id = id;
    numbers_[id & (depth() - 1)] = number;
  }

  Passage* named(std::uint32_t id) {
    if (stream_size_ == 0) {
      Passage* passage = at(numbers_[id & (depth() - 1)]);
      return passage != nullptr && passage->id == id ? passage : nullptr;
    }
    // Ids have 32 bits, but what is in flight lies less than that behind. A short write ends in mid-message.
    const std::uint32_t behind = next_id_ - (id + 1);
    if (behind >= bytes_sent_ || (bytes_sent_ - behind) % stream_size_ != 0) return nullptr;
    return at(((bytes_sent_ - behind) / stream_size_) - 1);
  }

 private:
  std::vector<Passage> ring_;
  std::vector<std::uint64_t> numbers_;  // by datagram id
  std::uint32_t stream_size_;
  std::uint32_t next_id_;
  bool sure_ = true;
  std::uint64_t count_ = 0;
  std::uint64_t bytes_sent_ = 0;
};

}  // namespace socklab
