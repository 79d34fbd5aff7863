#include "platform/sockets.hpp"

#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/syscall.h>

#include <cstdlib>

#include "platform/linux/descriptor.hpp"

namespace socklab {
namespace {

int poll_for(pollfd* entries, std::size_t count, Nanos patience_ns) {
  if (patience_ns <= 0) return ::poll(entries, count, 0);
  if (patience_ns >= kForever) return ::poll(entries, count, -1);
  const timespec patience = to_timespec(patience_ns);
  return ppoll(entries, count, &patience, nullptr);
}

// In a threaded process the C library makes each of these a cancellation point, which triples their cost in
// user space.
ssize_t send_directly(int handle, const void* data, std::size_t size, int flags, const sockaddr* to,
                      socklen_t length) {
  return syscall(SYS_sendto, handle, data, size, flags, to, length);
}

ssize_t receive_directly(int handle, void* data, std::size_t size, int flags, sockaddr* from,
                         socklen_t* length) {
  return syscall(SYS_recvfrom, handle, data, size, flags, from, length);
}

// A preloaded library must see every call on its sockets. A static agent has no loader to preload one.
bool preloaded() {
  return getauxval(AT_BASE) != 0 &&
         (std::getenv("LD_PRELOAD") != nullptr || access("/etc/ld.so.preload", F_OK) == 0);
}

int set_blocking(int handle, bool blocking) { return fcntl(handle, F_SETFL, blocking ? 0 : O_NONBLOCK); }

int set_receive_timeout(int handle, Nanos patience_ns) {
  timeval patience{};  // zero is no limit
  if (patience_ns < kForever)
    patience = {patience_ns / kSecond, ((patience_ns % kSecond) / kMicrosecond) | 1};
  return setsockopt(handle, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
}

// The kernel's tcp_info as of Linux 4.6. The C library's copy stops at tcpi_total_retrans, or goes on.
struct TcpInfo {
  std::array<std::uint8_t, 8> states;
  std::uint32_t rto, ato, snd_mss, rcv_mss, unacked, sacked, lost, retrans, fackets;
  std::uint32_t last_data_sent, last_ack_sent, last_data_recv, last_ack_recv;
  std::uint32_t pmtu, rcv_ssthresh, rtt, rttvar, snd_ssthresh, snd_cwnd, advmss, reordering;
  std::uint32_t rcv_rtt, rcv_space, total_retrans;
  std::uint64_t pacing_rate, max_pacing_rate, bytes_acked, bytes_received;
  std::uint32_t segs_out, segs_in, notsent_bytes, min_rtt, data_segs_in, data_segs_out;
};
static_assert(offsetof(TcpInfo, total_retrans) == offsetof(tcp_info, tcpi_total_retrans));

}  // namespace

const SocketCalls& system_calls() {
  static const SocketCalls kCalls{::socket,
                                  ::bind,
                                  ::listen,
                                  ::accept,
                                  ::connect,
                                  ::shutdown,
                                  ::close,
                                  ::getsockname,
                                  ::setsockopt,
                                  ::getsockopt,
                                  preloaded() ? ::sendto : send_directly,
                                  preloaded() ? ::recvfrom : receive_directly,
                                  poll_for,
                                  set_blocking,
                                  set_receive_timeout,
                                  true};
  return kCalls;
}

std::optional<TcpState> tcp_state(const Socket& socket) {
  // An rsocket would make figures up, and an SMC socket answer for the idle connection of its handshake.
  if (!socket.calls().kernel || socket.get(SOL_SOCKET, SO_DOMAIN) == AF_SMC) return std::nullopt;
  const auto info = socket.get<TcpInfo>(IPPROTO_TCP, TCP_INFO);
  if (!info) return std::nullopt;
  return TcpState{info->total_retrans, info->segs_out, info->data_segs_out,
                  std::uint64_t{info->snd_cwnd} * info->snd_mss, info->rtt * kMicrosecond};
}

std::optional<std::uint64_t> receive_drops(const Socket& socket) {
  constexpr int kMemoryInfo = 55;  // SO_MEMINFO; SK_MEMINFO_DROPS is its ninth word
  const auto words = socket.get<std::array<std::uint32_t, 9>>(SOL_SOCKET, kMemoryInfo);
  if (!words) return std::nullopt;
  return words->back();
}

}  // namespace socklab
