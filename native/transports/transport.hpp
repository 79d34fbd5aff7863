// How two ends get connected. One object serves one end of one hop, and outlives its flows' use.
#pragma once

#include <deque>

#include "agent/settings.hpp"
#include "transports/flow.hpp"

namespace socklab {

class Transport {
 public:
  explicit Transport(const Hop& hop, const SocketCalls& calls = system_calls()) : hop_(hop), calls_(calls) {}
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  // The listening end: binds, and then, once the controller has told the senders where, takes their flows.
  virtual ListenAddress listen() = 0;
  virtual void accept() {}
  // The connecting end.
  virtual void connect() = 0;
  // Called at either end once it has its flows. `port` is the listening end's.
  virtual void connected(int /*port*/) {}

  // The socket options in effect, by setting. Asked before the start.
  [[nodiscard]] virtual Json options() const;
  // What shows which path the messages took; "path" names it. Asked after the last message.
  // socklab/hosts/facts/evidence.py interprets the raw parts.
  [[nodiscard]] virtual Json evidence() const;

  [[nodiscard]] const Hop& hop() const { return hop_; }
  std::deque<Flow>& flows() { return flows_; }
  [[nodiscard]] const std::deque<Flow>& flows() const { return flows_; }

  std::vector<std::string> warnings;  // each the text of a Message

 protected:
  [[nodiscard]] const SocketCalls& calls() const { return calls_; }
  Flow& add_flow(Socket socket, std::uint32_t sender, std::uint32_t id) {
    return flows_.emplace_back(Flow{std::move(socket), static_cast<std::uint16_t>(id),
                                    static_cast<std::uint8_t>(sender), hop_.connects});
  }

  // The other end, once it is known. A datagram receiver never knows it.
  [[nodiscard]] const Address& peer() const { return peer_; }
  void set_peer(const Address& peer) { peer_ = peer; }

 private:
  const Hop& hop_;
  const SocketCalls& calls_;
  Address peer_;
  std::string interface_counters_ = os::interface_counters();
  std::deque<Flow> flows_;
};

// Binds to the data address, and returns what was bound.
Address bind_socket(const Socket& socket, const Address& address);
[[noreturn]] void fail_to_bind(const Address& address, int code);
// The address that a connecting end must send from, if it was given one. Throws if no interface has it.
std::optional<Address> source_address(const Hop& hop);

}  // namespace socklab
