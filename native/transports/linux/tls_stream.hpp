// One TLS connection, and the table of socket calls that goes through it.
//
// OpenSSL reads and writes through a BIO of ours, which makes the system calls. It tells OpenSSL to try again
// after any failure, and keeps the errno. So the end of a stream and a reset read as on a plain socket.
#pragma once

#include <functional>

#include "agent/settings.hpp"
#include "platform/sockets.hpp"
#include "transports/linux/openssl.hpp"

namespace socklab {

class TlsStream {
 public:
  using OnHandshake = std::function<void(const openssl::Ssl*)>;

  // Takes over `ssl`, and lives until the socket is closed.
  static void attach(Socket& socket, openssl::Ssl* ssl, const Hop& hop, const OnHandshake& on_handshake);
  static TlsStream& of(int handle);

  TlsStream(int handle, openssl::Ssl* ssl, const Hop& hop, const OnHandshake& on_handshake);
  TlsStream(const TlsStream&) = delete;
  TlsStream& operator=(const TlsStream&) = delete;
  ~TlsStream();

  // Takes the handshake as far as it goes without waiting. Returns 0 once it is over, EAGAIN, or the errno.
  int advance_handshake();
  // Takes all of the bytes or none. After EAGAIN some may have left, so the same bytes must be sent again.
  ssize_t send(const void* data, std::size_t size);
  // Reads from the socket once at most.
  ssize_t receive(void* data, std::size_t size, int flags);
  // Sends close_notify if there is room. To wait for room could deadlock two ends that both write.
  void say_goodbye();

  [[nodiscard]] const openssl::Ssl* ssl() const { return ssl_; }
  [[nodiscard]] bool holds_input() const { return holds_input_ || end_.has_value(); }
  [[nodiscard]] bool awaits_input() const { return !established_ && wants_read_ && !end_; }
  [[nodiscard]] std::uint64_t payload_acked(std::uint64_t bytes_acked) const;

 private:
  struct Position {
    std::uint64_t payload = 0;
    std::uint64_t wire = 0;
  };

  static const openssl::BioMethod* bio_method();
  static int read_socket(openssl::Bio* bio, char* data, int size);
  static int write_socket(openssl::Bio* bio, const char* data, int size);
  void refuse_handshake();

  int handle_;
  openssl::Ssl* ssl_;
  const Hop& hop_;
  const OnHandshake& on_handshake_;
  const SocketCalls& system_ = system_calls();
  bool established_ = false;
  bool wants_read_ = false;
  bool holds_input_ = false;
  bool has_received_ = false;
  bool may_say_goodbye_ = false;
  bool may_read_ = true;
  int read_flags_ = MSG_DONTWAIT;
  int write_errno_ = EAGAIN;
  std::optional<int> end_;  // the errno with which the incoming stream ended, or 0
  Position sent_;
  Position sent_at_last_input_;
};

}  // namespace socklab
