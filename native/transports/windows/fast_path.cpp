// `fast_path`: SIO_LOOPBACK_FAST_PATH, on a client before it connects and on the listener before it listens.
//
// The call succeeds even where a filter driver forces the usual path, and no call says which path a
// connection took. The fast path bypasses the IP layer, though. So after the trial the listening agent
// watches that layer's packet counter over two connections of its own, one with the option and one without.
#include <nlohmann/json.hpp>

#include "platform/windows/win32.hpp"
#include "transports/options.hpp"
#include "transports/windows/winsock.hpp"

namespace socklab {
namespace {

constexpr DWORD kLoopbackFastPath = _WSAIOW(IOC_VENDOR, 16);  // SIO_LOOPBACK_FAST_PATH
constexpr DWORD kProbeMessages = 200;

void ask_for_fast_path(const Socket& socket) {
  if (const int error = win32::control(socket.handle(), kLoopbackFastPath, BOOL{TRUE})) {
    throw Unsupported(
        (win32::wine_version().empty() ? "this system" : "Wine") +
            (" has no loopback fast path: SIO_LOOPBACK_FAST_PATH was refused with " + win32::explain(error)),
        "use Windows 8, Windows Server 2012 or newer, or set fast_path = false");
  }
}

Socket open_plain(int family, bool fast) {
  Socket socket(system_calls(), checked(system_calls().socket(family, SOCK_STREAM, 0), "socket"));
  if (fast) ask_for_fast_path(socket);
  return socket;
}

DWORD ip_packets(int family) {
  MIB_IPSTATS counters{};
  if (const DWORD error = GetIpStatisticsEx(&counters, family)) win32::fail("GetIpStatisticsEx", error);
  return counters.dwOutRequests;
}

void pass_byte(const Socket& from, const Socket& to) {
  char byte = 0;
  checked(from.send(&byte, 1, 0), "send");
  if (!to.await(POLLIN, 5 * kSecond)) fail("receive", ETIMEDOUT);
  checked(to.receive(&byte, 1, 0), "receive");
}

// How many packets the host's IP layer counts while kProbeMessages cross a new connection.
DWORD count_packets(const std::string& host, bool fast) {
  const SocketCalls& calls = system_calls();
  const int family = Address::parse(host, 0).family();
  const Socket listener = open_plain(family, fast);
  const Address address = bind_socket(listener, Address::parse(host, 0));
  checked(calls.listen(listener.handle(), 1), "listen");
  const Socket client = open_plain(family, fast);
  checked(calls.connect(client.handle(), address.get(), address.length), "connect");
  const Socket server(calls, checked(calls.accept(listener.handle(), nullptr, nullptr), "accept"));
  const DWORD before = ip_packets(family);
  for (DWORD sent = 0; sent < kProbeMessages; sent += 2) {
    pass_byte(client, server);
    pass_byte(server, client);
  }
  return ip_packets(family) - before;
}

// Empty if the probe shows the fast path at work.
std::string doubt_about(const std::string& host, Json& evidence) {
  try {
    // Other traffic only ever adds to the counter, so the least of a few tries is nearest the truth.
    DWORD plain = MAXDWORD;
    DWORD fast = MAXDWORD;
    for (int attempt = 0; attempt < 3; ++attempt) {
      plain = std::min(plain, count_packets(host, false));
      fast = std::min(fast, count_packets(host, true));
    }
    evidence["probe"] = {
        {"messages", kProbeMessages}, {"ip_packets_plain", plain}, {"ip_packets_fast_path", fast}};
    if (plain < kProbeMessages) return "this host's IP counters do not see loopback traffic on either path";
    if (fast >= kProbeMessages / 4)
      return "the IP layer counted the packets of a probe that had the option set";
    return "";
  } catch (const std::exception& error) {
    return std::string("the probe failed (") + error.what() + ")";
  }
}

class FastPath final : public StreamSockets {
 public:
  explicit FastPath(const Link& link) : StreamSockets(link, calls_for(link)) {}

  [[nodiscard]] Json evidence() const override {
    Json evidence = with_windows_warnings(StreamSockets::evidence(), link());
    evidence["path"] = "fast_path";
    add_warning(evidence, "fast_path_deprecated", "Microsoft has deprecated SIO_LOOPBACK_FAST_PATH",
                "Measure it for comparison, on a machine that may crash, and do not build on it.");
    if (link().settings.send_buffer > 0) {
      add_warning(evidence, "fast_path_option",
                  "SO_SNDBUF is not among the options that the fast path supports",
                  "Leave send_buffer unset.");
    }
    if (link().connects) return evidence;
    const std::string doubt = doubt_about(link().address, evidence);
    evidence["confirmed"] = doubt.empty();
    if (!doubt.empty()) {
      add_warning(evidence, "fast_path_unconfirmed",
                  "both ends accepted the fast path, but its use could not be confirmed: " + doubt,
                  "Compare with fast_path = false. A firewall or antivirus filter forces the usual path.");
    }
    return evidence;
  }

 private:
  [[nodiscard]] Socket open(int family) const override {
    Socket socket = StreamSockets::open(family);
    ask_for_fast_path(socket);
    return socket;
  }
};

}  // namespace

std::unique_ptr<Transport> make_fast_path(const Link& link) { return std::make_unique<FastPath>(link); }

void probe_fast_path() { open_plain(AF_INET, true); }

}  // namespace socklab
