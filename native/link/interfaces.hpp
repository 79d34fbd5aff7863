// Creates interfaces and addresses in the present namespace through rtnetlink, as `ip` would.
#pragma once

#include <arpa/inet.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <unistd.h>
// These must follow the C library's headers.
#include <linux/rtnetlink.h>
#include <linux/veth.h>

#include <array>
#include <cstring>

#include "link/system.hpp"

namespace socklab::link {

template <class Value>
std::string bytes_of(const Value& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

inline std::string attribute(int type, const std::string& value) {
  const rtattr head{static_cast<std::uint16_t>(RTA_LENGTH(value.size())), static_cast<std::uint16_t>(type)};
  return bytes_of(head) + value + std::string(RTA_ALIGN(value.size()) - value.size(), '\0');
}

inline void request(std::uint16_t type, const std::string& body, const std::string& action) {
  const int kernel = checked(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE), action);
  const nlmsghdr head{static_cast<std::uint32_t>(NLMSG_LENGTH(body.size())), type,
                      NLM_F_REQUEST | NLM_F_ACK | NLM_F_CREATE};
  const std::string message = bytes_of(head) + body;
  checked(send(kernel, message.data(), message.size(), 0), action);
  struct {
    nlmsghdr head;
    nlmsgerr outcome;
  } answer{};
  checked(recv(kernel, &answer, sizeof answer, 0), action);
  close(kernel);
  errno = -answer.outcome.error;
  checked(answer.outcome.error, action);
}

// The two ends of a veth pair need different indexes, or the kernel takes a second to notice their carrier.
struct Interface {
  std::string name;
  int index;
  int mtu;
  std::string attributes;

  [[nodiscard]] std::string described() const {
    return bytes_of(ifinfomsg{.ifi_index = index}) + attribute(IFLA_IFNAME, name + '\0') +
           attribute(IFLA_MTU, bytes_of(mtu)) + attributes;
  }
};

inline void create(const Interface& interface, const std::string& kind, const std::string& data) {
  const std::string info = attribute(IFLA_INFO_KIND, kind) + attribute(IFLA_INFO_DATA, data);
  request(RTM_NEWLINK, interface.described() + attribute(IFLA_LINKINFO, info), "creating a " + kind);
}

inline void create_veth(const Interface& here, const Interface& peer) {
  create(here, "veth", attribute(VETH_INFO_PEER, peer.described()));
}

inline void create_bridge(const Interface& bridge) {
  create(bridge, "bridge", attribute(IFLA_BR_MCAST_SNOOPING, std::string(1, '\0')));
}

inline void set_up(int index, const std::string& attributes = "") {
  const ifinfomsg up{.ifi_index = index, .ifi_flags = IFF_UP, .ifi_change = IFF_UP};
  request(RTM_SETLINK, bytes_of(up) + attributes, "bringing an interface up");
}

inline void await_carrier(const std::string& name) {
  const int kernel = checked(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket");
  ifreq state{};
  name.copy(state.ifr_name, IFNAMSIZ - 1);
  while (checked(ioctl(kernel, SIOCGIFFLAGS, &state), name) == 0 && (state.ifr_flags & IFF_RUNNING) == 0)
    usleep(200);
  close(kernel);
}

inline std::string octets_of(int family, const std::string& address) {
  std::array<char, sizeof(in6_addr)> octets{};
  inet_pton(family, address.c_str(), octets.data());
  return {octets.data(), family == AF_INET ? sizeof(in_addr) : sizeof(in6_addr)};
}

inline void add_address(unsigned index, std::uint8_t family, const std::string& text, std::uint8_t prefix) {
  const std::string address = octets_of(family, text);
  const ifaddrmsg head{family, prefix, IFA_F_NODAD, RT_SCOPE_UNIVERSE, index};
  request(RTM_NEWADDR, bytes_of(head) + attribute(IFA_LOCAL, address), "adding the address " + text);
}

inline void add_neighbour(int index, std::uint8_t family, const std::string& text, const std::string& mac) {
  const ndmsg head{.ndm_family = family, .ndm_ifindex = index, .ndm_state = NUD_PERMANENT};
  const std::string addresses = attribute(NDA_DST, octets_of(family, text)) + attribute(NDA_LLADDR, mac);
  request(RTM_NEWNEIGH, bytes_of(head) + addresses, "adding the neighbour " + text);
}

}  // namespace socklab::link
