// Sockets, behind a table of calls, so that one engine serves the kernel and its look-alikes.
#pragma once

#include "platform/errors.hpp"
#include "platform/os.hpp"
#include "system_sockets.hpp"

namespace socklab {

// An IPv4, IPv6 or abstract Unix address.
struct Address {
  alignas(sockaddr_in6) std::array<char, 32> bytes{};
  socklen_t length = sizeof bytes;

  // A numeric address; an IPv6 one may end in %interface, by name or by number.
  static Address parse(const std::string& host, int port);
  [[nodiscard]] sockaddr* get() { return reinterpret_cast<sockaddr*>(bytes.data()); }
  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(bytes.data()); }
  [[nodiscard]] int family() const { return get()->sa_family; }
  [[nodiscard]] bool is_ip() const { return family() == AF_INET || family() == AF_INET6; }
  [[nodiscard]] std::span<const char> octets() const;
  // The index of the interface that an IPv6 address is scoped to, or 0.
  [[nodiscard]] std::uint32_t scope() const;
  [[nodiscard]] std::string host() const;
  [[nodiscard]] int port() const;
  [[nodiscard]] std::string text() const;
};

// The index of the interface that holds this address, or 0.
unsigned interface_of(const Address& address);

// From <rdma/rsocket.h>, which the build does not need.
constexpr int kSolRdma = 0x10000, kRdmaSendQueue = 0, kRdmaReceiveQueue = 1, kRdmaInline = 2;

// What a layer between the calls and the kernel's socket, such as TLS, knows and the kernel does not.
struct SocketLayer {
  // A receive may have something to give, even if the kernel has nothing.
  bool (*holds_input)(int);
  // A send that would block goes on when input comes, and not when there is room.
  bool (*send_awaits_input)(int);
  // TCP's `bytes_acked`, without the layer's own bytes.
  std::uint64_t (*payload_acked)(int, std::uint64_t);
};

// POSIX's socket calls: -1 and errno on failure.
struct SocketCalls {
  int (*socket)(int, int, int);
  int (*bind)(int, const sockaddr*, socklen_t);
  int (*listen)(int, int);
  int (*accept)(int, sockaddr*, socklen_t*);
  int (*connect)(int, const sockaddr*, socklen_t);
  int (*shutdown)(int, int);
  int (*close)(int);
  int (*getsockname)(int, sockaddr*, socklen_t*);
  int (*setsockopt)(int, int, int, const void*, socklen_t);
  int (*getsockopt)(int, int, int, void*, socklen_t*);
  ssize_t (*sendto)(int, const void*, std::size_t, int, const sockaddr*, socklen_t);
  ssize_t (*recvfrom)(int, void*, std::size_t, int, sockaddr*, socklen_t*);
  int (*poll)(pollfd*, std::size_t, Nanos max_wait_ns);
  int (*set_blocking)(int, bool);
  // Bounds a blocking receive. Null where that cannot be done: the engine then sleeps in poll.
  int (*set_receive_timeout)(int, Nanos);
  // The handles are the kernel's own, so that epoll, io_uring and the batched calls take them.
  bool kernel;
  // A library may stand in for the kernel. It may then poll through a signal, and have threads of its own.
  bool preloaded = false;
  bool rsockets = false;               // they are meant to be rsockets, which have options of their own
  const SocketLayer* layer = nullptr;  // with one, all bytes must go through `sendto` and `recvfrom`
};

const SocketCalls& system_calls();

// Owns a socket.
class Socket {
 public:
  Socket() = default;
  Socket(const SocketCalls& calls, int handle) : calls_(&calls), handle_(handle) {}
  Socket(Socket&& other) noexcept : calls_(other.calls_), handle_(std::exchange(other.handle_, -1)) {}
  Socket& operator=(Socket&& other) noexcept {
    std::swap(calls_, other.calls_);
    std::swap(handle_, other.handle_);
    return *this;
  }

  ~Socket() {
    if (handle_ >= 0) calls_->close(handle_);
  }

  [[nodiscard]] int handle() const { return handle_; }
  [[nodiscard]] const SocketCalls& calls() const { return *calls_; }
  void call_through(const SocketCalls& calls) { calls_ = &calls; }
  explicit operator bool() const { return handle_ >= 0; }

  ssize_t send(const void* data, std::size_t size, int flags, const Address* to = nullptr) const {
    return to != nullptr ? calls_->sendto(handle_, data, size, flags, to->get(), to->length)
                         : calls_->sendto(handle_, data, size, flags, nullptr, 0);
  }
  ssize_t receive(void* data, std::size_t size, int flags, Address* from = nullptr) const {
    if (from == nullptr) return calls_->recvfrom(handle_, data, size, flags, nullptr, nullptr);
    from->length = sizeof from->bytes;
    return calls_->recvfrom(handle_, data, size, flags, from->get(), &from->length);
  }
  // True once one of the events, an error or the end of the stream has come.
  [[nodiscard]] bool await(short events, Nanos max_wait_ns) const {
    pollfd entry{};
    entry.fd = handle_;
    entry.events = events;
    return calls_->poll(&entry, 1, max_wait_ns) > 0;
  }
  void set_blocking(bool blocking) const { checked(calls_->set_blocking(handle_, blocking), "fcntl"); }

  void finish_sending() const { checked(calls_->shutdown(handle_, SHUT_WR), "shutdown"); }

  // It fails only if the connection has ended already.
  void finish_both_ways() const { calls_->shutdown(handle_, SHUT_RDWR); }

  template <class Value>
  [[nodiscard]] bool set(int level, int option, const Value& value) const {
    return calls_->setsockopt(handle_, level, option, &value, sizeof value) == 0;
  }
  template <class Value = int>
  [[nodiscard]] std::optional<Value> get(int level, int option) const {
    Value value{};
    socklen_t length = sizeof value;
    if (calls_->getsockopt(handle_, level, option, &value, &length) < 0) return std::nullopt;
    return value;
  }
  [[nodiscard]] Address local_address() const {
    Address address;
    checked(calls_->getsockname(handle_, address.get(), &address.length), "getsockname");
    return address;
  }

 private:
  const SocketCalls* calls_ = nullptr;
  int handle_ = -1;
};

// The call did nothing, and is worth repeating.
inline bool would_block(int code) { return code == EAGAIN || code == EINTR; }

inline bool was_reset(int code) { return code == ECONNRESET || code == EPIPE || code == ECONNABORTED; }

// On a datagram socket: this datagram, or an earlier one, was refused. The socket stays usable.
// EMSGSIZE is a router's report that the path's MTU is smaller, after which the kernel sends fragments.
inline bool datagram_refused(int code) {
  return code == ENOBUFS || code == EPERM || code == ECONNREFUSED || code == EHOSTUNREACH ||
         code == ENETUNREACH || code == EMSGSIZE;
}

struct TcpState {
  std::uint64_t retransmits = 0;
  std::uint64_t segments_sent = 0;
  std::uint64_t data_segments_sent = 0;
  std::uint64_t cwnd_bytes = 0;
  Nanos srtt_ns = 0;
  Nanos min_rtt_ns = 0;  // 0 until a round trip has been seen
  std::uint64_t bytes_acked = 0;
  // How long there was data to send, and for how much of that the peer's window or the send buffer was full.
  Nanos busy_ns = 0;
  Nanos receive_window_ns = 0;
  Nanos send_buffer_ns = 0;
};
// What the kernel's TCP knows of this socket; nothing for another kind.
std::optional<TcpState> tcp_state(const Socket& socket);
// The same, with `bytes_acked` in the bytes that were given to send().
inline std::optional<TcpState> payload_tcp_state(const Socket& socket) {
  std::optional<TcpState> state = tcp_state(socket);
  if (const SocketLayer* layer = socket.calls().layer; state && layer != nullptr)
    state->bytes_acked = layer->payload_acked(socket.handle(), state->bytes_acked);
  return state;
}
// How many buffers the kernel has dropped for want of room in this socket, where it says.
std::optional<std::uint64_t> receive_drops(const Socket& socket);
// The memory of the packets that this socket has sent and that have not left the host, where the kernel says.
std::optional<std::uint64_t> send_queue_bytes(const Socket& socket);

// The route to `peer` from the address `own`, or if that is empty from the address that the system picks.
// It has "source", "interface_address" (one of the outgoing interface's, the source if it can be), and where
// the system tells them "interface", "mtu" (of the path, as far as it is known) and "gateway". Null if there
// is no route.
Json find_route(const std::string& own, const Address& peer);

// Whether no interface has this address, in the cases that bind() would let pass.
bool is_foreign(const Address& address);

// Makes a stream socket that binds port 0 take its port only when it connects, as an unbound one does. A
// port can then serve several peers, and is reused after TIME_WAIT as usual. Not every kind of socket can.
void defer_port(const Socket& socket);

}  // namespace socklab
