// SO_TIMESTAMPING: asks for timestamps, and decodes them. The rules are those of the kernel's
// Documentation/networking/timestamping.rst.
#pragma once

#include <linux/sockios.h>
#include <sys/ioctl.h>

#include <ctime>
// After <ctime>, which the kernel's headers need.
#include <linux/errqueue.h>
#include <linux/net_tstamp.h>

#include "platform/linux/system.hpp"
#include "platform/sockets.hpp"
#include "transports/socket_options.hpp"
#include "workloads/message.hpp"

namespace socklab {

// What came with one received buffer, or with one entry of the error queue. A time of 0 was not given.
struct KernelTimestamp {
  enum class Point : std::uint8_t { kNone, kScheduler, kDriver };

  Nanos software_ns = 0;       // on CLOCK_REALTIME
  Nanos hardware_ns = 0;       // on the NIC's own clock
  Point point = Point::kNone;  // of a send
  std::uint32_t id = 0;        // of a send: it counts datagrams, or names the last byte of a send call
};

struct alignas(cmsghdr) TimestampControl {
  std::array<char, 192> bytes;
};

template <class Payload>
std::optional<Payload> payload(const cmsghdr* message, int level, int type) {
  if (message->cmsg_level != level || message->cmsg_type != type ||
      message->cmsg_len < CMSG_LEN(sizeof(Payload))) {
    return std::nullopt;
  }
  Payload found{};
  std::memcpy(&found, CMSG_DATA(message), sizeof found);
  return found;
}

inline int unacknowledged_bytes(const Socket& socket) {
  int bytes = 0;
  if (ioctl(socket.handle(), SIOCOUTQ, &bytes) < 0) throw_error("timestamps_foreign_tcp", Errno{});
  return bytes;
}

inline KernelTimestamp decode_timestamp(msghdr& header) {
  KernelTimestamp timestamp;
  for (cmsghdr* message = CMSG_FIRSTHDR(&header); message != nullptr;
       message = CMSG_NXTHDR(&header, message)) {
    if (const auto times = payload<scm_timestamping>(message, SOL_SOCKET, SCM_TIMESTAMPING)) {
      timestamp.software_ns = to_ns(times->ts[0]);
      timestamp.hardware_ns = to_ns(times->ts[2]);
      continue;
    }
    auto error = payload<sock_extended_err>(message, IPPROTO_IP, IP_RECVERR);
    if (!error) error = payload<sock_extended_err>(message, IPPROTO_IPV6, IPV6_RECVERR);
    if (!error || error->ee_origin != SO_EE_ORIGIN_TIMESTAMPING) continue;
    if (error->ee_info == SCM_TSTAMP_SCHED) timestamp.point = KernelTimestamp::Point::kScheduler;
    if (error->ee_info == SCM_TSTAMP_SND) timestamp.point = KernelTimestamp::Point::kDriver;
    timestamp.id = error->ee_data;
  }
  return timestamp;
}

// Whether the NIC that holds this socket's address already timestamps every packet, both ways. One that
// timestamps only PTP's packets is left to PTP: many have room for one transmit timestamp at a time.
inline bool nic_takes_timestamps(const Socket& socket) {
  ifreq request{};
  if (if_indextoname(interface_of(socket.local_address()), request.ifr_name) == nullptr) return false;
  hwtstamp_config config{};
  request.ifr_data = reinterpret_cast<char*>(&config);
  return ioctl(socket.handle(), SIOCGHWTSTAMP, &request) == 0 && config.tx_type != HWTSTAMP_TX_OFF &&
         config.rx_filter == HWTSTAMP_FILTER_ALL;
}

// Returns the id that the next datagram, or the next byte, will have.
inline std::uint32_t enable_timestamps(const Socket& socket, bool datagrams, bool hardware) {
  int flags = SOF_TIMESTAMPING_TX_SCHED | SOF_TIMESTAMPING_TX_SOFTWARE | SOF_TIMESTAMPING_RX_SOFTWARE |
              SOF_TIMESTAMPING_SOFTWARE | SOF_TIMESTAMPING_OPT_ID | SOF_TIMESTAMPING_OPT_TSONLY;
  if (hardware) {
    flags |= SOF_TIMESTAMPING_TX_HARDWARE | SOF_TIMESTAMPING_RX_HARDWARE | SOF_TIMESTAMPING_RAW_HARDWARE |
             SOF_TIMESTAMPING_OPT_TX_SWHW;
  }
  // TCP counts from the oldest unacknowledged byte, which may be the connection's opening header. Linux 6.2
  // has a flag for that; this works on any. An acknowledgement in between means counting again.
  while (true) {
    const int before = datagrams ? 0 : unacknowledged_bytes(socket);
    set_option(socket, "timestamps", SOL_SOCKET, SO_TIMESTAMPING, flags);
    if (datagrams || unacknowledged_bytes(socket) == before) return before;
    set_option(socket, "timestamps", SOL_SOCKET, SO_TIMESTAMPING, flags & ~SOF_TIMESTAMPING_OPT_ID);
  }
}

// Reads the timestamps of sends, several a call.
class ErrorQueue {
 public:
  static constexpr std::size_t kAtOnce = 8;

  // Fewer than kAtOnce once the queue is empty.
  std::span<const KernelTimestamp> read(const Socket& socket) {
    for (std::size_t i = 0; i < kAtOnce; ++i) {
      headers_[i].msg_hdr.msg_control = &controls_[i];
      headers_[i].msg_hdr.msg_controllen = sizeof(TimestampControl);
    }
    const int count =
        counted(recvmmsg(socket.handle(), headers_.data(), kAtOnce, MSG_ERRQUEUE | MSG_DONTWAIT, nullptr));
    for (int i = 0; i < count; ++i) timestamps_[i] = decode_timestamp(headers_[i].msg_hdr);
    return {timestamps_.data(), static_cast<std::size_t>(std::max(count, 0))};
  }

 private:
  std::array<mmsghdr, kAtOnce> headers_{};
  std::array<TimestampControl, kAtOnce> controls_{};
  std::array<KernelTimestamp, kAtOnce> timestamps_{};
};

// Brings software timestamps onto the monotonic clock. NTP slews both clocks alike, so they differ by a
// constant until somebody steps CLOCK_REALTIME. A timestamp does not say on which side of a step it lies.
class WallClock {
 public:
  WallClock() : offset_ns_(read_offset()) {}

  // Call it between reading timestamps and converting them.
  void check() {
    const Nanos offset_ns = read_offset();
    if (offset_ns == offset_ns_) [[likely]]
      return;
    offset_ns_ = offset_ns;
    stepped_ns_ = os::now_ns();
    ++steps_;
  }

  [[nodiscard]] Nanos monotonic(Nanos timestamp_ns) const { return timestamp_ns - offset_ns_; }
  // When the last step was noticed.
  [[nodiscard]] Nanos stepped_ns() const { return stepped_ns_; }
  [[nodiscard]] std::uint64_t steps() const { return steps_; }

 private:
  // The coarse clocks stand still between ticks, so their difference is exact unless a tick falls in between.
  static Nanos read_offset() {
    while (true) {
      const Nanos monotonic_ns = read_clock(CLOCK_MONOTONIC_COARSE);
      const Nanos real_ns = read_clock(CLOCK_REALTIME_COARSE);
      if (read_clock(CLOCK_MONOTONIC_COARSE) == monotonic_ns) return real_ns - monotonic_ns;
    }
  }

  Nanos offset_ns_;
  Nanos stepped_ns_ = 0;
  std::uint64_t steps_ = 0;
};

struct Arrival {
  Nanos kernel_ns = 0;
  Nanos nic_ns = 0;
};

// One round trip, as one end saw it. A time of 0 is not known.
struct MessageTimes {
  Header header{};
  Arrival arrival;
  Nanos received_ns = 0;
  Nanos call_ns = 0;
  Nanos scheduler_ns = 0;
  Nanos driver_ns = 0;
  Nanos nic_ns = 0;
  std::optional<std::uint32_t> id;  // of its datagram

  // A retransmission is timestamped again under the same id, and so is every further device on the way. The
  // first pass counts: it is when this host let the message go.
  void note(const KernelTimestamp& timestamp, Nanos timestamp_ns) {
    Nanos& point_ns = timestamp.point == KernelTimestamp::Point::kDriver ? driver_ns : scheduler_ns;
    if (timestamp_ns != 0 && (point_ns == 0 || timestamp_ns < point_ns)) point_ns = timestamp_ns;
    if (nic_ns == 0) nic_ns = timestamp.hardware_ns;
  }
};

// The recent messages of one socket, and which of them a transmit timestamp's id names.
// Messages are numbered in the order in which they are sent.
class RecentMessages {
 public:
  // `depth` is a power of two. `stream_size` is that of the messages sent, or 0 for datagrams.
  RecentMessages(std::size_t depth, std::uint32_t stream_size, std::uint32_t first_id)
      : ring_(depth), numbers_(stream_size == 0 ? depth : 0), stream_size_(stream_size), next_id_(first_id) {}

  [[nodiscard]] std::uint64_t count() const { return count_; }
  [[nodiscard]] std::size_t depth() const { return ring_.size(); }
  [[nodiscard]] std::uint64_t bytes_sent() const { return bytes_sent_; }

  MessageTimes& open() { return ring_[count_++ & (depth() - 1)] = {}; }
  // Null if it is yet to come, or has made way for another.
  MessageTimes* at(std::uint64_t number) {
    return number < count_ && count_ - number <= depth() ? &ring_[number & (depth() - 1)] : nullptr;
  }

  void sent_bytes(std::size_t bytes) {
    bytes_sent_ += bytes;
    next_id_ += bytes;
  }

  // A failed send may or may not have used up an id, so after one the next id is only a lower bound.
  void failed_datagram() { knows_next_id_ = false; }
  [[nodiscard]] bool knows_next_id() const { return knows_next_id_; }
  [[nodiscard]] bool may_be_next(std::uint32_t id) const {
    return static_cast<std::int32_t>(id - next_id_) >= 0;
  }
  // The kernel has shown this id for the datagram just sent.
  void resume(std::uint32_t id) {
    next_id_ = id;
    knows_next_id_ = true;
  }
  void sent_datagram(std::uint64_t number) {
    const std::uint32_t id = next_id_++;
    MessageTimes* times = at(number);
    if (!knows_next_id_ || times == nullptr) return;
    times->id = id;
    numbers_[id & (depth() - 1)] = number;
  }

  MessageTimes* with_id(std::uint32_t id) {
    if (stream_size_ == 0) {
      MessageTimes* times = at(numbers_[id & (depth() - 1)]);
      return times != nullptr && times->id == id ? times : nullptr;
    }
    // Ids have 32 bits, but what is in flight lies less than that behind. A short write ends in mid-message.
    const std::uint32_t behind = next_id_ - (id + 1);
    if (behind >= bytes_sent_ || (bytes_sent_ - behind) % stream_size_ != 0) return nullptr;
    return at(((bytes_sent_ - behind) / stream_size_) - 1);
  }

 private:
  std::vector<MessageTimes> ring_;
  std::vector<std::uint64_t> numbers_;  // by datagram id
  std::uint32_t stream_size_;
  std::uint32_t next_id_;
  bool knows_next_id_ = true;
  std::uint64_t count_ = 0;
  std::uint64_t bytes_sent_ = 0;
};

}  // namespace socklab
