// `mptcp`: Multipath TCP. A connection falls back to plain TCP without an error, in its handshake or later,
// so the kernel is asked about each one when it has carried its last message.
#include <nlohmann/json.hpp>

#include "platform/linux/tcp_info.hpp"
#include "transports/linux/transports.hpp"
#include "transports/stream_sockets.hpp"

namespace socklab {
namespace {

struct MptcpInfo {  // the kernel's mptcp_info, as far as its flags
  static constexpr int kOption = 1;
  static constexpr std::uint32_t kFellBack = 1, kHasPeerKey = 2;

  std::uint8_t further_subflows;
  std::array<std::uint8_t, 5> others;
  std::uint32_t flags;
};

const SocketCalls& mptcp_calls() {
  static const SocketCalls kCalls = [] {
    SocketCalls calls = system_calls();
    calls.socket = [](int family, int type, int /*protocol*/) {
      return system_calls().socket(family, type, kProtocolMptcp);
    };
    return calls;
  }();
  return kCalls;
}

// What the kernel said of some connections. One that was never established counts as neither kind.
struct Census {
  std::uint64_t multipath = 0;
  std::uint64_t fell_back = 0;
  std::uint32_t most_subflows = 0;

  void add(const Socket& socket) {
    if (!socket) return;
    // After a fallback, the socket passes the question on to its TCP, which does not know it.
    const auto info = socket.get<MptcpInfo>(kSolMptcp, MptcpInfo::kOption);
    if (!info || (info->flags & MptcpInfo::kFellBack) != 0) {
      ++fell_back;
    } else if ((info->flags & MptcpInfo::kHasPeerKey) != 0) {
      ++multipath;
      most_subflows = std::max(most_subflows, info->further_subflows + 1U);
    }
  }
};

class Mptcp final : public StreamSockets {
 public:
  explicit Mptcp(const Hop& hop) : StreamSockets(hop, mptcp_calls()) {}

  void retire(const Socket& socket) const override {
    Census one;
    one.add(socket);
    const std::scoped_lock lock(mutex_);
    retired_ = {retired_.multipath + one.multipath, retired_.fell_back + one.fell_back,
                std::max(retired_.most_subflows, one.most_subflows)};
  }

  [[nodiscard]] Json evidence() const override {
    Json evidence = StreamSockets::evidence();
    const std::scoped_lock lock(mutex_);
    Census all = retired_;
    for (const Flow& flow : flows()) {
      all.add(flow.socket);
      if (const auto state = multipath_state(flow.socket.handle()))
        all.most_subflows = std::max(all.most_subflows, state->most_subflows);
    }
    if (all.fell_back > 0) evidence["path"] = "tcp";
    evidence["connections"] = {{"mptcp", all.multipath}, {"tcp", all.fell_back}};
    evidence["subflows"] = all.most_subflows;
    return evidence;
  }

 private:
  // Further subflows join a connection through the listener.
  [[nodiscard]] bool keeps_listening() const override { return true; }

  mutable std::mutex mutex_;
  mutable Census retired_;
};

}  // namespace

void probe_mptcp() {
  const Socket socket(mptcp_calls(), mptcp_calls().socket(AF_INET, SOCK_STREAM, 0));
  throw_if(!socket && errno == ENOPROTOOPT, "mptcp_disabled");
  if (!socket) throw_error("no_mptcp", Errno{});
  if (!socket.get<MptcpInfo>(kSolMptcp, MptcpInfo::kOption)) throw_error("no_mptcp_info", Errno{});
}

std::unique_ptr<Transport> make_mptcp(const Hop& hop) {
  probe_mptcp();
  return std::make_unique<Mptcp>(hop);
}

}  // namespace socklab
