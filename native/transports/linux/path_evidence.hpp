// Evidence of the path, for transports that can fall back to the kernel's TCP silently. It is gathered raw,
// and socklab/hosts/facts/evidence.py interprets it.
#pragma once

#include <linux/netlink.h>
#include <linux/smc_diag.h>
#include <linux/sock_diag.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "platform/linux/interface.hpp"
#include "platform/linux/system.hpp"
#include "platform/linux/tcp_info.hpp"
#include "transports/transport.hpp"

namespace socklab {

// What sock_diag says of the SMC sockets of this network namespace, as netlink messages. Nothing else tells
// SMC-R from its silent fallback to TCP. Throws if the kernel will not tell.
inline std::string dump_smc_sockets() {
  struct {
    nlmsghdr head;
    smc_diag_req body;
  } request{};
  request.head = {sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | NLM_F_DUMP, 1, 0};
  request.body.diag_family = AF_SMC;
  request.body.diag_ext = (1U << (SMC_DIAG_CONNINFO - 1)) | (1U << (SMC_DIAG_LGRINFO - 1));
  const os::NetlinkAnswer answer = os::ask_netlink(NETLINK_SOCK_DIAG, &request);
  throw_if(answer.error != 0, "no_smc_diag", Errno{answer.error});
  return std::accumulate(answer.messages.begin(), answer.messages.end(), std::string());
}

// The bytes, both ways, that the kernel's TCP moved on this process's connections to or from `port`. A
// library may answer for the kernel and hide sockets behind its own descriptors, so raw calls ask them all.
inline std::uint64_t kernel_tcp_bytes(int port, bool connects) {
  struct Info : TcpInfo {  // as of Linux 4.19. An older kernel leaves the rest at 0.
    std::uint32_t delivered, delivered_ce;
    std::uint64_t bytes_sent, bytes_retrans;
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
    if (end.port() != port) continue;
    // A stream's end may finish while the kernel still holds much of what it has sent.
    const std::uint64_t sent_once = info.bytes_sent - std::min(info.bytes_retrans, info.bytes_sent);
    bytes += std::max(info.bytes_acked, sent_once) + info.notsent_bytes + info.bytes_received;
  }
  return bytes;
}

// The transport `Base`, with that evidence.
template <class Base>
class WithPathEvidence : public Base {
 public:
  // `known` is added to the evidence as it is. Its "path" is that of a socket that turns out to be neither an
  // rsocket nor an SMC socket.
  WithPathEvidence(const Hop& hop, const SocketCalls& calls, Json known)
      : Base(hop, calls), known_(std::move(known)) {}

  // Asks every socket what it is, and reads the counters.
  void connected(int port) override {
    port_ = port;
    std::size_t rsockets = 0;
    std::vector<std::uint64_t> smc_inodes;
    for (const Flow& flow : this->flows()) {
      // Only a true rsocket has a send queue to tell of.
      if (flow.socket.get(kSolRdma, kRdmaSendQueue).value_or(0) > 0) {
        ++rsockets;
      } else if (this->hop().settings.transport == "smc" ||
                 flow.socket.get(SOL_SOCKET, SO_DOMAIN) == AF_SMC) {
        // After a fallback the descriptor answers as the TCP socket, and only its inode is still SMC's.
        struct stat status{};
        checked(fstat(flow.socket.handle(), &status), "fstat");
        smc_inodes.push_back(status.st_ino);
      }
    }
    const std::string smc = smc_inodes.empty() ? "" : dump_smc_sockets();
    const os::Files files = os::rdma_device_files();
    const bool ask = !files.empty() && !this->flows().empty();
    const std::string interface =
        ask ? interface_name(interface_of(this->flows()[0].socket.local_address())) : "";
    choose_devices(files, interface, smc, rsockets > 0);
    known_["sockets"] = {{"count", this->flows().size()}, {"rsockets", rsockets},
                         {"smc_inodes", smc_inodes},      {"smc_diag", os::hexadecimal(smc)},
                         {"interface", interface},        {"device_files", files},
                         {"before", read_counters()}};
  }

  [[nodiscard]] Json evidence() const override {
    Json evidence = Base::evidence();
    evidence.update(known_);
    evidence["sockets"]["after"] = read_counters();
    return evidence;
  }

 private:
  // An adapter's counters are slow to read, so only those of devices that may carry the flows are.
  void choose_devices(const os::Files& files, const std::string& interface, const std::string& smc,
                      bool rsockets) {
    std::set<std::string> all;
    for (const auto& [path, text] : files) {
      const std::size_t begin = os::kRdmaClass.size();
      const std::string name = path.substr(begin, path.find('/', begin) - begin);
      const bool serves = path.ends_with("/device/net/" + interface) ||
                          (path.find("/ndevs/") != std::string::npos && text == interface + "\n");
      if (all.insert(name).second && smc.find(name) != std::string::npos) devices_.insert(name);
      if (serves) devices_.insert(name);
    }
    // Where sysfs does not tie an rsocket's address to a device, as with some bonds, any may serve it.
    if (devices_.empty() && rsockets) devices_ = std::move(all);
  }

  [[nodiscard]] Json read_counters() const {
    os::Files files;
    for (const char* name : {"snmp", "snmp6"}) os::read_files(files, "/proc/net/", name);
    for (const std::string& name : devices_)
      os::read_files(files, std::string(os::kRdmaClass) + name, "/ports/*/*counters/*");
    return {{"files", files}, {"tcp_bytes", kernel_tcp_bytes(port_, this->hop().connects)}};
  }

  Json known_;
  std::set<std::string> devices_;
  int port_ = 0;
};

}  // namespace socklab
