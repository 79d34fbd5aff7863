// The kernel's own record of a TCP connection, and the same for a Multipath TCP one.
#pragma once

#include "platform/sockets.hpp"

namespace socklab {

// From <linux/in.h> and <linux/socket.h> of Linux 5.16, which the build does not need.
constexpr int kProtocolMptcp = 262, kSolMptcp = 284;

// The kernel's tcp_info as of Linux 4.10. The C library's copy stops at tcpi_total_retrans, or goes on.
struct TcpInfo {
  std::array<std::uint8_t, 8> states;
  std::uint32_t rto, ato, snd_mss, rcv_mss, unacked, sacked, lost, retrans, fackets;
  std::uint32_t last_data_sent, last_ack_sent, last_data_recv, last_ack_recv;
  std::uint32_t pmtu, rcv_ssthresh, rtt, rttvar, snd_ssthresh, snd_cwnd, advmss, reordering;
  std::uint32_t rcv_rtt, rcv_space, total_retrans;
  std::uint64_t pacing_rate, max_pacing_rate, bytes_acked, bytes_received;
  std::uint32_t segs_out, segs_in, notsent_bytes, min_rtt, data_segs_in, data_segs_out;
  std::uint64_t delivery_rate, busy_time, rwnd_limited, sndbuf_limited;
};
static_assert(offsetof(TcpInfo, total_retrans) == offsetof(tcp_info, tcpi_total_retrans));

TcpState state_of(const TcpInfo& info);

struct MultipathState {
  TcpState sum;  // the round trip is the mean of the subflows', weighted by their windows
  std::uint32_t most_subflows = 0;
};

// Over all subflows, whereas TCP_INFO tells of the first alone. The kernel wipes a subflow's record when it
// ends, so this remembers what earlier calls saw. Nothing if the socket has fallen back to TCP.
std::optional<MultipathState> multipath_state(int handle);

}  // namespace socklab
