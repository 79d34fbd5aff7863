// SO_TIMESTAMPING: asks for stamps, and decodes them. The rules are those of the kernel's
// Documentation/networking/timestamping.rst.
#pragma once

#include "platform/sockets.hpp"

namespace socklab {

// What came with one received buffer, or with one entry of the error queue. A time of 0 was not given.
struct KernelStamp {
  enum class Point : std::uint8_t { kNone, kScheduler, kDriver };

  Nanos software_ns = 0;       // on CLOCK_REALTIME
  Nanos hardware_ns = 0;       // on the NIC's own clock
  Point point = Point::kNone;  // of a send
  std::uint32_t id = 0;        // of a send: it counts datagrams, or names the last byte of a send call
};

struct alignas(cmsghdr) StampControl {
  std::array<char, 192> bytes;
};

KernelStamp decode_stamp(msghdr& header);

// Whether the NIC that holds this socket's address already stamps every packet, both ways.
bool nic_stamps(const Socket& socket);

// Returns the id that the next datagram, or the next byte, will have.
std::uint32_t enable_stamps(const Socket& socket, bool datagrams, bool hardware);

// Reads the stamps of sends, several a call.
class ErrorQueue {
 public:
  static constexpr std::size_t kAtOnce = 8;

  // Fewer than kAtOnce once the queue is empty.
  std::span<const KernelStamp> read(const Socket& socket);

 private:
  std::array<mmsghdr, kAtOnce> headers_{};
  std::array<StampControl, kAtOnce> controls_{};
  std::array<KernelStamp, kAtOnce> stamps_{};
};

// Brings software stamps onto the monotonic clock. NTP slews both clocks alike, so they differ by a constant
// until somebody steps CLOCK_REALTIME. A stamp does not say on which side of a step it was taken.
class WallClock {
 public:
  WallClock() : offset_ns_(read_offset()) {}

  // Call it between reading stamps and converting them.
  void check() {
    const Nanos offset_ns = read_offset();
    if (offset_ns == offset_ns_) [[likely]]
      return;
    offset_ns_ = offset_ns;
    stepped_ns_ = os::now_ns();
    ++steps_;
  }

  [[nodiscard]] Nanos monotonic(Nanos stamp_ns) const { return stamp_ns - offset_ns_; }
  // When the last step was noticed.
  [[nodiscard]] Nanos stepped_ns() const { return stepped_ns_; }
  [[nodiscard]] std::uint64_t steps() const { return steps_; }

 private:
  static Nanos read_offset();

  Nanos offset_ns_;
  Nanos stepped_ns_ = 0;
  std::uint64_t steps_ = 0;
};

}  // namespace socklab
