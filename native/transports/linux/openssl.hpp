// The part of OpenSSL's interface that is the same in 1.1.1 and 3, from the host's own library.
// The build needs none of its headers.
#pragma once

#include <cstdint>
#include <string>

namespace socklab::openssl {

struct Bio;
struct BioMethod;
struct Certificate;
struct Cipher;
struct Context;
struct Key;
struct Method;
struct Session;
struct Ssl;
struct Store;
struct VerifyParameters;

// Commands of SSL_CTX_ctrl, SSL_ctrl and BIO_ctrl.
constexpr int kSetMode = 33, kSetReadAhead = 41, kSetCacheMode = 44, kSetServerName = 55, kAddToChain = 89,
              kSetAutomaticDh = 118, kSetLeastVersion = 123, kSetMostVersion = 124, kFlush = 11;
constexpr int kTls12 = 0x303, kTls13 = 0x304;
constexpr long kMovingWriteBuffer = 2;
constexpr long kCacheOff = 0, kCacheInCallback = 0x201;
constexpr std::uint64_t kNoTickets = 0x4000, kNoRenegotiation = 0x40000000;
constexpr int kVerifyPeer = 1, kRequireCertificate = 2;
constexpr unsigned long kPartialChain = 0x80000;
constexpr long kWrongName = 62, kWrongAddress = 64;
constexpr int kWantsRead = 2, kWantsWrite = 3, kClosedByPeer = 6;
constexpr int kBothShutDown = 3;
constexpr int kOwnBioType = 0x480, kRetryRead = 0x9, kRetryWrite = 0xa, kRetryFlags = 0xf;

// One line a function: its result, its name, its parameters.
#define SOCKLAB_OPENSSL(X)                                                         \
  X(const char*, OpenSSL_version, int)                                             \
  X(unsigned long, ERR_get_error)                                                  \
  X(void, ERR_clear_error)                                                         \
  X(const char*, ERR_reason_error_string, unsigned long)                           \
  X(BioMethod*, BIO_meth_new, int, const char*)                                    \
  X(int, BIO_meth_set_read, BioMethod*, int (*)(Bio*, char*, int))                 \
  X(int, BIO_meth_set_write, BioMethod*, int (*)(Bio*, const char*, int))          \
  X(int, BIO_meth_set_ctrl, BioMethod*, long (*)(Bio*, int, long, void*))          \
  X(Bio*, BIO_new, const BioMethod*)                                               \
  X(Bio*, BIO_new_mem_buf, const void*, int)                                       \
  X(int, BIO_free, Bio*)                                                           \
  X(void, BIO_set_data, Bio*, void*)                                               \
  X(void*, BIO_get_data, Bio*)                                                     \
  X(void, BIO_set_init, Bio*, int)                                                 \
  X(void, BIO_set_flags, Bio*, int)                                                \
  X(void, BIO_clear_flags, Bio*, int)                                              \
  X(Certificate*, PEM_read_bio_X509, Bio*, void*, void*, void*)                    \
  X(Key*, PEM_read_bio_PrivateKey, Bio*, void*, void*, void*)                      \
  X(void, X509_free, Certificate*)                                                 \
  X(void, EVP_PKEY_free, Key*)                                                     \
  X(int, X509_STORE_add_cert, Store*, Certificate*)                                \
  X(int, X509_VERIFY_PARAM_set_flags, VerifyParameters*, unsigned long)            \
  X(int, X509_VERIFY_PARAM_set1_host, VerifyParameters*, const char*, std::size_t) \
  X(int, X509_VERIFY_PARAM_set1_ip_asc, VerifyParameters*, const char*)            \
  X(const char*, X509_verify_cert_error_string, long)                              \
  X(const Method*, TLS_method)                                                     \
  X(Context*, SSL_CTX_new, const Method*)                                          \
  X(void, SSL_CTX_free, Context*)                                                  \
  X(long, SSL_CTX_ctrl, Context*, int, long, void*)                                \
  X(std::uint64_t, SSL_CTX_set_options, Context*, std::uint64_t)                   \
  X(int, SSL_CTX_set_cipher_list, Context*, const char*)                           \
  X(int, SSL_CTX_set_ciphersuites, Context*, const char*)                          \
  X(int, SSL_CTX_set_num_tickets, Context*, std::size_t)                           \
  X(int, SSL_CTX_set_session_id_context, Context*, const void*, unsigned)          \
  X(void, SSL_CTX_sess_set_new_cb, Context*, int (*)(Ssl*, Session*))              \
  X(void, SSL_CTX_set_default_read_buffer_len, Context*, std::size_t)              \
  X(void, SSL_CTX_set_verify, Context*, int, void*)                                \
  X(int, SSL_CTX_set_default_verify_paths, Context*)                               \
  X(Store*, SSL_CTX_get_cert_store, const Context*)                                \
  X(VerifyParameters*, SSL_CTX_get0_param, Context*)                               \
  X(int, SSL_CTX_use_certificate, Context*, Certificate*)                          \
  X(int, SSL_CTX_use_PrivateKey, Context*, Key*)                                   \
  X(Ssl*, SSL_new, Context*)                                                       \
  X(void, SSL_free, Ssl*)                                                          \
  X(long, SSL_ctrl, Ssl*, int, long, const void*)                                  \
  X(int, SSL_set_ex_data, Ssl*, int, void*)                                        \
  X(void*, SSL_get_ex_data, const Ssl*, int)                                       \
  X(void, SSL_set_bio, Ssl*, Bio*, Bio*)                                           \
  X(void, SSL_set_connect_state, Ssl*)                                             \
  X(void, SSL_set_accept_state, Ssl*)                                              \
  X(int, SSL_set_session, Ssl*, Session*)                                          \
  X(int, SSL_do_handshake, Ssl*)                                                   \
  X(int, SSL_read, Ssl*, void*, int)                                               \
  X(int, SSL_write, Ssl*, const void*, int)                                        \
  X(int, SSL_has_pending, const Ssl*)                                              \
  X(int, SSL_get_error, const Ssl*, int)                                           \
  X(int, SSL_shutdown, Ssl*)                                                       \
  X(void, SSL_set_shutdown, Ssl*, int)                                             \
  X(long, SSL_get_verify_result, const Ssl*)                                       \
  X(int, SSL_session_reused, const Ssl*)                                           \
  X(const char*, SSL_get_version, const Ssl*)                                      \
  X(const Cipher*, SSL_get_current_cipher, const Ssl*)                             \
  X(const char*, SSL_CIPHER_get_name, const Cipher*)                               \
  X(Session*, SSL_SESSION_dup, const Session*)                                     \
  X(void, SSL_SESSION_free, Session*)

// NOLINTBEGIN(readability-identifier-naming,bugprone-macro-parentheses): the names are OpenSSL's
#define SOCKLAB_DECLARE(Result, name, ...) inline Result (*name)(__VA_ARGS__) = nullptr;
SOCKLAB_OPENSSL(SOCKLAB_DECLARE)
#undef SOCKLAB_DECLARE
// NOLINTEND(readability-identifier-naming,bugprone-macro-parentheses)

// Fills in the functions above, or throws. Called before any thread uses them.
void load();
// The first reason in this thread's queue of errors, which it empties.
std::string take_error();

}  // namespace socklab::openssl
