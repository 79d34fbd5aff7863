#include "transports/transport.hpp"

#include <nlohmann/json.hpp>

#include "transports/socket_options.hpp"

namespace socklab {

Json Transport::options() const {
  if (flows_.empty() || !flows_[0].socket) return Json::object();
  return read_options(flows_[0].socket, hop_.settings);
}

Json Transport::evidence() const {
  Json evidence{{"path", hop_.settings.transport}};
  if (!hop_.address.empty()) evidence["address"] = hop_.address;
  if (peer_.is_ip()) evidence["route"] = find_route(hop_.address, peer_);
  evidence["interface_counters"] = {interface_counters_, os::interface_counters()};
  if (!warnings.empty()) evidence["warnings"] = warnings;
  return evidence;
}

Address bind_socket(const Socket& socket, const Address& address) {
  if (socket.calls().bind(socket.handle(), address.get(), address.length) < 0) fail_to_bind(address, errno);
  return socket.local_address();
}

void fail_to_bind(const Address& address, int code) {
  throw_if(code == EADDRNOTAVAIL, "bind_foreign_address", address.text(), Errno{code});
  const bool any_port = address.is_ip() && address.port() == 0;
  throw_if(any_port && (code == EADDRINUSE || code == ENOBUFS), "out_of_ports", Errno{code});
  throw_if(code == EADDRINUSE || code == EACCES, "bind_port_taken", address.text(), Errno{code});
  throw_error("bind_failed", address.text(), Errno{code});
}

std::optional<Address> source_address(const Hop& hop) {
  if (hop.address.empty()) return std::nullopt;
  const Address source = Address::parse(hop.address, 0);
  if (is_foreign(source)) fail_to_bind(source, EADDRNOTAVAIL);
  return source;
}

}  // namespace socklab
