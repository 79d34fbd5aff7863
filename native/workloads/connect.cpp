// `connect`: a new connection for each exchange. An engine serves persistent flows, so this uses plain calls.
//
// The receiver closes first, as a web server does. TIME_WAIT then falls on its one port, and a trial leaves
// the sender's ephemeral ports free for the next. So does an HTTP server; an echo or a Redis server does not.
#include "transports/socket_options.hpp"
#include "transports/stream_sockets.hpp"
#include "workloads/closed_loop.hpp"
#include "workloads/reply.hpp"

namespace socklab {
namespace {

// Moves whole messages over a socket that does not block. Gives up on a stall, or when the trial stops.
class MessageSocket {
 public:
  MessageSocket(const Task& task, const Socket& socket) : task_(task), socket_(socket) {}

  void send(std::span<const std::byte> bytes) const {
    while (!bytes.empty()) {
      const ssize_t sent = socket_.send(bytes.data(), bytes.size(), MSG_DONTWAIT);
      if (sent < 0 && !would_block(errno)) fail("send", errno);
      if (sent < 0) await(POLLOUT);
      bytes = bytes.subspan(std::max<ssize_t>(sent, 0));
    }
  }

  // For bytes that have usually arrived already. False at the end of the stream.
  [[nodiscard]] bool receive(std::span<std::byte> bytes) const {
    while (!bytes.empty()) {
      const ssize_t size = socket_.receive(bytes.data(), bytes.size(), MSG_DONTWAIT);
      if (size == 0) return false;
      if (size < 0 && !would_block(errno)) fail("receive", errno);
      if (size < 0) await(POLLIN);
      if (size > 0) task_.counters.stall_checks.add(1);
      bytes = bytes.subspan(std::max<ssize_t>(size, 0));
    }
    return true;
  }

  // Sends what is left of `out` while it waits, since a server may answer before it has read it all. Returns
  // the number of bytes that arrived, which is 0 at the end of the stream.
  [[nodiscard]] std::size_t send_and_receive(std::span<const std::byte>& out, std::span<std::byte> in) const {
    while (true) {
      const ssize_t sent = out.empty() ? 0 : socket_.send(out.data(), out.size(), MSG_DONTWAIT);
      if (sent < 0 && !would_block(errno) && !was_reset(errno)) fail("send", errno);
      out = out.subspan(sent < 0 && was_reset(errno) ? out.size() : std::max<ssize_t>(sent, 0));
      await(out.empty() ? POLLIN : POLLIN | POLLOUT);
      const ssize_t size = socket_.receive(in.data(), in.size(), MSG_DONTWAIT);
      if (size >= 0 || was_reset(errno)) return std::max<ssize_t>(size, 0);
      if (!would_block(errno)) fail("receive", errno);
    }
  }

 private:
  void await(short events) const {
    StallWatch stall(task_.settings().stall_timeout_ns);
    for (Nanos began_ns = 0; !socket_.await(events, stall.interval_ns());) {
      const Nanos now_ns = os::now_ns();
      if (began_ns == 0) began_ns = now_ns - stall.interval_ns();
      if (task_.group.stopping() || stall.stalled(now_ns, began_ns, [&] { return send_progress(socket_); }))
        task_.fail_stalled();
      task_.counters.stall_checks.add(1);
    }
    task_.counters.stall_checks.add(1);
  }

  const Task& task_;
  const Socket& socket_;
};

class Connector {
 public:
  explicit Connector(const Task& task)
      : task_(task),
        out_(request_.size()),
        in_(task.settings().sends_text() ? 64 << 10 : reply_.size()),
        header_{task.hop.token, static_cast<std::uint16_t>(task.thread),
                static_cast<std::uint8_t>(task.hop.index), 0, kFirstSequence} {
    if (task.settings().sends_text()) reader_ = replies_.make_reader();
  }

  [[nodiscard]] bool is_refused() const { return replies_.is_refused(); }

  // False if no port was free, and nothing was sent.
  bool exchange(std::uint8_t flags) {
    Counters& counters = task_.counters;
    header_.flags = flags;
    const bool measured = header_.measured();
    if (!reader_) request_.write(out_.data(), header_);
    if (mixed_) draw(measured);
    Socket socket = transport_.open_client();

    const Nanos began_ns = os::now_ns();
    const int code = transport_.reach(socket);
    if (code == EADDRNOTAVAIL || code == EADDRINUSE) return false;
    // A server that has been reached before may be restarting.
    bool refused = reader_ && (was_reset(code) || (code == ECONNREFUSED && counters.progress.get() > 0));
    if (code != 0 && !refused) transport_.fail_to_reach(code);
    const Nanos connect_ns = os::now_ns() - began_ns;
    if (tls_ != nullptr && !refused) refused = !shake_hands(socket);
    ++(measured ? counters.output.sent : counters.output.warm);
    Answer answer{.unanswered = &ServerCounters::refused};
    if (!refused) answer = reader_ ? ask_server(socket) : ask_for_message(socket);
    transport_.retire(socket);

    counters.progress.add(1);
    if (mixed_) count_drawn(answer, measured, began_ns);
    if (answer.unanswered != nullptr && measured) replies_.count(answer.unanswered);
    if (answer.unanswered == &ServerCounters::refused) {
      replies_.note_refused(began_ns);
      replies_.require_server(began_ns);
      // A server that is restarting is not flooded with attempts.
      std::this_thread::sleep_for(std::chrono::nanoseconds(kTick / 2));
      return true;
    }
    replies_.note_answer();
    if (!answer.reply.starting && counters.flows_answered.get() == 0) counters.flows_answered.add(1);
    if (!measured) counters.server.note_reply_size(answer.bytes);
    if (!measured || answer.unanswered != nullptr) return true;
    if (reader_) replies_.count(answer.reply, *reader_);
    if (!answer.reply.error) record(answer, began_ns, connect_ns);
    return true;
  }

 private:
  struct Answer {
    Nanos time_ns = 0;
    std::uint64_t bytes = 0;
    Reply reply;
    Unanswered unanswered = nullptr;
    Nanos on_connect_ns = 0;
  };

  // False if a server that has been reached before closed the connection.
  bool shake_hands(Socket& socket) {
    const Nanos began_ns = os::now_ns();
    tls_->secure(socket);
    const bool done = tls_->shake_hands(socket);
    handshake_ns_ = os::now_ns() - began_ns;
    throw_if(!done && (!reader_ || task_.counters.progress.get() == 0), "tls_closed");
    resumed_ = done && tls_->was_resumed(socket);
    return done;
  }

  void await_close(const Socket& socket) const {
    if (tls_ != nullptr) {
      tls_->await_close(socket, kTick);
    } else {
      static_cast<void>(socket.await(POLLIN, kTick));
    }
  }

  // A request for which no port was free is kept for the next attempt.
  void draw(bool measured) {
    if (!drawn_.empty()) return;
    ticket_ = mixed_->mix().draw(measured);
    ticket_.size = mixed_->mix().write(ticket_, drawn_bytes_.data());
    drawn_ = {drawn_bytes_.data(), ticket_.size};
  }

  void count_drawn(const Answer& answer, bool measured, Nanos began_ns) {
    drawn_ = {};
    if (!measured) return;
    if (answer.unanswered != nullptr) return mixed_->count_error(ticket_);
    mixed_->count(ticket_, answer.reply, answer.time_ns - began_ns - answer.on_connect_ns, answer.bytes);
  }

  void record(const Answer& answer, Nanos began_ns, Nanos connect_ns) {
    const Nanos rtt_ns = answer.time_ns - began_ns - answer.on_connect_ns;
    const auto number = static_cast<std::int64_t>(task_.counters.peers[0].received);
    round_trips_.keep([&] { return Sample{task_.thread, number, began_ns, rtt_ns, connect_ns}; });
    round_trips_.record(0, 0, answer.time_ns, rtt_ns, answer.bytes).bytes +=
        static_cast<std::int64_t>(answer.bytes);
    connect_.record(connect_ns);
    if (tls_ == nullptr) return;
    handshake_->record(handshake_ns_);
    *resumptions_ += resumed_ ? 1 : 0;
  }

  Answer ask_for_message(const Socket& socket) {
    const MessageSocket peer(task_, socket);
    const bool echoed = task_.settings().has_server();
    std::span<const std::byte> out = out_;
    for (std::span<std::byte> in = in_; !in.empty();) {
      const std::size_t size = peer.send_and_receive(out, in);
      if (size == 0 && echoed) throw_error("server_closed");
      if (size == 0) throw_error("closed_without_reply");
      in = in.subspan(size);
    }
    const Nanos now_ns = os::now_ns();
    const auto header = read_datagram(reply_, header_.token, in_);
    if (!header || header->sequence != header_.sequence++ || (!echoed && peer.receive({in_.data(), 1})))
      throw_error(echoed ? "not_an_echo" : "out_of_order");
    if (!echoed && tls_ != nullptr) await_close(socket);
    return {now_ns, in_.size()};
  }

  Answer ask_server(const Socket& socket) {
    Nanos on_connect_ns = 0;
    const Nanos opened_ns = replies_.last_step() > 0 ? os::now_ns() : 0;
    for (std::size_t step = 0; step < replies_.last_step();) {
      const Answer answer = ask(socket, step);
      if (answer.unanswered != nullptr) {
        throw_if(task_.counters.progress.get() == 0, "on_connect_closed", step + 1);
        return {.unanswered = &ServerCounters::refused};
      }
      on_connect_ns = answer.time_ns - opened_ns;
      if (replies_.passes(step, answer.reply, *reader_, on_connect_ns)) ++step;
    }
    Answer answer = ask(socket, replies_.last_step());
    answer.on_connect_ns = on_connect_ns;
    if (task_.counters.progress.get() == 0 && task_.settings().protocol == "framed") require_end(socket);
    return answer;
  }

  // A greeting would be taken for the reply. So a thread's first connection is read to its end.
  void require_end(const Socket& socket) {
    try {
      socket.finish_sending();
    } catch (const std::exception&) {
      return;  // the server has reset it
    }
    const bool readable = socket.await(POLLIN, std::min(10 * kTick, task_.settings().stall_timeout_ns / 2));
    throw_if(readable && socket.receive(in_.data(), 1, MSG_DONTWAIT) > 0, "unasked_reply");
  }

  Answer ask(const Socket& socket, std::size_t step) {
    const MessageSocket peer(task_, socket);
    std::string_view request = replies_.begin_step(step, *reader_);
    if (mixed_ && step == replies_.last_step()) {
      request = drawn_;
      replies_.await(request, *reader_);
    }
    std::span<const std::byte> out = std::as_bytes(std::span(request));
    for (ReplyWatch watch;;) {
      const std::size_t size = peer.send_and_receive(out, in_);
      const Nanos now_ns = os::now_ns();
      std::string_view bytes(reinterpret_cast<const char*>(in_.data()), size);
      const bool cut_off = size == 0 && reader_->inside();
      const std::optional<Reply> reply = size == 0 ? reader_->finish() : reader_->read(bytes);
      if (size == 0 && !reply)
        return {.unanswered = cut_off ? &ServerCounters::cut_off : &ServerCounters::closed};
      watch.add(size - bytes.size());
      if (reply) {
        throw_if(!bytes.empty() && !reply->closes, "unasked_reply");
        if (reply->closes) await_close(socket);
        return {now_ns, watch.end(), *reply};
      }
      watch.check(task_.settings(), now_ns);
      throw_if(task_.group.stopping(), "stalled", 0);
    }
  }

  const Task& task_;
  ServerReplies replies_{task_};
  std::unique_ptr<ReplyReader> reader_;
  std::unique_ptr<MixedRequests> mixed_ = MixedRequests::of(task_);
  std::vector<char> drawn_bytes_ = std::vector<char>(MixedRequests::longest(task_.settings()));
  Ticket ticket_;
  std::string_view drawn_;
  RoundTrips round_trips_{task_, 1, true};
  StreamSockets& transport_ = dynamic_cast<StreamSockets&>(*task_.transport);
  Format request_{task_.settings().size, task_.settings().verify};
  Format reply_{task_.settings().response_size, task_.settings().verify};
  std::vector<std::byte> out_;
  std::vector<std::byte> in_;
  Histogram& connect_ = task_.counters.part("connect");
  Tls* tls_ = transport_.tls();
  Histogram* handshake_ = tls_ != nullptr ? &task_.counters.part("handshake") : nullptr;
  std::uint64_t* resumptions_ = tls_ != nullptr ? &task_.counters.engine.counters["tls_resumed"] : nullptr;
  Nanos handshake_ns_ = 0;  // of the present connection
  bool resumed_ = false;
  Header header_;
};

}  // namespace

void run_connects(const Task& task) {
  Connector connector(task);
  Phases phases(task, task.group.await_start());
  const auto tell_receiver = [&](bool had_slice) {
    return !task.settings().has_server() && connector.exchange(Header::last_of_turn(had_slice));
  };
  do {
    while (phases.take_quota(os::now_ns(), 1) > 0 && !task.group.stopping()) {
      do_work(task.settings().work_ns);
      const Nanos began_ns = os::now_ns();
      while (!connector.exchange(phases.measured() ? Header::kMeasured : 0) && !task.group.stopping()) {
        task.counters.output.port_waits += phases.measured() ? 1 : 0;
        throw_if(os::now_ns() - began_ns > task.settings().stall_timeout_ns, "no_free_port");
        std::this_thread::sleep_for(std::chrono::microseconds(200));
        if (task.settings().count == 0) break;  // the clock may have run out
      }
    }
    phases.close();
  } while (phases.pauses() && phases.pause(tell_receiver));
  throw_if(connector.is_refused(), "server_gone");
  task.counters.cpu.close();
}

void run_accepts(const Task& task) {
  RequestHandler handler(task);
  Acceptor acceptor(dynamic_cast<StreamSockets&>(*task.transport));
  if (task.settings().threads == 1) acceptor.sleep_in_accept(kTick);
  std::vector<std::byte> in(handler.request.size());
  std::vector<std::byte> out(handler.reply.size());
  const bool unix_sockets = task.settings().transport == "unix";
  task.group.await_start();
  while (!task.group.stopping()) {
    auto connection = acceptor.accept_next(kTick);
    task.counters.strays = acceptor.strays();
    if (!connection) continue;
    if (unix_sockets)
      set_options(connection->socket, AF_UNIX, task.settings());  // TCP's sockets inherit theirs
    const MessageSocket peer(task, connection->socket);
    const std::span<std::byte> payload = std::span(in).subspan(sizeof(Header));
    if (!peer.receive(payload)) throw_error("closed_inside_request");
    handler.request.check(connection->header.sequence, sizeof(Header), payload);
    handler.serve(connection->header);
    handler.reply.write(out.data(), connection->header.reply_from(0));
    peer.send(out);
    connection.reset();
    handler.account(1);
    if (handler.resting()) handler.rest();
  }
  handler.finish();
}

}  // namespace socklab
