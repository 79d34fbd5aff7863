#include <future>
#include <nlohmann/json.hpp>

#include "transports/socket_options.hpp"
#include "transports/stream_sockets.hpp"

namespace socklab {
namespace {

// Connects many flows side by side, as fast as the path and the listener take them.
//
// Calls `attempt(id)` for each id below `count`, from several threads if the path is long. Each attempt
// blocks, which suits every kind of socket. It returns 0 or an errno, and the first errno ends the work and
// is returned. An attempt that timed out while others succeeded is made again.
int connect_all(std::uint32_t count, const auto& attempt) {
  using std::chrono::nanoseconds;
  constexpr std::size_t kMostThreads = 512;
  std::atomic<std::uint32_t> next = 0;
  std::atomic<std::uint32_t> connected = 0;
  std::atomic<int> failure = 0;
  std::atomic<Nanos> round_trip_ns = kForever;
  const auto connect_next = [&] {
    const std::uint32_t id = next++;
    if (id >= count) return false;
    while (failure == 0) {
      const std::uint32_t before = connected;
      const Nanos began_ns = os::now_ns();
      if (const int code = attempt(id); code == 0) {
        round_trip_ns = std::min<Nanos>(round_trip_ns, os::now_ns() - began_ns);
        ++connected;
        return true;
      } else if (code != ETIMEDOUT || connected == before) {
        failure = code;
      }
    }
    return false;
  };

  // One at a time, if that takes less than a second.
  while (connect_next() && round_trip_ns * (count - next) < kSecond) {
  }

  // Threads start a millisecond apart, since a burst would overflow a slow link's queue or a short accept
  // queue. Their number doubles after each round trip in which most of them connected a flow.
  std::vector<std::future<void>> threads;
  for (std::size_t wanted = 16; next < count && failure == 0;) {
    while (threads.size() < wanted && next < count) {
      threads.push_back(std::async(std::launch::async, [&] {
        while (connect_next()) {
        }
      }));
      std::this_thread::sleep_for(nanoseconds(kMillisecond));
    }
    const std::uint32_t before = connected;
    if (threads.empty() || threads[0].wait_for(nanoseconds(round_trip_ns)) == std::future_status::ready)
      break;
    if (std::size_t{connected - before} * 3 > wanted * 2) wanted = std::min(2 * wanted, kMostThreads);
  }
  for (std::future<void>& thread : threads) thread.get();
  return failure;
}

}  // namespace

Socket StreamSockets::open(int family) const {
  Socket socket = open_socket(calls(), family, SOCK_STREAM, hop().settings);
  socket.set_blocking(false);
  return socket;
}

Address StreamSockets::listening_address() const {
  return Address::parse(hop().address, hop().settings.port);
}

Address StreamSockets::peer_address() const { return Address::parse(hop().peer.address, hop().peer.port); }

ListenAddress StreamSockets::listen() {
  constexpr int kBacklog = 65535;  // the system cuts it to its own limit
  const Address address = listening_address();
  listener_ = open(address.family());
  // The last trial's connections to a fixed port may still be in TIME_WAIT.
  if (hop().settings.port != 0 && !listener_.set(SOL_SOCKET, SO_REUSEADDR, 1)) fail("SO_REUSEADDR", errno);
  const Address bound = bind_socket(listener_, address);
  checked(calls().listen(listener_.handle(), kBacklog), "listen");
  return {hop().address, address.family() == AF_UNIX ? 0 : bound.port()};
}

void StreamSockets::accept() {
  if (!persistent_flows()) return;
  const std::uint32_t each = hop().settings.flows;
  const int family = listening_address().family();
  std::vector<Socket> sockets(std::size_t{hop().senders} * each);
  Acceptor acceptor(*this);
  for (std::size_t missing = sockets.size(); missing > 0;) {
    auto connection = acceptor.accept_next(kSecond);
    if (!connection || connection->header.sender >= hop().senders || connection->header.flow >= each)
      continue;
    Socket& place = sockets[(std::size_t{connection->header.sender} * each) + connection->header.flow];
    if (place) continue;
    place = std::move(connection->socket);
    if (connection->header.sender == 0) set_peer(connection->from);
    if (family == AF_UNIX) set_options(place, family, hop().settings);  // TCP's sockets inherit theirs
    set_options(place, family, hop().settings, SetWhen::kAfterOpening);
    --missing;
  }
  strays_ = acceptor.strays();
  if (!keeps_listening()) listener_ = Socket();
  for (std::size_t i = 0; i < sockets.size(); ++i) adopt(add_flow(std::move(sockets[i]), i / each, i % each));
}

void StreamSockets::connect() {
  set_peer(peer_address());
  source_ = source_address(hop());
  if (!persistent_flows()) return;
  for (std::uint32_t id = 0; id < hop().settings.flows; ++id) add_flow(Socket(), hop().index, id);
  const int code =
      connect_all(hop().settings.flows, [&](std::uint32_t id) { return open_flow(flows()[id]); });
  if (code != 0) fail_to_reach(code);
  for (Flow& flow : flows()) adopt(flow);
}

int StreamSockets::open_flow(Flow& flow) const {
  flow.socket = open_client();
  if (const int code = reach(flow.socket)) return code;
  if (tls_) {
    tls_->secure(flow.socket);
    throw_if(!tls_->shake_hands(flow.socket), "tls_closed");
  }
  const Header opening{hop().token, flow.id, flow.sender, 0, 0};
  if (!hop().settings.has_server() && flow.socket.send(&opening, sizeof opening, 0) != sizeof opening)
    return errno != 0 ? errno : EIO;
  set_options(flow.socket, peer().family(), hop().settings, SetWhen::kAfterOpening);
  return 0;
}

bool StreamSockets::reopen(Flow& flow) const {
  Socket socket = open_client();
  int code = 0;
  if (!kSendsWhileConnecting || !socket) {
    code = reach(socket);
  } else if (calls().connect(socket.handle(), peer().get(), peer().length) < 0 && errno != EINPROGRESS) {
    code = errno;
  }
  if (code == ECONNREFUSED) return false;
  if (code != 0) fail_to_reach(code);
  set_options(socket, peer().family(), hop().settings, SetWhen::kAfterOpening);
  if (tls_) tls_->secure(socket);
  retire(flow.socket);
  const std::scoped_lock lock(replacing_sockets);
  flow.socket = std::move(socket);
  return true;
}

Socket StreamSockets::open_client() const {
  Socket socket = open(peer().family());
  if (!source_) return socket;
  defer_port(socket);
  if (calls().bind(socket.handle(), source_->get(), source_->length) == 0) return socket;
  if (errno != EADDRINUSE && errno != ENOBUFS) fail_to_bind(*source_, errno);
  return {};
}

int StreamSockets::reach(const Socket& socket) const {
  if (!socket) return EADDRNOTAVAIL;
  const Nanos limit_ns = os::now_ns() + hop().settings.stall_timeout_ns;
  while (calls().connect(socket.handle(), peer().get(), peer().length) < 0) {
    if (errno == EINPROGRESS) {
      if (!socket.await(POLLOUT, hop().settings.stall_timeout_ns)) return ETIMEDOUT;
      return socket.get(SOL_SOCKET, SO_ERROR).value_or(EIO);
    }
    // A Unix socket says EAGAIN while the listener's backlog is full.
    if (errno != EAGAIN || os::now_ns() > limit_ns) return errno;
    std::this_thread::yield();
  }
  return 0;
}

void StreamSockets::fail_to_reach(int code) const {
  throw_if(code == EADDRNOTAVAIL, "out_of_ports", Errno{code});
  throw_if(code == ECONNREFUSED && hop().settings.has_server(), "not_listening", peer().text(), Errno{code});
  throw_error("unreachable", peer().text(), Errno{code});
}

Json StreamSockets::options() const {
  if (persistent_flows()) return Transport::options();
  return listener_ ? read_options(listener_, hop().settings)
                   : read_options(open(peer().family()), hop().settings);
}

Json StreamSockets::evidence() const {
  Json evidence = Transport::evidence();
  evidence["strays"] = strays_;
  if (tls_) evidence["tls"] = tls_->evidence();
  TcpState sum;
  for (const Flow& flow : flows()) {
    const auto state = tcp_state(flow.socket);
    if (!state) return evidence;
    sum.segments_sent += state->segments_sent;
    sum.data_segments_sent += state->data_segments_sent;
    sum.retransmits += state->retransmits;
    sum.bytes_acked += state->bytes_acked;
    sum.busy_ns += state->busy_ns;
    sum.receive_window_ns += state->receive_window_ns;
    sum.send_buffer_ns += state->send_buffer_ns;
  }
  if (flows().empty()) return evidence;
  evidence.update({{"segments_sent", sum.segments_sent},
                   {"data_segments_sent", sum.data_segments_sent},
                   {"retransmits", sum.retransmits}});
  evidence["tcp_totals"] = {{"flows", flows().size()},
                            {"bytes_acked", sum.bytes_acked},
                            {"busy_ns", sum.busy_ns},
                            {"receive_window_ns", sum.receive_window_ns},
                            {"send_buffer_ns", sum.send_buffer_ns}};
  return evidence;
}

void Acceptor::sleep_in_accept(Nanos max_wait_ns) {
  const Socket& listener = transport_.listener();
  const SocketCalls& calls = listener.calls();
  sleeps_in_accept_ =
      calls.kernel && !calls.rsockets && !calls.preloaded && calls.set_receive_timeout != nullptr;
  if (!sleeps_in_accept_) return;
  checked(calls.set_receive_timeout(listener.handle(), max_wait_ns), "SO_RCVTIMEO");
  listener.set_blocking(true);
}

std::optional<Acceptor::Connection> Acceptor::accept_next(Nanos max_wait_ns) {
  if (sleeps_in_accept_ && waiting_.empty()) return accept_one();
  const Socket& listener = transport_.listener();
  entries_.resize(waiting_.size() + 1);
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    entries_[i].fd = i < waiting_.size() ? waiting_[i].socket.handle() : listener.handle();
    entries_[i].events = POLLIN;
  }
  if (listener.calls().poll(entries_.data(), entries_.size(), max_wait_ns) <= 0) return std::nullopt;

  std::optional<Connection> admitted;
  for (std::size_t i = 0; i < waiting_.size() && !admitted; ++i) {
    if (entries_[i].revents != 0 && read_header(waiting_[i])) admitted = std::move(waiting_[i]);
  }
  std::erase_if(waiting_, [](const Connection& connection) { return !connection.socket; });
  if (admitted || entries_.back().revents == 0) return admitted;
  return accept_one();
}

std::optional<Acceptor::Connection> Acceptor::accept_one() {
  // Every flow of the trial may be waiting for its header at once, and there is room for strays besides.
  const Hop& hop = transport_.hop();
  const std::size_t most_waiting = (std::size_t{hop.senders} * hop.settings.flows) + 512;
  const Socket& listener = transport_.listener();
  Connection connection;
  connection.socket =
      Socket(listener.calls(),
             listener.calls().accept(listener.handle(), connection.from.get(), &connection.from.length));
  if (!connection.socket) {
    if (!would_block(errno) && errno != ECONNABORTED) fail("accept", errno);
    return std::nullopt;
  }
  if (Tls* tls = transport_.tls()) tls->secure(connection.socket);
  if (read_header(connection)) return connection;
  if (waiting_.size() == most_waiting) {
    waiting_.erase(waiting_.begin());
    ++strays_;
  }
  if (connection.socket) waiting_.push_back(std::move(connection));
  return std::nullopt;
}

bool Acceptor::read_header(Connection& connection) {
  auto* header = reinterpret_cast<std::byte*>(&connection.header);
  const ssize_t size =
      connection.socket.receive(header + connection.read, sizeof(Header) - connection.read, MSG_DONTWAIT);
  if (size < 0 && would_block(errno)) return false;
  connection.read += std::max<ssize_t>(size, 0);
  if (size > 0 && connection.read < sizeof(Header)) return false;
  if (size > 0 && connection.header.token == transport_.hop().token) return true;
  connection.socket = Socket();
  ++strays_;
  return false;
}

}  // namespace socklab
