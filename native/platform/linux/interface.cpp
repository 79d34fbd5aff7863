#include "platform/linux/interface.hpp"

#include <linux/ethtool.h>
#include <linux/pkt_sched.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "platform/linux/system.hpp"

namespace socklab::os {
namespace {

class Device {
 public:
  explicit Device(const std::string& name) { name.copy(request_.ifr_name, IF_NAMESIZE - 1); }

  std::optional<int> number(unsigned long command) {
    if (ioctl(socket_.get(), command, &request_) < 0) return std::nullopt;
    return request_.ifr_mtu;  // every such number has this place
  }

  bool ethtool(void* command) {
    request_.ifr_data = static_cast<char*>(command);
    return ioctl(socket_.get(), SIOCETHTOOL, &request_) == 0;
  }

 private:
  // Straight from the kernel, because a preloaded library would answer with a socket of its own.
  Descriptor socket_{static_cast<int>(syscall(SYS_socket, AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0))};
  ifreq request_{};
};

// Each of these commands is a few words, which an array follows.
Json features_of(Device& device) {
  Json features = Json::object();
  std::array<std::uint64_t, 3> sets{};
  const ethtool_sset_info asked{ETHTOOL_GSSET_INFO, 0, 1U << ETH_SS_FEATURES};
  std::memcpy(sets.data(), &asked, sizeof asked);
  if (!device.ethtool(sets.data())) return features;
  std::uint32_t count = 0;
  std::memcpy(&count, &sets[2], sizeof count);
  constexpr std::size_t kNameWords = ETH_GSTRING_LEN / 4;
  std::vector<std::uint32_t> names{ETHTOOL_GSTRINGS, ETH_SS_FEATURES, count};
  names.resize(3 + (count * kNameWords));
  std::vector<std::uint32_t> states{ETHTOOL_GFEATURES, (count + 31) / 32};
  states.resize(2 + (std::size_t{4} * states[1]));
  if (!device.ethtool(names.data()) || !device.ethtool(states.data())) return features;
  for (std::size_t i = 0; i < count; ++i) {
    const auto* name = reinterpret_cast<const char*>(&names[3 + (i * kNameWords)]);
    const std::uint32_t active = states[2 + (4 * (i / 32)) + 2];
    if (*name != 0)
      features[std::string(name, strnlen(name, ETH_GSTRING_LEN))] = (active >> (i % 32) & 1) != 0;
  }
  return features;
}

Json describe_qdisc(const tcmsg& qdisc, std::span<const char> attributes) {
  const std::span<const char> name = find_attribute(attributes, TCA_KIND);
  const std::string kind(name.begin(), std::ranges::find(name, 0));
  if (kind == "noqueue") return nullptr;
  tc_stats counted{};
  const std::span<const char> bytes = find_attribute(attributes, TCA_STATS);
  std::ranges::copy(bytes.first(std::min(bytes.size(), sizeof counted)), reinterpret_cast<char*>(&counted));
  return {{"index", qdisc.tcm_ifindex},
          {"interface", interface_name(qdisc.tcm_ifindex)},
          {"root", qdisc.tcm_parent == TC_H_ROOT},
          {"kind", kind},
          {"options", hexadecimal(find_attribute(attributes, TCA_OPTIONS))},
          {"drops", counted.drops},
          {"overlimits", counted.overlimits}};
}

}  // namespace

NetlinkAnswer ask_netlink(int protocol, const void* request) {
  const Descriptor kernel(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, protocol));
  if (kernel.get() < 0 ||
      send(kernel.get(), request, static_cast<const nlmsghdr*>(request)->nlmsg_len, 0) < 0)
    return {.error = errno};
  NetlinkAnswer answer;
  for (std::vector<char> buffer(1 << 16);;) {
    ssize_t size = recv(kernel.get(), buffer.data(), buffer.size(), 0);
    if (size < 0) return {.error = errno};
    for (auto* head = reinterpret_cast<nlmsghdr*>(buffer.data()); size > 0; head = NLMSG_NEXT(head, size)) {
      if (const bool whole = NLMSG_OK(head, size); !whole) return {.error = EBADMSG};
      if (head->nlmsg_type == NLMSG_DONE || head->nlmsg_type == NLMSG_ERROR) {
        const int code = head->nlmsg_len > sizeof *head ? -*static_cast<const int*>(NLMSG_DATA(head)) : 0;
        return code > 0 ? NetlinkAnswer{.error = code} : answer;
      }
      answer.messages.emplace_back(reinterpret_cast<const char*>(head), NLMSG_ALIGN(head->nlmsg_len));
      if ((head->nlmsg_flags & NLM_F_MULTI) == 0) return answer;
    }
  }
}

std::span<const char> find_attribute(std::span<const char> attributes, int type) {
  for (rtattr next{}; attributes.size() >= sizeof next;) {
    std::memcpy(&next, attributes.data(), sizeof next);
    if (next.rta_len < sizeof next || next.rta_len > attributes.size()) break;
    if ((next.rta_type & NLA_TYPE_MASK) == type)
      return attributes.subspan(sizeof next, next.rta_len - sizeof next);
    attributes = attributes.subspan(std::min<std::size_t>(RTA_ALIGN(next.rta_len), attributes.size()));
  }
  return {};
}

std::string hexadecimal(std::span<const char> bytes) {
  std::string text;
  for (const unsigned char byte : bytes)
    text += {"0123456789abcdef"[byte / 16], "0123456789abcdef"[byte % 16]};
  return text;
}

Json qdiscs() {
  struct {
    nlmsghdr header{NLMSG_LENGTH(sizeof(tcmsg)), RTM_GETQDISC, NLM_F_REQUEST | NLM_F_DUMP};
    tcmsg any{};
  } request;
  const NetlinkAnswer answer = ask_netlink(NETLINK_ROUTE, &request);
  if (answer.error != 0) return nullptr;
  Json found = Json::array();
  for (const std::string& message : answer.messages) {
    if (message.size() < sizeof request) return nullptr;
    std::memcpy(&request.any, &message[sizeof request.header], sizeof request.any);
    Json described = describe_qdisc(request.any, std::span(message).subspan(sizeof request));
    if (!described.is_null()) found.push_back(std::move(described));
  }
  return found;
}

void refresh_nic_counters(std::string_view listing) {
  for (std::size_t end = 0; (end = listing.find(':', end + 1)) != std::string_view::npos;) {
    const std::size_t begin = listing.find_last_of(" \n", end) + 1;
    Device device(std::string(listing.substr(begin, end - begin)));
    ethtool_drvinfo driver{};
    driver.cmd = ETHTOOL_GDRVINFO;
    if (!device.ethtool(&driver) || driver.bus_info[0] == 0 || driver.n_stats == 0) continue;
    // The kernel writes as many as there are by now, and their number grows with the NIC's queues.
    std::vector<std::uint64_t> counters(driver.n_stats + (std::size_t{1} << 15));
    const ethtool_stats asked{ETHTOOL_GSTATS, driver.n_stats};
    std::memcpy(counters.data(), &asked, sizeof asked);
    device.ethtool(counters.data());
  }
}

Json describe_interface(unsigned index) {
  const std::string name = interface_name(index);
  if (name.empty()) return nullptr;
  Device device(name);
  Json found{{"name", name}};
  if (const auto mtu = device.number(SIOCGIFMTU)) found["mtu"] = *mtu;
  ethtool_drvinfo driver{};
  driver.cmd = ETHTOOL_GDRVINFO;
  if (device.ethtool(&driver)) found["driver"] = std::string(driver.driver);
  ethtool_cmd link{};
  link.cmd = ETHTOOL_GSET;
  if (device.ethtool(&link) && static_cast<int>(ethtool_cmd_speed(&link)) > 0) {
    found["speed_mbps"] = ethtool_cmd_speed(&link);
    found["link_modes"] = link.supported;
  }
  for (const auto& [offload, code] : {std::pair{"tso", ETHTOOL_GTSO},
                                      {"gso", ETHTOOL_GGSO},
                                      {"gro", ETHTOOL_GGRO},
                                      {"rx_checksum", ETHTOOL_GRXCSUM},
                                      {"tx_checksum", ETHTOOL_GTXCSUM}}) {
    ethtool_value value{static_cast<std::uint32_t>(code), 0};
    if (device.ethtool(&value)) found["offloads"][offload] = value.data != 0;
  }
  return found;
}

Json interface_settings(const std::string& name) {
  Device device(name);
  const auto index = device.number(SIOCGIFINDEX);
  if (!index) return nullptr;
  Json found{{"index", *index}, {"features", features_of(device)}, {"qdiscs", qdiscs()}};
  Json& numbers = found["numbers"] = Json::object();
  if (const auto mtu = device.number(SIOCGIFMTU)) numbers["mtu"] = *mtu;
  if (const auto length = device.number(SIOCGIFTXQLEN)) numbers["txqueuelen"] = *length;
  if (ethtool_ringparam ring{ETHTOOL_GRINGPARAM}; device.ethtool(&ring))
    numbers.update({{"ring.rx", ring.rx_pending}, {"ring.tx", ring.tx_pending}});
  if (ethtool_coalesce asked{ETHTOOL_GCOALESCE}; device.ethtool(&asked)) {
    numbers["coalesce.adaptive-rx"] = asked.use_adaptive_rx_coalesce;
    numbers["coalesce.adaptive-tx"] = asked.use_adaptive_tx_coalesce;
    // An adaptive driver moves these by itself.
    if (asked.use_adaptive_rx_coalesce == 0)
      numbers.update({{"coalesce.rx-usecs", asked.rx_coalesce_usecs},
                      {"coalesce.rx-frames", asked.rx_max_coalesced_frames}});
    if (asked.use_adaptive_tx_coalesce == 0)
      numbers.update({{"coalesce.tx-usecs", asked.tx_coalesce_usecs},
                      {"coalesce.tx-frames", asked.tx_max_coalesced_frames}});
  }
  return found;
}

}  // namespace socklab::os
