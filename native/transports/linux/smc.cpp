// `smc`: the kernel's SMC-R. A connection begins as TCP, and moves onto RDMA if both ends agree.
#include "platform/linux/files.hpp"
#include "transports/linux/path_proof.hpp"
#include "transports/linux/rdma.hpp"
#include "transports/linux/smc_diag.hpp"
#include "transports/stream_sockets.hpp"

namespace socklab {
namespace {

constexpr const char* kLoadModules = "run `modprobe -a smc smc_diag` on the host";

// The protocol says which IP version the addresses have.
int open_smc(int family, int type, int /*protocol*/) {
  return ::socket(AF_SMC, type, family == AF_INET6 ? 1 : 0);
}

const SocketCalls& smc_calls() {
  static const SocketCalls kCalls = [] {
    SocketCalls calls = system_calls();
    calls.socket = open_smc;
    return calls;
  }();
  return kCalls;
}

void require_smc() {
  if (!Socket(smc_calls(), open_smc(AF_INET, SOCK_STREAM, 0))) {
    const int code = errno;
    throw Unsupported("this kernel opens no SMC socket: " + describe(code), kLoadModules);
  }
  smc_states();
}

}  // namespace

std::unique_ptr<Transport> make_smc(const Link& link) {
  require_rdma_device();
  refuse_loopback(link);
  require_smc();
  return std::make_unique<Proven<StreamSockets>>("", "tcp", link, smc_calls());
}

// Opening a socket or asking sock_diag would load a module, and a look at a host changes nothing.
void probe_smc() {
  require_rdma_device();
  if (os::read_text("/proc/net/protocols").value_or("").find("\nSMC") == std::string::npos) {
    throw Unsupported("the smc module is not loaded", kLoadModules);
  }
}

}  // namespace socklab
