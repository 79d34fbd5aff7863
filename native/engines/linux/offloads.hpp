// What the socket and uring engines share for GRO and zero-copy sends.
#pragma once

#include "platform/sockets.hpp"
#include "workloads/task.hpp"

namespace socklab {

// The control message that says how the kernel joined datagrams.
struct alignas(cmsghdr) GroControl {
  std::array<char, CMSG_SPACE(sizeof(int))> bytes;
};

// The size of each datagram in the buffer, or 0 if it holds just one.
inline std::uint32_t gro_segment(const void* control, std::size_t length) {
  if (length < CMSG_LEN(sizeof(int))) return 0;
  cmsghdr header;
  std::memcpy(&header, control, sizeof header);
  if (header.cmsg_level != IPPROTO_UDP || header.cmsg_type != kUdpGro) return 0;
  std::uint32_t segment = 0;
  std::memcpy(&segment, static_cast<const char*>(control) + CMSG_LEN(0), sizeof segment);
  return segment;
}

// The time for which the kernel refuses a thread's zero-copy sends, because earlier ones hold all the option
// memory or locked memory that it allows. They release it when the peer acknowledges them.
class ZeroCopyWaits {
 public:
  // All of a user's threads and processes share the locked memory, and no event says that another freed some.
  static constexpr Nanos kRetryAfter = 5 * kMillisecond;

  explicit ZeroCopyWaits(const Task& task) : task_(task) {}

  [[nodiscard]] bool waiting() const { return since_ns_ != 0; }

  // Throws once it is plain that not even the first send will fit.
  void refused(bool any_sent) {
    const Nanos now_ns = os::now_ns();
    if (!waiting()) {
      since_ns_ = now_ns;
      measured_ = task_.counters.cpu.opened();
    }
    if (any_sent) return;
    if (first_refusal_ns_ == 0) first_refusal_ns_ = now_ns;
    if (now_ns - first_refusal_ns_ < std::min(kSecond, task_.settings().stall_timeout_ns / 2)) return;
    throw_error("zerocopy_memory");
  }

  void resumed() {
    const Nanos waited_ns = os::now_ns() - std::exchange(since_ns_, 0);
    if (measured_) waited_ns_ += waited_ns;
  }

  void report(EngineReport& report) const { report.counters["zerocopy_wait_ns"] = waited_ns_; }

 private:
  const Task& task_;
  Nanos since_ns_ = 0;
  bool measured_ = false;
  Nanos first_refusal_ns_ = 0;
  Nanos waited_ns_ = 0;
};

}  // namespace socklab
