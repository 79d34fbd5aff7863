// TLS on the stream sockets of one end of one hop.
//
// A secured socket gets another table of calls, which takes and gives plain text. So no loop knows of TLS,
// and a plain socket pays nothing for it. The calls throw if the peer refuses TLS or breaks its rules.
#pragma once

#include "agent/settings.hpp"
#include "platform/sockets.hpp"

namespace socklab {

class Tls {
 public:
  virtual ~Tls() = default;

  // The socket may still be connecting. Unless shake_hands() is called, its first sends and receives do the
  // handshake, and one that the peer breaks off reads as ECONNREFUSED.
  virtual void secure(Socket& socket) = 0;
  // Waits for the whole handshake. False if the peer closed the connection.
  [[nodiscard]] virtual bool shake_hands(const Socket& socket) = 0;
  [[nodiscard]] virtual bool was_resumed(const Socket& socket) const = 0;
  // Waits for the peer to end its TLS stream, so that it is the first to close.
  virtual void await_close(const Socket& socket, Nanos max_wait_ns) const = 0;
  // The library, what the handshakes agreed on, and how many there were.
  [[nodiscard]] virtual Json evidence() const = 0;
};

// Throws where this agent, this host or the hop's settings cannot have TLS.
std::unique_ptr<Tls> make_tls(const Hop& hop);

}  // namespace socklab
