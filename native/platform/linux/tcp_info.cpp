#include "platform/linux/tcp_info.hpp"

#include <map>
#include <mutex>

namespace socklab {
namespace {

constexpr int kSubflowRecords = 2;  // MPTCP_TCPINFO
constexpr int kCookie = 57;         // SO_COOKIE

struct Subflows {  // mptcp_subflow_data, and the records that follow it
  std::uint32_t header_size = offsetof(Subflows, records);
  std::uint32_t count = 0;
  std::uint32_t kernel_record_size = 0;
  std::uint32_t record_size = sizeof(TcpInfo);
  std::array<TcpInfo, 16> records{};  // Linux's path manager allows 8 besides the first
};

struct History {
  std::uint64_t cookie = 0;  // tells the socket from an earlier one with the same descriptor
  TcpState latest;
  MultipathState total;
};

void for_each_counter(const auto& visit) {
  for (auto counter : {&TcpState::retransmits, &TcpState::segments_sent, &TcpState::data_segments_sent,
                       &TcpState::bytes_acked})
    visit(counter);
  for (auto counter : {&TcpState::busy_ns, &TcpState::receive_window_ns, &TcpState::send_buffer_ns})
    visit(counter);
}

MultipathState sum_of(const Subflows& subflows) {
  MultipathState now;
  TcpState& sum = now.sum;
  double weighted_ns = 0;
  for (std::size_t i = 0; i < std::min<std::size_t>(subflows.count, subflows.records.size()); ++i) {
    const TcpState each = state_of(subflows.records.at(i));
    if (subflows.records.at(i).segs_in == 0 || each.srtt_ns == 0) continue;  // still connecting, or wiped
    ++now.most_subflows;
    for_each_counter([&](auto counter) { sum.*counter += each.*counter; });
    sum.cwnd_bytes += each.cwnd_bytes;
    weighted_ns += static_cast<double>(each.srtt_ns) * static_cast<double>(each.cwnd_bytes);
    if (sum.min_rtt_ns == 0 || (each.min_rtt_ns != 0 && each.min_rtt_ns < sum.min_rtt_ns))
      sum.min_rtt_ns = each.min_rtt_ns;
  }
  if (sum.cwnd_bytes > 0) sum.srtt_ns = static_cast<Nanos>(weighted_ns / static_cast<double>(sum.cwnd_bytes));
  return now;
}

}  // namespace

TcpState state_of(const TcpInfo& info) {
  const auto ns = [](std::uint64_t microseconds) { return static_cast<Nanos>(microseconds) * kMicrosecond; };
  return TcpState{.retransmits = info.total_retrans,
                  .segments_sent = info.segs_out,
                  .data_segments_sent = info.data_segs_out,
                  .cwnd_bytes = std::uint64_t{info.snd_cwnd} * info.snd_mss,
                  .srtt_ns = ns(info.rtt),
                  .min_rtt_ns = info.min_rtt == ~0U ? 0 : ns(info.min_rtt),
                  .bytes_acked = info.bytes_acked,
                  .busy_ns = ns(info.busy_time),
                  .receive_window_ns = ns(info.rwnd_limited),
                  .send_buffer_ns = ns(info.sndbuf_limited)};
}

std::optional<MultipathState> multipath_state(int handle) {
  static std::mutex mutex;
  static std::map<int, History> histories;
  // Readings must be added in the order in which they were taken.
  const std::scoped_lock lock(mutex);
  const auto read = [&](int level, int option, auto& value) {
    socklen_t length = sizeof value;
    return system_calls().getsockopt(handle, level, option, &value, &length) == 0;
  };
  Subflows subflows;
  std::uint64_t cookie = 0;
  if (!read(kSolMptcp, kSubflowRecords, subflows) || !read(SOL_SOCKET, kCookie, cookie)) return std::nullopt;

  History& history = histories[handle];
  if (history.cookie != cookie) history = {cookie, {}, {}};
  const MultipathState now = sum_of(subflows);
  MultipathState& total = history.total;
  if (now.most_subflows == 0) return total;
  // A sum falls when a subflow has ended, and what that had counted stays in the total.
  for_each_counter([&](auto counter) {
    total.sum.*counter += std::max(now.sum.*counter, history.latest.*counter) - history.latest.*counter;
  });
  history.latest = now.sum;
  total.sum.cwnd_bytes = now.sum.cwnd_bytes;
  total.sum.srtt_ns = now.sum.srtt_ns;
  total.sum.min_rtt_ns = now.sum.min_rtt_ns;
  total.most_subflows = std::max(total.most_subflows, now.most_subflows);
  return total;
}

}  // namespace socklab
