// `fast_path`: SIO_LOOPBACK_FAST_PATH, on a client before it connects and on the listener before it listens.
//
// The call succeeds even where a filter driver forces the usual path, and no call says which path a
// connection took. The fast path bypasses the IP layer, though. So after the trial the listening agent
// watches that layer's packet counter over two connections of its own, one with the option and one without.
// Both have the trial's kind of socket and its options, since the fast path supports only some options.
#include <nlohmann/json.hpp>

#include "platform/windows/win32.hpp"

#include "transports/socket_options.hpp"
#include "transports/stream_sockets.hpp"
#include "transports/windows/winsock.hpp"

namespace socklab {
namespace {

constexpr DWORD kLoopbackFastPath = _WSAIOW(IOC_VENDOR, 16);  // SIO_LOOPBACK_FAST_PATH
constexpr DWORD kProbeMessages = 200;

void ask_for_fast_path(const Socket& socket) {
  if (const int error = win32::control(socket.handle(), kLoopbackFastPath, BOOL{TRUE})) {
    throw_error("no_loopback_fast_path", win32::system_name(), win32::explain(error));
  }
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
DWORD count_packets(const SocketCalls& calls, const Hop& hop, bool fast) {
  const int family = Address::parse(hop.address, 0).family();
  const auto open = [&] {
    Socket socket = open_socket(calls, family, SOCK_STREAM, hop.settings);
    if (fast) ask_for_fast_path(socket);
    return socket;
  };
  const Socket listener = open();
  const Address address = bind_socket(listener, Address::parse(hop.address, 0));
  checked(calls.listen(listener.handle(), 1), "listen");
  const Socket client = open();
  checked(calls.connect(client.handle(), address.get(), address.length), "connect");
  const Socket server(calls, checked(calls.accept(listener.handle(), nullptr, nullptr), "accept"));
  const DWORD before = ip_packets(family);
  for (DWORD sent = 0; sent < kProbeMessages; sent += 2) {
    pass_byte(client, server);
    pass_byte(server, client);
  }
  return ip_packets(family) - before;
}

class FastPath final : public StreamSockets {
 public:
  using StreamSockets::StreamSockets;

  // socklab/hosts/facts/evidence.py judges the probe.
  [[nodiscard]] Json evidence() const override {
    Json evidence = StreamSockets::evidence();
    evidence["path"] = "fast_path";
    if (hop().connects) return evidence;
    try {
      // Other traffic only ever adds to the counter, so the least of a few tries is nearest the truth.
      DWORD plain = MAXDWORD;
      DWORD fast = MAXDWORD;
      for (int attempt = 0; attempt < 3; ++attempt) {
        plain = std::min(plain, count_packets(calls(), hop(), false));
        fast = std::min(fast, count_packets(calls(), hop(), true));
      }
      evidence["probe"] = {
          {"messages", kProbeMessages}, {"ip_packets_plain", plain}, {"ip_packets_fast_path", fast}};
    } catch (const std::exception& error) {
      evidence["probe_error"] = error.what();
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

std::unique_ptr<Transport> make_fast_path(const Hop& hop) {
  std::unique_ptr<Transport> transport = make_on_winsock<FastPath>(hop);
  transport->warnings.push_back(Message("fast_path_deprecated").text);
  if (hop.settings.send_buffer > 0) transport->warnings.push_back(Message("fast_path_option").text);
  return transport;
}

void probe_fast_path() {
  const SocketCalls& calls = system_calls();
  ask_for_fast_path(Socket(calls, checked(calls.socket(AF_INET, SOCK_STREAM, 0), "socket")));
}

}  // namespace socklab
