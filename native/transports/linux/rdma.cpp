// The transports that leave the socket loops as they are, and change what is under them:
//
//   rsocket  Stream sockets of librdmacm, which move their bytes by RDMA writes from user space.
//   smc      The kernel's SMC-R. A connection begins as TCP, and moves onto RDMA if both ends agree.
//   preload  The ordinary sockets, under a library that the controller named in LD_PRELOAD.
#include <sys/resource.h>

#include <sstream>

#include "transports/linux/path_evidence.hpp"
#include "transports/linux/transports.hpp"
#include "transports/stream_sockets.hpp"
#include "transports/udp.hpp"

namespace socklab {
namespace {

void require_rdma_device() {
  throw_if(os::names_in(std::string(os::kRdmaClass)).empty(), "no_rdma_device");
  os::Files ports;
  os::read_files(ports, std::string(os::kRdmaClass), "*/ports/*/state");
  const auto active = [](const auto& port) { return port.second.ends_with("ACTIVE\n"); };
  throw_if(std::ranges::none_of(ports, active), "no_active_rdma_port");
}

void refuse_loopback(const Hop& hop) {
  const std::string& address = hop.connects ? hop.peer.address : hop.address;
  const bool loopback = address.starts_with("127.") || address == "::1";
  throw_if(loopback && !os::names_in(std::string(os::kRdmaClass)).empty(), "not_on_rdma_device", address);
}

// Flows that are meant to be rsockets, whether they come from librdmacm or from librspreload.
class Rsockets final : public WithPathEvidence<StreamSockets> {
 public:
  Rsockets(const Hop& hop, const SocketCalls& calls, const std::string& library)
      : WithPathEvidence(hop, calls, {{"path", "tcp"}, {"library", library}}) {
    refuse_loopback(hop);
    // A channel for the connection, one for completions, and under librspreload a stand-in for the two.
    os::reserve_descriptors((std::size_t{3} * hop.settings.flows * (hop.connects ? 1 : hop.senders)) +
                            (std::size_t{9} * hop.settings.threads) + 64);
    rlimit locked{};
    checked(getrlimit(RLIMIT_MEMLOCK, &locked), "getrlimit");
    locked.rlim_cur = locked.rlim_max;
    checked(setrlimit(RLIMIT_MEMLOCK, &locked), "setrlimit");
  }

  ListenAddress listen() override {
    return on_rdma_device([&] { return StreamSockets::listen(); });
  }
  void connect() override {
    on_rdma_device([&] { StreamSockets::connect(); });
  }

 private:
  // Runs a step that binds the data address, if there is one.
  template <class Step>
  std::invoke_result_t<Step> on_rdma_device(Step step) {
    try {
      return step();
    } catch (const Error& error) {
      throw_if(error.errno_code == ENODEV && !hop().address.empty(), "not_on_rdma_device", hop().address);
      throw;
    }
  }

  // An accepted rsocket inherits its sizes from the listener, but not this.
  void adopt(Flow& flow) override {
    if (hop().settings.nodelay && !flow.socket.set(IPPROTO_TCP, TCP_NODELAY, 1)) fail("TCP_NODELAY", errno);
  }
};

const Librdmacm& working_librdmacm(const std::string& name) {
  const Librdmacm& library = load_librdmacm(name);
  if (Socket(library.calls, library.calls.socket(AF_INET, SOCK_STREAM, 0))) return library;
  const Errno error;
  require_rdma_device();
  throw_error("cannot_open_rdma_device", library.file, error);
}

// The protocol says which IP version the addresses have.
int open_smc(int family, int type, int /*protocol*/) {
  return ::socket(AF_SMC, type, family == AF_INET6 ? 1 : 0);
}

struct Preload {
  std::string files;
  bool replaces_sockets = false;
  bool rsockets = false;
};

// The dynamic loader only warns about a library that it cannot preload, and runs the program without.
Preload find_preload(std::string names) {
  const os::Loader& loader = os::loader_for("preload");
  Preload preload;
  std::ranges::replace(names, ':', ' ');  // LD_PRELOAD's two separators
  std::istringstream list(names);
  for (std::string name; list >> name;) {
    void* library = loader.find(name);
    if (library == nullptr && loader.load(name) == nullptr) throw_error("preload_not_loaded", loader.error());
    throw_if(library == nullptr, "preload_not_passed");
    preload.files += (preload.files.empty() ? "" : ":") + loader.file(library);
    // dlsym goes on into a library's dependencies, and so finds the C library's own if it has none.
    void* own = loader.symbol(library, "socket");
    preload.replaces_sockets |= own != nullptr && own != loader.symbol(loader.find("libc.so.6"), "socket");
    preload.rsockets |= library == loader.find("librspreload.so") ||
                        library == loader.find("librspreload.so.1") ||
                        loader.file(library).find("/librspreload") != std::string::npos;
  }
  throw_if(preload.files.empty(), "preload_empty");
  return preload;
}

}  // namespace

std::unique_ptr<Transport> make_rsocket(const Hop& hop) {
  const Librdmacm& library = working_librdmacm(hop.settings.rdma_library);
  return std::make_unique<Rsockets>(hop, library.calls, library.file);
}

void probe_rsocket() {
  os::loader_for("rsocket");
  require_rdma_device();
  working_librdmacm("");
}

std::unique_ptr<Transport> make_smc(const Hop& hop) {
  static SocketCalls calls = system_calls();
  calls.socket = open_smc;
  require_rdma_device();
  refuse_loopback(hop);
  if (!Socket(calls, open_smc(AF_INET, SOCK_STREAM, 0))) throw_error("no_smc_socket", Errno{});
  dump_smc_sockets();
  return std::make_unique<WithPathEvidence<StreamSockets>>(hop, calls, Json{{"path", "tcp"}});
}

// Opening a socket or asking sock_diag would load a module, and a look at a host changes nothing.
void probe_smc() {
  require_rdma_device();
  throw_if(os::read_text("/proc/net/protocols").value_or("").find("\nSMC") == std::string::npos,
           "no_smc_module");
}

std::unique_ptr<Transport> make_preloaded(const Hop& hop) {
  const Settings& settings = hop.settings;
  const Preload preload = find_preload(settings.preload);
  if (settings.transport != "tcp" && settings.transport != "udp") return nullptr;
  throw_if(settings.engine != "socket", "preload_engine", settings.engine);
  throw_if(settings.fast_path, "preload_fast_path");
  if (preload.rsockets) {
    throw_if(settings.datagrams() || settings.traits.connection_per_request, "rspreload_workload");
    throw_if(settings.skip_copy || settings.zerocopy != "off", "rspreload_copies");
    throw_if(settings.timestamps, "rspreload_timestamps");
    require_rdma_device();
    return std::make_unique<Rsockets>(hop, rspreload_calls(), preload.files);
  }
  // Any other library cannot be asked: all that can be shown is how much the kernel saw.
  const Json known{
      {"path", "preload"}, {"library", preload.files}, {"replaces_sockets", preload.replaces_sockets}};
  if (settings.datagrams()) return std::make_unique<WithPathEvidence<Udp>>(hop, system_calls(), known);
  // Waits shorter than a millisecond go to epoll_pwait2 by a raw call, which no library can see.
  static SocketCalls without_epoll = system_calls();
  without_epoll.kernel = false;
  const bool timed = settings.traits.open_loop && hop.connects && settings.wait != "epoll";
  return std::make_unique<WithPathEvidence<StreamSockets>>(hop, timed ? without_epoll : system_calls(),
                                                           known);
}

void probe_preload() { os::loader_for("preload"); }

}  // namespace socklab
