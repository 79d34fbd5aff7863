#include "transports/options.hpp"

#include <nlohmann/json.hpp>

#include "engines/linux/gro.hpp"

namespace socklab {

void set_system_options(const Socket& socket, int family, const Link& link) {
  const Settings& settings = link.settings;
  const std::string& congestion = settings.congestion;
  if (!congestion.empty() && socket.calls().setsockopt(socket.handle(), IPPROTO_TCP, TCP_CONGESTION,
                                                       congestion.data(), congestion.size()) < 0) {
    refuse_option("congestion", "name one from net.ipv4.tcp_allowed_congestion_control, or load its module");
  }
  const auto busy_poll_us = static_cast<int>((settings.busy_poll_ns + kMicrosecond - 1) / kMicrosecond);
  if (busy_poll_us > 0 && !socket.set(SOL_SOCKET, SO_BUSY_POLL, busy_poll_us)) {
    refuse_option("busy_poll", "run the agent with CAP_NET_ADMIN, on a kernel with CONFIG_NET_RX_BUSY_POLL");
  }
  if (settings.workload != "flood") return;
  if (!link.connects) {
    if (settings.gro && !socket.set(IPPROTO_UDP, kUdpGro, 1)) refuse_option("gro", "use Linux 5.0 or newer");
    return;
  }
  if (settings.gso && !socket.set(IPPROTO_UDP, kUdpSegment, static_cast<int>(settings.size))) {
    refuse_option("gso", "use Linux 4.18 or newer");
  }
  // Without this, a datagram that the sender's own queue drops counts as sent.
  const bool six = family == AF_INET6;
  if (!socket.set(six ? IPPROTO_IPV6 : IPPROTO_IP, six ? IPV6_RECVERR : IP_RECVERR, 1))
    fail("IP_RECVERR", errno);
}

void read_system_options(const Socket& socket, const Settings& settings, Json& options) {
  if (!settings.datagrams()) {
    if (const auto name = socket.get<std::array<char, 17>>(IPPROTO_TCP, TCP_CONGESTION)) {
      options["congestion"] = {
          {"requested", settings.congestion.empty() ? Json() : Json(settings.congestion)},
          {"effective", std::string(name->data())}};
    }
  }
  if (settings.cork) {
    options["cork"] = {{"requested", true},
                       {"effective", socket.get(IPPROTO_TCP, TCP_CORK).value_or(0) != 0}};
  }
  if (settings.busy_poll_ns > 0) {
    options["busy_poll_ns"] = {
        {"requested", settings.busy_poll_ns},
        {"effective", socket.get(SOL_SOCKET, SO_BUSY_POLL).value_or(0) * kMicrosecond}};
  }
  if (settings.gso && socket.get(IPPROTO_UDP, kUdpSegment).value_or(0) > 0) {
    options["gso_segments"] = {{"requested", nullptr}, {"effective", settings.segments()}};
  }
}

void cork(const Socket& socket) {
  if (!socket.set(IPPROTO_TCP, TCP_CORK, 1)) refuse_option("cork", "set cork = false");
}

void share_port(const Socket& socket) {
  if (!socket.set(SOL_SOCKET, SO_REUSEPORT, 1)) refuse_option("reuseport", "set reuseport = false");
}

Address binding_for_group(const Address& group, const Link& /*link*/) { return group; }

// Linux doubles what it grants, to cover its own overhead (socket(7)), and so do rsockets.
int buffer_bookkeeping_factor() { return 2; }

}  // namespace socklab
