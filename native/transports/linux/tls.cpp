// What the TLS connections of one end have in common: their settings, and the sessions that can be resumed.
#include "transports/tls.hpp"

#include <deque>
#include <mutex>
#include <nlohmann/json.hpp>
#include <set>

#include "transports/linux/tls_stream.hpp"

namespace socklab {

using namespace openssl;  // NOLINT(google-build-using-namespace)

namespace {

template <class Object>
using Owned = std::unique_ptr<Object, void (*)(Object*)>;

// The certificates or the keys in a text.
template <class Object>
std::vector<Owned<Object>> read_pem(const std::string& text, Object* (*read)(Bio*, void*, void*, void*),
                                    void (*release)(Object*)) {
  const Owned<Bio> bio(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())),
                       [](Bio* used) { BIO_free(used); });
  std::vector<Owned<Object>> objects;
  while (Object* object = read(bio.get(), nullptr, nullptr, nullptr)) objects.emplace_back(object, release);
  if (objects.empty()) throw_error("tls_file", take_error());
  ERR_clear_error();  // the end of the text counts as one
  return objects;
}

// A server may take a ticket of TLS 1.3 only once, and sends another on each connection. So the newest
// session is used first, and only the last one is used again.
class Sessions {
 public:
  // OpenSSL spoils the session of a connection as it uses it, so only copies are kept and given out.
  void keep(const Session* session) {
    constexpr std::size_t kMost = 1024;
    Owned<Session> copy(SSL_SESSION_dup(session), SSL_SESSION_free);
    const std::scoped_lock lock(mutex_);
    if (copy) kept_.push_back(std::move(copy));
    if (kept_.size() > kMost) kept_.pop_front();
  }

  void offer(Ssl* ssl) {
    const std::scoped_lock lock(mutex_);
    if (kept_.empty()) return;
    SSL_set_session(ssl, Owned<Session>(SSL_SESSION_dup(kept_.back().get()), SSL_SESSION_free).get());
    if (kept_.size() > 1) kept_.pop_back();
  }

 private:
  std::mutex mutex_;
  std::deque<Owned<Session>> kept_;
};

class OpenSslTls final : public Tls {
 public:
  OpenSslTls(const Hop& hop, const TlsSettings& settings) : hop_(hop), settings_(settings) {
    if (!context_) throw_error("tls_no_library", take_error());
    choose_protocol();
    choose_buffering();
    choose_resumption();
    if (!settings_.cert.empty()) present_certificate();
    if (hop_.connects) expect_name();
    if (settings_.verify) verify_peer();
  }

  void secure(Socket& socket) override {
    Ssl* ssl = SSL_new(context_.get());
    if (ssl == nullptr) throw_error("tls_failed", take_error());
    (hop_.connects ? SSL_set_connect_state : SSL_set_accept_state)(ssl);
    SSL_set_ex_data(ssl, 0, &sessions_);
    if (sends_name_) SSL_ctrl(ssl, kSetServerName, 0, settings_.server_name.c_str());
    if (hop_.connects && settings_.resume) sessions_.offer(ssl);
    TlsStream::attach(socket, ssl, hop_, on_handshake_);
  }

  bool shake_hands(const Socket& socket) override {
    TlsStream& stream = TlsStream::of(socket.handle());
    const Nanos limit_ns = os::now_ns() + hop_.settings.stall_timeout_ns;
    while (true) {
      const int code = stream.advance_handshake();
      if (code == 0 || code == ECONNREFUSED) return code == 0;
      if (code != EAGAIN) fail("the TLS handshake", code);
      const Nanos left_ns = limit_ns - os::now_ns();
      throw_if(left_ns <= 0 || !socket.await(stream.awaits_input() ? POLLIN : POLLOUT, left_ns), "tls_silent",
               hop_.settings.stall_timeout_ns / kMillisecond);
    }
  }

  [[nodiscard]] bool was_resumed(const Socket& socket) const override {
    return SSL_session_reused(TlsStream::of(socket.handle()).ssl()) != 0;
  }

  void await_close(const Socket& socket, Nanos max_wait_ns) const override {
    TlsStream& stream = TlsStream::of(socket.handle());
    const Nanos limit_ns = os::now_ns() + max_wait_ns;
    for (std::byte unasked{}; socket.await(POLLIN, limit_ns - os::now_ns());) {
      if (stream.receive(&unasked, 1, MSG_DONTWAIT) >= 0 || !would_block(errno)) break;
      if (os::now_ns() > limit_ns) return;
    }
    // Some servers close only when their close_notify is answered. One that has closed would reset instead.
    pollfd entry{socket.handle(), POLLRDHUP, 0};
    if (system_calls().poll(&entry, 1, 0) == 0) stream.say_goodbye();
  }

  [[nodiscard]] Json evidence() const override {
    const std::scoped_lock lock(mutex_);
    return {{"library", OpenSSL_version(0)},
            {"versions", versions_},
            {"ciphers", ciphers_},
            {"handshakes", handshakes_},
            {"resumed", resumed_}};
  }

 private:
  long control(int command, long number, void* pointer = nullptr) const {
    return SSL_CTX_ctrl(context_.get(), command, number, pointer);
  }

  void choose_protocol() const {
    const bool only_13 = settings_.version == "1.3";
    control(kSetLeastVersion, only_13 ? kTls13 : kTls12);
    control(kSetMostVersion, settings_.version == "1.2" ? kTls12 : kTls13);
    control(kSetAutomaticDh, 1);
    SSL_CTX_set_options(context_.get(), kNoRenegotiation);
    if (settings_.cipher.empty()) return;
    const auto choose = only_13 ? SSL_CTX_set_ciphersuites : SSL_CTX_set_cipher_list;
    throw_if(choose(context_.get(), settings_.cipher.c_str()) != 1, "tls_cipher", OpenSSL_version(0),
             settings_.cipher);
  }

  // Without reading ahead, each record takes one system call for its header and one for the rest.
  void choose_buffering() const {
    constexpr std::size_t kMostLargeBuffers = 256;
    control(kSetReadAhead, 1);
    control(kSetMode, kMovingWriteBuffer);
    const std::size_t flows = std::size_t{hop_.settings.flows} * (hop_.connects ? 1 : hop_.senders);
    if (!hop_.settings.traits.connection_per_request && flows <= kMostLargeBuffers)
      SSL_CTX_set_default_read_buffer_len(context_.get(), 66 << 10);
  }

  void choose_resumption() const {
    control(kSetCacheMode, hop_.connects && settings_.resume ? kCacheInCallback : kCacheOff);
    if (hop_.connects) {
      // In TLS 1.3 this is called when a ticket is read, which is after the handshake.
      SSL_CTX_sess_set_new_cb(context_.get(), [](Ssl* ssl, Session* session) {
        static_cast<Sessions*>(SSL_get_ex_data(ssl, 0))->keep(session);
        return 0;
      });
      return;
    }
    SSL_CTX_set_session_id_context(context_.get(), &hop_.token, sizeof hop_.token);
    SSL_CTX_set_num_tickets(context_.get(), settings_.resume ? 1 : 0);
    if (!settings_.resume) SSL_CTX_set_options(context_.get(), kNoTickets);
  }

  void present_certificate() const {
    const auto chain = read_pem(settings_.cert, PEM_read_bio_X509, X509_free);
    const auto keys = read_pem(settings_.key, PEM_read_bio_PrivateKey, EVP_PKEY_free);
    bool taken = SSL_CTX_use_certificate(context_.get(), chain[0].get()) == 1 &&
                 SSL_CTX_use_PrivateKey(context_.get(), keys[0].get()) == 1;
    for (std::size_t i = 1; taken && i < chain.size(); ++i)
      taken = control(kAddToChain, 1, chain[i].get()) == 1;
    if (!taken) throw_error("tls_file", take_error());
  }

  // An address is checked like a name, but is never sent as one (RFC 6066, section 3).
  void expect_name() {
    VerifyParameters* parameters = SSL_CTX_get0_param(context_.get());
    const std::string& name = settings_.server_name;
    sends_name_ = X509_VERIFY_PARAM_set1_ip_asc(parameters, name.c_str()) != 1;
    if (name.empty() ||
        (sends_name_ && X509_VERIFY_PARAM_set1_host(parameters, name.data(), name.size()) != 1))
      throw_error("tls_name", take_error(), name);
    ERR_clear_error();
  }

  void verify_peer() const {
    SSL_CTX_set_verify(context_.get(), kVerifyPeer | kRequireCertificate, nullptr);
    if (settings_.ca.empty()) {
      if (SSL_CTX_set_default_verify_paths(context_.get()) != 1) throw_error("tls_file", take_error());
      return;
    }
    // What the user names is trusted, even if it is not a root.
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context_.get()), kPartialChain);
    for (const auto& trusted : read_pem(settings_.ca, PEM_read_bio_X509, X509_free)) {
      if (X509_STORE_add_cert(SSL_CTX_get_cert_store(context_.get()), trusted.get()) != 1)
        throw_error("tls_file", take_error());
    }
  }

  void note_handshake(const Ssl* ssl) {
    const std::scoped_lock lock(mutex_);
    versions_.insert(SSL_get_version(ssl));
    ciphers_.insert(SSL_CIPHER_get_name(SSL_get_current_cipher(ssl)));
    ++handshakes_;
    resumed_ += SSL_session_reused(ssl) != 0 ? 1 : 0;
  }

  const Hop& hop_;
  const TlsSettings& settings_;
  Owned<Context> context_{SSL_CTX_new(TLS_method()), SSL_CTX_free};
  bool sends_name_ = false;
  Sessions sessions_;
  TlsStream::OnHandshake on_handshake_ = [this](const Ssl* ssl) { note_handshake(ssl); };

  mutable std::mutex mutex_;             // guards what follows
  std::set<std::string_view> versions_;  // these texts are the library's constants
  std::set<std::string_view> ciphers_;
  std::uint64_t handshakes_ = 0;
  std::uint64_t resumed_ = 0;
};

}  // namespace

std::unique_ptr<Tls> make_tls(const Hop& hop) {
  if (!hop.tls) return nullptr;
  load();
  return std::make_unique<OpenSslTls>(hop, *hop.tls);
}

}  // namespace socklab
