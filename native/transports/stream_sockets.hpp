// `tcp`, and the base of every transport whose flows are connected stream sockets.
//
// A sender opens each flow with one header that names the trial and the flow. A connection that does not
// is a stray: it is counted and closed, and never answered. Another server gets no such header.
#pragma once

#include "transports/tls.hpp"
#include "transports/transport.hpp"
#include "workloads/message.hpp"

namespace socklab {

class StreamSockets : public Transport {
 public:
  using Transport::Transport;

  ListenAddress listen() override;
  void accept() override;
  void connect() override;
  [[nodiscard]] Json options() const override;
  [[nodiscard]] Json evidence() const override;

  // The steps of connecting, for the workload that times them. reach() returns 0 or the errno.
  // open_client() returns no socket if no port is free, which reach() then reports.
  [[nodiscard]] Socket open_client() const;
  [[nodiscard]] int reach(const Socket& socket) const;
  [[noreturn]] void fail_to_reach(int code) const;
  // Gives the flow a new connection, without waiting for it where the system takes a send meanwhile.
  // False if it is known at once that the peer has refused it.
  [[nodiscard]] bool reopen(Flow& flow) const;
  // Sees each connection of this end's making that is closed before the trial ends, after its last message.
  virtual void retire(const Socket& /*socket*/) const {}
  [[nodiscard]] const Socket& listener() const { return listener_; }
  // Null without TLS.
  [[nodiscard]] Tls* tls() const { return tls_.get(); }

 protected:
  // A socket that does not block, with its options set.
  [[nodiscard]] virtual Socket open(int family) const;
  [[nodiscard]] virtual Address listening_address() const;
  [[nodiscard]] virtual Address peer_address() const;
  // Called for each flow once its opening header has passed, and before any message.
  virtual void adopt(Flow& /*flow*/) {}
  // Whether the listener stays open once all flows have been accepted.
  [[nodiscard]] virtual bool keeps_listening() const { return false; }

 private:
  [[nodiscard]] bool persistent_flows() const { return !hop().settings.traits.connection_per_request; }
  // Connects the flow and sends its opening header. Returns 0 or the errno.
  int open_flow(Flow& flow) const;

  std::unique_ptr<Tls> tls_ = hop().tls ? make_tls(hop()) : nullptr;
  Socket listener_;
  std::optional<Address> source_;
  std::uint64_t strays_ = 0;
};

// Accepts connections and returns those that begin with a header of this trial. A silent one delays no other.
class Acceptor {
 public:
  struct Connection {
    Socket socket;
    Header header{};
    std::size_t read = 0;
    Address from;
  };

  explicit Acceptor(const StreamSockets& transport) : transport_(transport) {}

  // For a listener's only acceptor. While no connection is waiting, accept_next() then sleeps in accept, for
  // this long at most. Linux makes the new socket before that sleep, and not while the client waits.
  void sleep_in_accept(Nanos max_wait_ns);
  // Nothing if `max_wait_ns` passed without news, or a signal came.
  std::optional<Connection> accept_next(Nanos max_wait_ns);
  [[nodiscard]] std::uint64_t strays() const { return strays_ + waiting_.size(); }

 private:
  std::optional<Connection> accept_one();
  // True once the header is whole and right. Closes the socket of a stray.
  bool read_header(Connection& connection);

  const StreamSockets& transport_;
  std::vector<Connection> waiting_;
  std::vector<pollfd> entries_;
  bool sleeps_in_accept_ = false;
  std::uint64_t strays_ = 0;
};

}  // namespace socklab
