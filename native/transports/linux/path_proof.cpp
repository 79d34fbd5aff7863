#include "transports/linux/path_proof.hpp"

#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <cstring>
#include <sstream>

#include "platform/linux/files.hpp"
#include "transports/linux/rsocket_calls.hpp"
#include "transports/linux/smc_diag.hpp"

namespace socklab {
namespace {

// Of the whole network namespace. /proc/net/snmp has a line of names, then one of values, for each protocol.
os::Counters kernel_counters() {
  static const std::map<std::string, const char*> kWanted{
      {"Tcp:OutSegs", "tcp_segments_sent"},       {"Tcp:InSegs", "tcp_segments_received"},
      {"Tcp:ActiveOpens", "tcp_connects"},        {"Tcp:PassiveOpens", "tcp_accepts"},
      {"Udp:OutDatagrams", "udp_datagrams_sent"}, {"Udp:InDatagrams", "udp_datagrams_received"}};
  os::Counters counters;
  std::istringstream text(os::read_text("/proc/net/snmp").value_or(""));
  for (std::string first, second; std::getline(text, first) && std::getline(text, second);) {
    std::istringstream names(first);
    std::istringstream values(second);
    const std::string protocol = first.substr(0, first.find(' '));
    for (std::string name, value; names >> name && values >> value;) {
      if (const auto wanted = kWanted.find(protocol + name); wanted != kWanted.end()) {
        counters[wanted->second] = std::stoull(value);
      }
    }
  }
  std::istringstream six(os::read_text("/proc/net/snmp6").value_or(""));
  for (std::string name, value; six >> name >> value;) {
    if (name == "Udp6OutDatagrams") counters["udp_datagrams_sent"] += std::stoull(value);
    if (name == "Udp6InDatagrams") counters["udp_datagrams_received"] += std::stoull(value);
  }
  return counters;
}

// A counter that went down was reset or has wrapped, and is left out.
os::Counters rise(const os::Counters& before, const os::Counters& after) {
  os::Counters risen;
  for (const auto& [name, value] : after) {
    const auto start = before.find(name);
    if (start != before.end() && value >= start->second) risen[name] = value - start->second;
  }
  return risen;
}

// The bytes, both ways, that the kernel's TCP moved on this process's connections to or from `port`. A
// library may answer for the kernel and hide sockets behind its own descriptors: hence raw calls, on every
// descriptor.
std::uint64_t kernel_tcp_bytes(int port, bool connects) {
  struct Info {  // tcp_info, as far as tcpi_bytes_received (Linux 4.1)
    std::array<std::uint8_t, 120> earlier;
    std::uint64_t bytes_acked, bytes_received;
  };
  std::uint64_t bytes = 0;
  for (const std::string& name : os::names_in("/proc/self/fd")) {
    const int handle = std::stoi(name);
    Info info{};
    socklen_t length = sizeof info;
    if (syscall(SYS_getsockopt, handle, IPPROTO_TCP, TCP_INFO, &info, &length) < 0) continue;
    Address end;
    // getpeername fails once a stream has been closed at both ends, and SO_PEERNAME does not.
    if (syscall(SYS_getsockname, handle, end.get(), &end.length) < 0) continue;
    if (connects && syscall(SYS_getsockopt, handle, SOL_SOCKET, SO_PEERNAME, end.get(), &end.length) < 0)
      continue;
    if (end.port() == port) bytes += info.bytes_acked + info.bytes_received;
  }
  return bytes;
}

const SmcState& state_of(const Socket& socket, const std::map<std::uint64_t, SmcState>& states) {
  struct stat status{};
  checked(fstat(socket.handle(), &status), "fstat");
  const auto found = states.find(status.st_ino);
  if (found == states.end()) throw std::runtime_error("sock_diag does not list an SMC socket of this trial");
  return found->second;
}

}  // namespace

void require_rdma_device() {
  const auto devices = os::rdma_devices();
  if (devices.empty()) {
    throw Unsupported(
        "this host has no RDMA device",
        "use hosts with RoCE, iWARP or InfiniBand adapters and load their driver; to try it without, "
        "run `rdma link add rxe0 type rxe netdev INTERFACE`");
  }
  if (std::ranges::none_of(devices, &os::RdmaDevice::active)) {
    throw Unsupported("no RDMA device of this host has an active port",
                      "see `rdma link`, and check the cable, the interface and any subnet manager");
  }
}

void refuse_loopback(const Link& link) {
  const std::string& address = link.connects ? link.peer.address : link.address;
  if (os::rdma_devices().empty() || !(address.starts_with("127.") || address == "::1")) return;
  throw Unsupported("the data address " + address + " is on no RDMA device",
                    "give the host the `address` of its RDMA interface in the inventory");
}

void make_room_for_rsockets(const Link& link) {
  // A channel for the connection, one for completions, and under librspreload a stand-in for the two.
  os::reserve_descriptors((std::size_t{3} * link.settings.flows * (link.connects ? 1 : link.senders)) +
                          (std::size_t{9} * link.settings.threads) + 64);
  rlimit locked{};
  checked(getrlimit(RLIMIT_MEMLOCK, &locked), "getrlimit");
  locked.rlim_cur = locked.rlim_max;
  checked(setrlimit(RLIMIT_MEMLOCK, &locked), "setrlimit");
}

void PathProof::begin(const Transport& transport, int port) {
  port_ = port;
  connects_ = transport.link().connects;
  std::map<std::string, std::size_t> sockets;
  std::set<std::string> used;
  std::optional<std::map<std::uint64_t, SmcState>> smc;
  for (const Flow& flow : transport.flows()) {
    if (is_rsocket(flow.socket)) {
      ++sockets["rsocket"];
    } else if (transport.link().settings.transport == "smc" ||
               flow.socket.get(SOL_SOCKET, SO_DOMAIN) == AF_SMC) {
      // After a fallback the descriptor answers as the TCP socket, and only its inode is still SMC's.
      if (!smc) smc = smc_states();
      const SmcState& state = state_of(flow.socket, *smc);
      ++sockets[state.path];
      if (!state.fallback.empty()) found_["fallback"] = state.fallback;
      if (state.device.empty()) continue;
      used.insert(state.device);
      found_.update({{"smc_send_buffer", state.send_buffer}, {"smc_recv_buffer", state.recv_buffer}});
    } else {
      ++sockets[otherwise_];
    }
  }
  // One socket on another path spoils the figures of all.
  found_["sockets"] = sockets;
  found_["path"] = otherwise_;
  for (const char* path : {"rsocket", "smc-r", "preload", "smc-d", "tcp"}) {
    if (sockets.contains(path)) found_["path"] = path;
  }

  if (used.empty() && !transport.flows().empty()) {
    for (const auto& device : os::rdma_devices_at(transport.flows()[0].socket.local_address().host())) {
      used.insert(device.name);
    }
  }
  // Where sysfs does not tie an rsocket's address to a device, as with some bonds, any of them may serve it.
  const bool all = used.empty() && sockets.contains("rsocket");
  for (const os::RdmaDevice& device : os::rdma_devices()) {
    if (all || used.contains(device.name)) devices_.emplace_back(device, device.counters());
  }
  kernel_ = kernel_counters();
  handshake_bytes_ = kernel_tcp_bytes(port_, connects_);
}

void PathProof::add_to(Json& evidence) const {
  evidence.update(found_);
  const std::uint64_t bytes = kernel_tcp_bytes(port_, connects_);
  evidence["kernel_tcp_bytes"] = bytes - std::min(bytes, handshake_bytes_);
  evidence["namespace"] = rise(kernel_, kernel_counters());
  evidence["devices"] = Json::object();
  for (const auto& [device, before] : devices_) {
    os::Counters risen = rise(before, device.counters());
    std::erase_if(risen, [](const auto& counter) { return counter.second == 0; });
    evidence["devices"][device.name] = {{"software", device.software}, {"counters", risen}};
  }
}

}  // namespace socklab
