// `preload`: the ordinary sockets, under a library that the controller named in LD_PRELOAD.
#include <sstream>

#include "platform/linux/libraries.hpp"
#include "transports/linux/rdma.hpp"
#include "transports/linux/rsocket.hpp"
#include "transports/linux/rsocket_calls.hpp"
#include "transports/udp.hpp"

namespace socklab {
namespace {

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
    if (library == nullptr) {
      const std::string why =
          loader.load(name) == nullptr ? loader.error() : "LD_PRELOAD did not reach the agent";
      throw std::runtime_error("the preload library did not load: " + why +
                               " (give its path on that host, without spaces)");
    }
    preload.files += (preload.files.empty() ? "" : ":") + loader.file(library);
    // dlsym goes on into a library's dependencies, and so finds the C library's own if it has none.
    void* own = loader.symbol(library, "socket");
    preload.replaces_sockets |= own != nullptr && own != loader.symbol(loader.find("libc.so.6"), "socket");
    preload.rsockets |= library == loader.find("librspreload.so") ||
                        library == loader.find("librspreload.so.1") ||
                        loader.file(library).find("/librspreload") != std::string::npos;
  }
  if (preload.files.empty()) throw std::runtime_error("`preload` names no library");
  return preload;
}

void refuse(bool asked, const std::string& reason, const std::string& remedy) {
  if (asked) throw Unsupported(reason, remedy);
}

// Waits shorter than a millisecond go to epoll_pwait2 by a raw call, which no library can see.
const SocketCalls& calls_without_epoll() {
  static const SocketCalls kCalls = [] {
    SocketCalls calls = system_calls();
    calls.kernel = false;
    return calls;
  }();
  return kCalls;
}

// A library that cannot be asked: all that can be shown is how much the kernel saw.
template <class Base>
class Opaque final : public Proven<Base> {
 public:
  template <class... Arguments>
  explicit Opaque(const Preload& preload, const Arguments&... arguments)
      : Proven<Base>(preload.files, "preload", arguments...), replaces_sockets_(preload.replaces_sockets) {}

  [[nodiscard]] Json evidence() const override {
    Json evidence = Proven<Base>::evidence();
    evidence["replaces_sockets"] = replaces_sockets_;
    return evidence;
  }

 private:
  bool replaces_sockets_;
};

}  // namespace

std::unique_ptr<Transport> make_preloaded(const Link& link) {
  const Settings& settings = link.settings;
  const Preload preload = find_preload(settings.preload);
  if (settings.transport != "tcp" && settings.transport != "udp") return nullptr;
  refuse(settings.engine != "socket", "the " + settings.engine + " engine goes past a preloaded library",
         R"(set engine = "socket")");
  refuse(settings.fast_path, "the fast path needs the kernel's own sockets", "drop `preload` or `fast_path`");
  if (preload.rsockets) {
    refuse(settings.datagrams() || settings.workload == "connect",
           "librspreload is measured on standing TCP connections only",
           R"(set transport = "tcp" and a workload other than "connect")");
    refuse(settings.skip_copy || settings.zerocopy != "off", "rsockets always copy",
           "leave `zerocopy` and `skip_copy` unset");
    refuse(settings.timestamps, "the kernel stamps no message of an rsocket", "set timestamps = false");
    require_rdma_device();
    return std::make_unique<Rsockets>(preload.files, link, rspreload_calls());
  }
  if (settings.datagrams()) return std::make_unique<Opaque<Udp>>(preload, link);
  const bool timed = settings.workload == "paced" && link.connects && settings.wait != "epoll";
  return std::make_unique<Opaque<StreamSockets>>(preload, link,
                                                 timed ? calls_without_epoll() : system_calls());
}

void probe_preload() { os::loader_for("preload"); }

}  // namespace socklab
