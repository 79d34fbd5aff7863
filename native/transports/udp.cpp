#include <nlohmann/json.hpp>

#include "transports/socket_options.hpp"
#include "transports/udp.hpp"

namespace socklab {
namespace {

template <class SocketAddress>
SocketAddress as(const Address& address) {
  SocketAddress typed;
  std::memcpy(&typed, address.get(), sizeof typed);
  return typed;
}

// The group, scoped to the data interface where IPv6 needs that.
Address group_address(const Hop& hop, int port) {
  Address group = Address::parse(hop.settings.multicast, port);
  const Address data = Address::parse(hop.address, 0);
  throw_if(group.family() != data.family(), "multicast_family");
  if (group.family() == AF_INET6) {
    auto six = as<sockaddr_in6>(group);
    six.sin6_scope_id = data.scope() != 0 ? data.scope() : interface_of(data);
    std::memcpy(group.get(), &six, sizeof six);
  }
  return group;
}

// Joins the group on the data interface, or for a sender makes that interface the way out.
void use_data_interface(const Socket& socket, const Address& group, const Hop& hop) {
  bool done = false;
  if (group.family() == AF_INET) {
    const in_addr local = as<sockaddr_in>(Address::parse(hop.address, 0)).sin_addr;
    done = hop.connects
               ? socket.set(IPPROTO_IP, IP_MULTICAST_IF, local)
               : socket.set(IPPROTO_IP, IP_ADD_MEMBERSHIP, ip_mreq{as<sockaddr_in>(group).sin_addr, local});
  } else {
    const auto six = as<sockaddr_in6>(group);
    const auto index = static_cast<unsigned>(six.sin6_scope_id);
    done = hop.connects ? socket.set(IPPROTO_IPV6, IPV6_MULTICAST_IF, index)
                        : socket.set(IPPROTO_IPV6, IPV6_JOIN_GROUP, ipv6_mreq{six.sin6_addr, index});
  }
  if (!done) throw_error("option_refused", "multicast", Errno{});
}

// The kernel refuses such a GSO buffer with the error of a router's report, which a sender outlives.
void require_unfragmented(const Hop& hop, const Address& peer) {
  const Json route = find_route(hop.address, peer);
  const std::uint32_t headers = peer.family() == AF_INET ? 28 : 48;
  if (!route.contains("mtu") || hop.settings.size + headers <= route["mtu"]) return;
  throw_error("gso_over_mtu", route["mtu"].dump());
}

void set_flood_options(const Socket& socket, int family, const Settings& settings) {
  if (settings.gso)
    set_option(socket, "gso", IPPROTO_UDP, SOCKLAB_ON_LINUX(kUdpSegment), static_cast<int>(settings.size));
  // Without this, a datagram that the sender's own queue drops counts as sent.
  const int option = SOCKLAB_ON_LINUX(family == AF_INET6 ? IPV6_RECVERR : IP_RECVERR);
  if (option >= 0 && !socket.set(family == AF_INET6 ? IPPROTO_IPV6 : IPPROTO_IP, option, 1))
    fail("IP_RECVERR", errno);
}

}  // namespace

ListenAddress Udp::listen() {
  const Settings& settings = hop().settings;
  const bool multicast = !settings.multicast.empty();
  throw_if(multicast && settings.reuseport, "multicast_reuseport");
  Address address =
      multicast ? group_address(hop(), settings.port) : Address::parse(hop().address, settings.port);
  for (std::uint32_t shard = 0; shard < (settings.reuseport ? settings.threads : 1); ++shard) {
    Socket socket = open_socket(calls(), address.family(), SOCK_DGRAM, settings);
    if (settings.gro) set_option(socket, "gro", IPPROTO_UDP, SOCKLAB_ON_LINUX(kUdpGro), 1);
    if (settings.reuseport) set_option(socket, "reuseport", SOL_SOCKET, SOCKLAB_ON_LINUX(SO_REUSEPORT), 1);
    // Several receivers may be on one host.
    if (multicast && !socket.set(SOL_SOCKET, SO_REUSEADDR, 1)) fail("SO_REUSEADDR", errno);
    const bool binds_interface = multicast && !kBindsMulticastGroup;
    const Address bound =
        bind_socket(socket, binds_interface ? Address::parse(hop().address, address.port()) : address);
    if (multicast) use_data_interface(socket, address, hop());
    address = bound;
    add_flow(std::move(socket), 0, shard);
  }
  return {multicast ? settings.multicast : hop().address, address.port()};
}

void Udp::connect() {
  const bool multicast = !hop().settings.multicast.empty();
  const Address peer =
      multicast ? group_address(hop(), hop().peer.port) : Address::parse(hop().peer.address, hop().peer.port);
  const std::optional<Address> source = source_address(hop());
  set_peer(peer);
  if (hop().settings.gso) require_unfragmented(hop(), peer);
  for (std::uint32_t id = 0; id < hop().settings.flows; ++id) {
    Flow& flow = add_flow(open_socket(calls(), peer.family(), SOCK_DGRAM, hop().settings), hop().index, id);
    if (hop().settings.traits.one_way) set_flood_options(flow.socket, peer.family(), hop().settings);
    if (source) bind_socket(flow.socket, *source);
    if (multicast) {
      use_data_interface(flow.socket, peer, hop());
      flow.destination = peer;
    } else if (calls().connect(flow.socket.handle(), peer.get(), peer.length) < 0) {
      const int code = errno;
      throw_if(code == EAGAIN || code == ENOBUFS, "out_of_ports", Errno{code});
      throw_error("no_route", peer.text(), Errno{code});
    }
  }
}

Json Udp::options() const {
  Json options = Transport::options();
  if (hop().settings.gso &&
      flows()[0].socket.get(IPPROTO_UDP, SOCKLAB_ON_LINUX(kUdpSegment)).value_or(0) > 0) {
    options["gso_segments"] = {{"requested", nullptr}, {"effective", hop().settings.segments()}};
  }
  return options;
}

Json Udp::evidence() const {
  Json evidence = Transport::evidence();
  Json& drops = evidence["socket_drops"] = Json::array();
  for (const Flow& flow : flows()) {
    const auto dropped = receive_drops(flow.socket);
    if (dropped) drops.push_back(*dropped);
  }
  return evidence;
}

}  // namespace socklab
