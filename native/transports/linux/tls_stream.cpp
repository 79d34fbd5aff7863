#include "transports/linux/tls_stream.hpp"

#include <cstdlib>

namespace socklab {

using namespace openssl;  // NOLINT(google-build-using-namespace)

namespace {

constexpr int kMostHandles = 1 << 21;

// By handle. It never moves, so threads need no lock, and only the pages that are used take memory.
TlsStream** streams = nullptr;

ssize_t failed_with(int code) {
  errno = code;
  return -1;
}

int poll_streams(pollfd* entries, std::size_t count, Nanos max_wait_ns) {
  const std::span all(entries, count);
  const auto is_held = [](const pollfd& entry) {
    return entry.fd >= 0 && (entry.events & POLLIN) != 0 && TlsStream::of(entry.fd).holds_input();
  };
  if (std::ranges::none_of(all, is_held)) return system_calls().poll(entries, count, max_wait_ns);
  if (system_calls().poll(entries, count, 0) < 0) return -1;
  for (pollfd& entry : all) {
    if (is_held(entry)) entry.revents |= POLLIN;
  }
  return static_cast<int>(std::ranges::count_if(all, [](const pollfd& entry) { return entry.revents != 0; }));
}

constexpr SocketLayer kLayer{
    .holds_input = [](int handle) { return TlsStream::of(handle).holds_input(); },
    .send_awaits_input = [](int handle) { return TlsStream::of(handle).awaits_input(); },
    .payload_acked = [](int handle,
                        std::uint64_t acked) { return TlsStream::of(handle).payload_acked(acked); },
};

SocketCalls make_calls() {
  streams = static_cast<TlsStream**>(std::calloc(kMostHandles, sizeof(void*)));
  if (streams == nullptr) fail("calloc", ENOMEM);
  SocketCalls calls = system_calls();
  calls.sendto = [](int handle, const void* data, std::size_t size, int, const sockaddr*, socklen_t) {
    return TlsStream::of(handle).send(data, size);
  };
  calls.recvfrom = [](int handle, void* data, std::size_t size, int flags, sockaddr*, socklen_t*) {
    return TlsStream::of(handle).receive(data, size, flags);
  };
  calls.shutdown = [](int handle, int how) {
    TlsStream::of(handle).say_goodbye();
    return system_calls().shutdown(handle, how);
  };
  calls.close = [](int handle) {
    delete std::exchange(streams[handle], nullptr);
    return system_calls().close(handle);
  };
  calls.poll = poll_streams;
  calls.layer = &kLayer;
  return calls;
}

}  // namespace

void TlsStream::attach(Socket& socket, Ssl* ssl, const Hop& hop, const OnHandshake& on_handshake) {
  static const SocketCalls kCalls = make_calls();
  auto stream = std::make_unique<TlsStream>(socket.handle(), ssl, hop, on_handshake);
  if (socket.handle() >= kMostHandles) fail("TLS", EMFILE);
  streams[socket.handle()] = stream.release();
  socket.call_through(kCalls);
}

TlsStream& TlsStream::of(int handle) { return *streams[handle]; }

TlsStream::TlsStream(int handle, Ssl* ssl, const Hop& hop, const OnHandshake& on_handshake)
    : handle_(handle), ssl_(ssl), hop_(hop), on_handshake_(on_handshake) {
  Bio* bio = BIO_new(bio_method());
  if (bio == nullptr) throw_error("tls_failed", take_error());
  BIO_set_data(bio, this);
  BIO_set_init(bio, 1);
  SSL_set_bio(ssl_, bio, bio);
}

TlsStream::~TlsStream() {
  if (!end_) say_goodbye();
  SSL_set_shutdown(ssl_, kBothShutDown);  // or OpenSSL would not resume the session
  SSL_free(ssl_);
}

const BioMethod* TlsStream::bio_method() {
  static const BioMethod* const kMethod = [] {
    BioMethod* method = BIO_meth_new(kOwnBioType, "socklab");
    if (method == nullptr) throw_error("tls_failed", take_error());
    BIO_meth_set_read(method, read_socket);
    BIO_meth_set_write(method, write_socket);
    BIO_meth_set_ctrl(method, [](Bio*, int command, long, void*) { return command == kFlush ? 1L : 0L; });
    return method;
  }();
  return kMethod;
}

int TlsStream::read_socket(Bio* bio, char* data, int size) {
  TlsStream& stream = *static_cast<TlsStream*>(BIO_get_data(bio));
  BIO_clear_flags(bio, kRetryFlags);
  if (stream.may_read_) {
    stream.may_read_ = !stream.established_;
    const ssize_t got =
        stream.system_.recvfrom(stream.handle_, data, size, stream.read_flags_, nullptr, nullptr);
    if (got > 0) return static_cast<int>(got);
    if (got == 0 || !would_block(errno)) stream.end_ = got == 0 ? 0 : errno;
  }
  BIO_set_flags(bio, kRetryRead);
  return -1;
}

int TlsStream::write_socket(Bio* bio, const char* data, int size) {
  TlsStream& stream = *static_cast<TlsStream*>(BIO_get_data(bio));
  BIO_clear_flags(bio, kRetryFlags);
  const ssize_t sent = stream.system_.sendto(stream.handle_, data, size, MSG_DONTWAIT, nullptr, 0);
  if (sent >= 0) {
    stream.sent_.wire += sent;
    return static_cast<int>(sent);
  }
  stream.write_errno_ = errno;
  BIO_set_flags(bio, kRetryWrite);
  return -1;
}

int TlsStream::advance_handshake() {
  while (!established_ && !end_) {
    const int result = SSL_do_handshake(ssl_);
    if (result == 1) {
      established_ = may_say_goodbye_ = true;
      holds_input_ = SSL_has_pending(ssl_) != 0;
      sent_at_last_input_ = sent_;
      on_handshake_(ssl_);
      break;
    }
    const int error = SSL_get_error(ssl_, result);
    wants_read_ = error == kWantsRead;
    if (error == kWantsWrite && !would_block(write_errno_)) {
      end_ = write_errno_;
    } else if (error == kWantsWrite && !hop_.connects) {
      // A listener watches a new connection only for input. Its client is reading, so room comes soon.
      pollfd entry{handle_, POLLOUT, 0};
      if (system_.poll(&entry, 1, hop_.settings.stall_timeout_ns) <= 0) end_ = ETIMEDOUT;
    } else if (error == kClosedByPeer) {
      end_ = 0;
    } else if (error != kWantsRead && error != kWantsWrite) {
      refuse_handshake();
    } else if (!end_) {
      return EAGAIN;
    }
  }
  if (established_) return 0;
  const int code = end_.value_or(0);
  return code == 0 || was_reset(code) ? ECONNREFUSED : code;
}

// To a listener, a client that cannot agree with it is a stray. One of ours reports the reason itself.
void TlsStream::refuse_handshake() {
  const std::string reason = take_error();
  end_ = ECONNREFUSED;
  const TlsSettings settings = hop_.tls.value_or(TlsSettings{});
  const bool verifies = !hop_.connects || settings.verify;
  if (const long verdict = SSL_get_verify_result(ssl_); verifies && verdict != 0) {
    const char* why = X509_verify_cert_error_string(verdict);
    throw_if(!hop_.connects, "tls_client_certificate", why);
    throw_if(verdict == kWrongName || verdict == kWrongAddress, "tls_name", why, settings.server_name);
    throw_error("tls_certificate", why);
  }
  throw_if(hop_.connects, "tls_handshake", reason);
}

ssize_t TlsStream::send(const void* data, std::size_t size) {
  if (const int code = established_ ? 0 : advance_handshake()) return failed_with(code);
  if (size == 0) return 0;
  const int sent = SSL_write(ssl_, data, static_cast<int>(size));
  may_say_goodbye_ = sent > 0;  // never inside a record
  if (sent > 0) {
    sent_.payload += sent;
    return sent;
  }
  if (SSL_get_error(ssl_, sent) == kWantsWrite) return failed_with(write_errno_);
  if (!end_) throw_error("tls_failed", take_error());
  ERR_clear_error();
  return failed_with(EPIPE);
}

ssize_t TlsStream::receive(void* data, std::size_t size, int flags) {
  if (!established_) {
    if (const int code = advance_handshake()) return failed_with(code);
    flags = MSG_DONTWAIT;  // a send may be waiting for the handshake
  }
  read_flags_ = flags;
  may_read_ = true;
  std::size_t total = 0;
  // SSL_read gives one record, and one read of the socket may have brought several.
  for (bool more = !end_; more && total < size; more = holds_input_) {
    const int got = SSL_read(ssl_, static_cast<char*>(data) + total, static_cast<int>(size - total));
    holds_input_ = got > 0 && SSL_has_pending(ssl_) != 0;
    if (got > 0) {
      total += got;
      may_read_ = false;
    } else if (const int error = SSL_get_error(ssl_, got); error == kClosedByPeer) {
      end_ = 0;
    } else if (error != kWantsRead && error != kWantsWrite) {
      may_say_goodbye_ = false;
      const std::string reason = take_error();
      throw_if(hop_.connects || has_received_, "tls_failed", reason);
      end_ = ECONNRESET;  // a stray
    }
  }
  if (total > 0) {
    has_received_ = true;
    sent_at_last_input_ = sent_;
    return static_cast<ssize_t>(total);
  }
  return end_ == 0 ? 0 : failed_with(end_.value_or(EAGAIN));
}

void TlsStream::say_goodbye() {
  if (!std::exchange(may_say_goodbye_, false)) return;
  may_read_ = false;
  if (SSL_shutdown(ssl_) < 0) ERR_clear_error();
}

// It is exact at the point that matters: whether any byte has arrived that was sent after the last input.
std::uint64_t TlsStream::payload_acked(std::uint64_t bytes_acked) const {
  if (!established_ || bytes_acked == 0) return 0;
  const std::uint64_t syn_and_earlier = 1 + sent_at_last_input_.wire;
  return 1 + sent_at_last_input_.payload + (std::max(bytes_acked, syn_and_earlier) - syn_and_earlier);
}

}  // namespace socklab
