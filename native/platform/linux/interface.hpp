// What the kernel tells of interfaces and their qdiscs. It is asked through sockets, which are right in any
// network namespace; /sys may show another one's devices.
#pragma once

#include "platform/os.hpp"

namespace socklab::os {

// Its name, MTU, driver, speed and main offloads. Null if no interface has this index.
Json describe_interface(unsigned index);
// Every feature of the interface, its rings, its interrupt coalescing and its qdiscs.
Json interface_settings(const std::string& name);
// The qdiscs of every interface that has a queue, with their counters. Their options are in hexadecimal.
Json qdiscs();
// Many drivers, such as ixgbe, fetch the NIC's drop counts only every few seconds, and when ethtool asks.
// This asks the hardware among the interfaces in a text of /proc/net/dev.
void refresh_nic_counters(std::string_view listing);

// The kernel's answer to one netlink request, as far as the end of a dump. `error` is an errno, or 0.
struct NetlinkAnswer {
  std::vector<std::string> messages;  // each with its header
  int error = 0;
};
NetlinkAnswer ask_netlink(int protocol, const void* request);
// The value of a netlink attribute. Empty if it is absent.
std::span<const char> find_attribute(std::span<const char> attributes, int type);
std::string hexadecimal(std::span<const char> bytes);

}  // namespace socklab::os
