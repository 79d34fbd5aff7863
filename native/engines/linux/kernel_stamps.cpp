#include "engines/linux/kernel_stamps.hpp"

#include <net/if.h>
#include <sys/ioctl.h>

#include <cstring>
#include <ctime>
// After <ctime>, which they need.
#include <linux/errqueue.h>
#include <linux/net_tstamp.h>
#include <linux/sockios.h>

#include "transports/options.hpp"

namespace socklab {
namespace {

Nanos to_ns(const timespec& time) { return (time.tv_sec * kSecond) + time.tv_nsec; }

Nanos read_clock(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return to_ns(time);
}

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

void set_flags(const Socket& socket, int flags) {
  if (socket.set(SOL_SOCKET, SO_TIMESTAMPING, flags)) return;
  refuse_option("timestamps", "use Linux 4.13 or newer, outside a sandbox that emulates its sockets");
}

int unacknowledged_bytes(const Socket& socket) {
  int bytes = 0;
  if (ioctl(socket.handle(), SIOCOUTQ, &bytes) < 0) refuse_option("timestamps", "use the kernel's own TCP");
  return bytes;
}

}  // namespace

KernelStamp decode_stamp(msghdr& header) {
  KernelStamp stamp;
  for (cmsghdr* message = CMSG_FIRSTHDR(&header); message != nullptr;
       message = CMSG_NXTHDR(&header, message)) {
    if (const auto times = payload<scm_timestamping>(message, SOL_SOCKET, SCM_TIMESTAMPING)) {
      stamp.software_ns = to_ns(times->ts[0]);
      stamp.hardware_ns = to_ns(times->ts[2]);
      continue;
    }
    auto error = payload<sock_extended_err>(message, IPPROTO_IP, IP_RECVERR);
    if (!error) error = payload<sock_extended_err>(message, IPPROTO_IPV6, IPV6_RECVERR);
    if (!error || error->ee_origin != SO_EE_ORIGIN_TIMESTAMPING) continue;
    if (error->ee_info == SCM_TSTAMP_SCHED) stamp.point = KernelStamp::Point::kScheduler;
    if (error->ee_info == SCM_TSTAMP_SND) stamp.point = KernelStamp::Point::kDriver;
    stamp.id = error->ee_data;
  }
  return stamp;
}

// A NIC that stamps only PTP's packets is left to PTP: many have room for one transmit stamp at a time.
bool nic_stamps(const Socket& socket) {
  ifreq request{};
  if (if_indextoname(interface_of(socket.local_address()), request.ifr_name) == nullptr) return false;
  hwtstamp_config config{};
  request.ifr_data = reinterpret_cast<char*>(&config);
  return ioctl(socket.handle(), SIOCGHWTSTAMP, &request) == 0 && config.tx_type != HWTSTAMP_TX_OFF &&
         config.rx_filter == HWTSTAMP_FILTER_ALL;
}

std::uint32_t enable_stamps(const Socket& socket, bool datagrams, bool hardware) {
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
    set_flags(socket, flags);
    if (datagrams || unacknowledged_bytes(socket) == before) return before;
    set_flags(socket, flags & ~SOF_TIMESTAMPING_OPT_ID);
  }
}

std::span<const KernelStamp> ErrorQueue::read(const Socket& socket) {
  for (std::size_t i = 0; i < kAtOnce; ++i) {
    headers_[i].msg_hdr.msg_control = &controls_[i];
    headers_[i].msg_hdr.msg_controllen = sizeof(StampControl);
  }
  const int count = recvmmsg(socket.handle(), headers_.data(), kAtOnce, MSG_ERRQUEUE | MSG_DONTWAIT, nullptr);
  for (int i = 0; i < count; ++i) stamps_[i] = decode_stamp(headers_[i].msg_hdr);
  return {stamps_.data(), static_cast<std::size_t>(std::max(count, 0))};
}

// The coarse clocks stand still between ticks, so their difference is exact unless a tick falls in between.
Nanos WallClock::read_offset() {
  while (true) {
    const Nanos monotonic_ns = read_clock(CLOCK_MONOTONIC_COARSE);
    const Nanos real_ns = read_clock(CLOCK_REALTIME_COARSE);
    if (read_clock(CLOCK_MONOTONIC_COARSE) == monotonic_ns) return real_ns - monotonic_ns;
  }
}

}  // namespace socklab
