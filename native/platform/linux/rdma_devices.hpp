// RDMA devices as sysfs shows them, which needs no library.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "platform/os.hpp"

namespace socklab::os {

using Counters = std::map<std::string, std::uint64_t>;

struct RdmaDevice {
  std::string name;
  std::string link_layer;
  std::set<std::string> interfaces;  // the network interfaces whose addresses it serves
  bool active = false;               // on some port
  bool software = false;             // Soft-RoCE or Soft-iWARP

  // Each summed over the ports. Their names differ by driver.
  [[nodiscard]] Counters counters() const;
};

std::vector<RdmaDevice> rdma_devices();
// Those that serve the interface with this address.
std::vector<RdmaDevice> rdma_devices_at(const std::string& address);

// The devices, the one at the data address, and the versions of the libraries. None where there are none.
Json rdma_facts(const std::string& address);

}  // namespace socklab::os
