#include "transports/options.hpp"

namespace socklab {

// Windows has none of them, and calls_for() has said so.
void set_system_options(const Socket& /*socket*/, int /*family*/, const Link& /*link*/) {}
void read_system_options(const Socket& /*socket*/, const Settings& /*settings*/, Json& /*options*/) {}
void cork(const Socket& /*socket*/) {}

void share_port(const Socket& /*socket*/) {
  throw Unsupported("Windows has no SO_REUSEPORT, so `reuseport` cannot act",
                    R"(set reuseport = false: with engine = "iocp" or "rio", the threads share one queue)");
}

// Windows refuses to bind a group. A socket that is bound to an interface gets the groups that it joins.
Address binding_for_group(const Address& group, const Link& link) {
  return Address::parse(link.address, group.port());
}

int buffer_bookkeeping_factor() { return 1; }

}  // namespace socklab
