// Asks rtnetlink, as `ip route get PEER from OWN` does.

#include <ifaddrs.h>
#include <linux/rtnetlink.h>

#include <nlohmann/json.hpp>

#include "platform/linux/interface.hpp"
#include "platform/linux/system.hpp"

namespace socklab {
namespace {

using os::find_attribute;

struct RouteMessage {
  nlmsghdr header{NLMSG_LENGTH(sizeof(rtmsg)), RTM_GETROUTE, NLM_F_REQUEST};
  rtmsg route{};
  std::array<char, 1024> attributes{};

  void add(std::uint16_t type, std::span<const char> value) {
    const rtattr attribute{static_cast<std::uint16_t>(RTA_LENGTH(value.size())), type};
    char* end = reinterpret_cast<char*>(this) + header.nlmsg_len;
    std::memcpy(end, &attribute, sizeof attribute);
    std::ranges::copy(value, end + sizeof attribute);
    header.nlmsg_len += attribute.rta_len;
  }
};

std::uint32_t number(std::span<const char> value) {
  std::uint32_t result = 0;
  if (value.size() == sizeof result) std::memcpy(&result, value.data(), sizeof result);
  return result;
}

// Every IP address of the host, after the label of its interface. An alias is labelled eth0:1.
std::vector<std::pair<std::string, std::string>> interface_addresses() {
  ifaddrs* list = nullptr;
  checked(getifaddrs(&list), "getifaddrs");
  std::vector<std::pair<std::string, std::string>> found;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const int family = entry->ifa_addr != nullptr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    if (family != AF_INET && family != AF_INET6) continue;
    Address address;
    std::memcpy(address.get(), entry->ifa_addr,
                family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6));
    found.emplace_back(entry->ifa_name, address.host());
  }
  freeifaddrs(list);
  return found;
}

std::string address_on(const std::string& interface, const std::string& preferred) {
  std::string found;
  for (const auto& [label, host] : interface_addresses()) {
    if (label.substr(0, label.find(':')) == interface && (found.empty() || host == preferred)) found = host;
  }
  return found;
}

// The interface's MTU and the kind of its root qdisc. They are 0 and empty if the kernel does not say.
std::pair<std::uint32_t, std::string> mtu_and_qdisc(unsigned index) {
  struct {
    nlmsghdr header{NLMSG_LENGTH(sizeof(ifinfomsg)), RTM_GETLINK, NLM_F_REQUEST};
    ifinfomsg link{};
  } request;
  request.link.ifi_index = static_cast<int>(index);
  const auto links = os::ask_netlink(NETLINK_ROUTE, &request).messages;
  if (links.empty()) return {};
  const auto attributes = std::span(links[0]).subspan(sizeof request);
  const std::span<const char> name = find_attribute(attributes, IFLA_QDISC);
  return {number(find_attribute(attributes, IFLA_MTU)),
          std::string(name.begin(), std::ranges::find(name, 0))};
}

Json look_up(const std::optional<Address>& own, const Address& peer) {
  RouteMessage message;
  message.route.rtm_family = peer.family();
  message.route.rtm_dst_len = peer.octets().size() * 8;
  message.add(RTA_DST, peer.octets());
  if (own) {
    message.route.rtm_src_len = message.route.rtm_dst_len;
    message.add(RTA_SRC, own->octets());
  }
  if (const std::uint32_t scope = peer.scope() != 0 || !own ? peer.scope() : own->scope(); scope != 0)
    message.add(RTA_OIF, {reinterpret_cast<const char*>(&scope), sizeof scope});
  const auto routes = os::ask_netlink(NETLINK_ROUTE, &message).messages;
  if (routes.empty()) return nullptr;
  std::memcpy(&message.route, &routes[0][sizeof message.header], sizeof message.route);
  const auto answer = std::span(routes[0]).subspan(offsetof(RouteMessage, attributes));

  std::array<char, INET6_ADDRSTRLEN> source{};
  const auto octets = own ? own->octets() : find_attribute(answer, RTA_PREFSRC);
  if (octets.empty() || inet_ntop(peer.family(), octets.data(), source.data(), source.size()) == nullptr)
    return nullptr;
  constexpr unsigned kLoopback = 1;
  const unsigned index =
      message.route.rtm_type == RTN_LOCAL ? kLoopback : number(find_attribute(answer, RTA_OIF));
  const std::string interface = interface_name(index);
  if (interface.empty()) return nullptr;
  const auto [link_mtu, qdisc] = mtu_and_qdisc(index);
  const std::uint32_t mtu = number(find_attribute(find_attribute(answer, RTA_METRICS), RTAX_MTU));
  return {
      {"source", source.data()},
      {"interface", interface},
      {"interface_address", address_on(interface, source.data())},
      {"mtu", mtu != 0 ? mtu : link_mtu},
      {"qdisc", qdisc},
      {"gateway", !find_attribute(answer, RTA_GATEWAY).empty() || !find_attribute(answer, RTA_VIA).empty()}};
}

}  // namespace

// Like connect(), it looks a second time once it has a source, since a rule may route by that.
Json find_route(const std::string& own, const Address& peer) {
  if (!own.empty()) return look_up(Address::parse(own, 0), peer);
  const Json first = look_up(std::nullopt, peer);
  return first.is_null() ? first : look_up(Address::parse(first["source"], 0), peer);
}

unsigned interface_of(const Address& address) {
  for (const auto& [label, host] : interface_addresses()) {
    if (host == address.host()) return if_nametoindex(label.c_str());
  }
  return 0;
}

std::string interface_name(unsigned index) {
  std::array<char, IF_NAMESIZE> name{};
  return if_indextoname(index, name.data()) != nullptr ? name.data() : "";
}

// bind() accepts a broadcast address, and with ip_nonlocal_bind any address. Loopback has all of 127/8.
bool is_foreign(const Address& address) {
  return interface_of(address) == 0 && !address.host().starts_with("127.");
}

void defer_port(const Socket& socket) {
  constexpr int kBindAddressNoPort = 24;  // IP_BIND_ADDRESS_NO_PORT, which serves IPv6 too
  std::ignore = socket.set(IPPROTO_IP, kBindAddressNoPort, 1);
}

}  // namespace socklab
