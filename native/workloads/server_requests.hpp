// The request client's protocol for another server. A request's mark says whether it is measured.
//
// Replies come in order. A server may close a connection at any time. The flow then connects again when it
// next has a request. `note_closed` decides which of the unanswered requests have failed. The others are sent
// again, and keep the time of their first send.
#pragma once

#include "transports/stream_sockets.hpp"
#include "workloads/server_outbox.hpp"

namespace socklab {

// Such an engine honours `EngineSetup::reconnects`.
template <class E>
concept Reconnects = requires(E engine) { engine.adopt(0U); };

enum class Connection : std::uint8_t { kOpen, kClosing, kClosed, kRefused };

struct ServerFlow : OutboxFlow {
  std::uint64_t oldest_at_opening = 0;
  std::uint64_t next_at_opening = 0;
  std::int64_t measured = 0;  // requests that have ended
  Connection connection = Connection::kOpen;
  bool was_idle = false;  // the connection stood open with nothing owed until the oldest request was posted
  bool step_sent = false;
  std::size_t step = 0;  // see ServerReplies
  Nanos opened_ns = 0;
  std::unique_ptr<ReplyReader> reader;
  ReplyWatch watch;
  std::uint64_t answered_bytes = 0;  // of the requests that this connection has answered

  [[nodiscard]] bool is_open() const { return connection == Connection::kOpen; }
};

template <Engine E>
class ServerRequests : public Requests<ServerRequests<E>, ServerFlow, E, false> {
  using Client = Requests<ServerRequests, ServerFlow, E, false>;
  using Client::task_, Client::counters_, Client::engine_, Client::states_, Client::outstanding_,
      Client::note_activity;
  friend Client;

 public:
  // Takes every flow through `on_connect`, before the trial starts. Meanwhile each counts as outstanding.
  ServerRequests(const Task& task, std::uint32_t window, bool scheduled)
      : Client(task, window, scheduled, ServerOutbox::sizes(task, window)) {
    if (probing_) this->window_ = 1;
    for (std::uint32_t flow = 0; flow < states_.size(); ++flow) {
      outbox_.give_memory(flow, states_[flow]);
      states_[flow].reader = replies_.make_reader();
      begin_connection(states_[flow]);
      post(flow);
    }
    outstanding_ = replies_.last_step() == 0 ? 0 : states_.size();
    note_activity(os::now_ns());
    settle();
    opening_ = outstanding_ > 0;
  }

  [[gnu::noinline]] void settle() {
    while (outstanding_ > 0 && !task_.group.stopping()) this->collect();
    this->waiting_since_ns_ = 0;
  }

  // A server is told nothing.
  static bool end_turn(bool /*had_slice*/) { return false; }

  void drain() {
    this->draining_ = true;
    std::ranges::transform(states_, counters_.flow_replies.begin(), &ServerFlow::measured);
    settle();
    throw_if(replies_.is_refused() && std::ranges::none_of(states_, &ServerFlow::is_open), "server_gone");
    counters_.cpu.close();
    engine_.report(counters_.engine);
    if (framed_) await_unasked();
  }

 private:
  std::uint64_t prepare(ServerFlow& state, std::uint32_t count, bool measured) {
    outbox_.prepare(state, count, measured);
    return measured ? 1 : 0;
  }

  // After a greeting, or any other frame too many, each reply is taken for that to a later request. Nothing
  // in a frame shows this, but the last reply is then still to come.
  [[gnu::noinline]] void await_unasked() {
    const Delivery& server = counters_.peers[0];
    if (server.received == 0) return;
    const auto mean_ns = static_cast<Nanos>(server.delay.sum_ns / static_cast<double>(server.received));
    Nanos now_ns = os::now_ns();
    const Nanos end_ns = now_ns + std::min({4 * mean_ns, 10 * kTick, task_.settings().stall_timeout_ns / 2});
    while (now_ns < end_ns && !task_.group.stopping()) now_ns = this->collect(end_ns - now_ns);
  }

  void handle(const Completion& done, Nanos now_ns) {
    if (done.event == Event::kReceived) [[likely]] {
      receive(done.flow, {reinterpret_cast<const char*>(done.data), done.size}, now_ns);
    } else if (done.event == Event::kSent) {
      states_[done.flow].busy = false;
    } else {
      note_closed(done.flow, static_cast<int>(done.size), now_ns);
    }
    post(done.flow);
  }

  void begin_connection(ServerFlow& state) {
    state.connection = Connection::kOpen;
    state.opened_ns = os::now_ns();
    state.oldest_at_opening = state.oldest;
    state.next_at_opening = state.next;
    state.step = 0;
    state.answered_bytes = 0;
    state.step_sent = state.was_idle = false;
    replies_.begin_step(0, *state.reader);
  }

  // Sends what has been issued and has not gone out on the present connection.
  void post(std::uint32_t flow) {
    ServerFlow& state = states_[flow];
    if ((!state.is_open() || state.step < replies_.last_step()) && !make_ready(flow)) [[unlikely]]
      return;
    while (state.posted < state.next && !state.busy) {
      const std::uint64_t count = outbox_.fill_buffer(state);
      if (state.posted == state.oldest) state.was_idle = state.posted >= state.next_at_opening;
      state.posted += count;
      state.busy = !engine_.send(flow, {&state.buffer, 1}).done;
    }
  }

  // Does the next thing that the connection needs before it can take requests. True once it can.
  [[gnu::noinline]] bool make_ready(std::uint32_t flow) {
    ServerFlow& state = states_[flow];
    if (state.busy) return false;
    if (state.connection == Connection::kClosed && state.posted < state.next) {
      begin_connection(state);
      ++counters_.server.reconnects;
      if (dynamic_cast<StreamSockets&>(*task_.transport).reopen(*task_.flows[flow])) {
        engine_.adopt(flow);
      } else {
        note_refused(state, state.opened_ns);
      }
    }
    if (!state.is_open()) return false;
    if (state.step == replies_.last_step()) return true;
    if (!std::exchange(state.step_sent, true))
      state.busy = !engine_.send(flow, {&outbox_.on_connect()[state.step], 1}).done;
    return false;
  }

  void receive(std::uint32_t flow, std::string_view bytes, Nanos now_ns) {
    ServerFlow& state = states_[flow];
    while (!bytes.empty() && state.is_open()) {
      const std::size_t before = bytes.size();
      if (awaits_each_ && state.oldest < state.posted)
        replies_.await(mixed_->mix().start(outbox_.ticket(state, state.oldest)), *state.reader);
      const std::optional<Reply> reply = state.reader->read(bytes);
      state.watch.add(before - bytes.size());
      if (!reply) {
        state.watch.check(task_.settings(), now_ns);
        throw_if(framed_ && state.oldest == state.posted && !state.step_sent, "unasked_reply");
        if (!state.waits() && !state.reader->inside()) state.watch.end();
        break;
      }
      if (!take(flow, *reply, now_ns)) [[unlikely]] {
        // The engine then reports the end at once, even if the server is slow to close.
        state.connection = Connection::kClosing;
        task_.flows[flow]->socket.finish_both_ways();
      }
    }
    note_activity(now_ns);
  }

  // False if the server has said that the connection ends.
  bool take(std::uint32_t flow, const Reply& reply, Nanos now_ns) {
    ServerFlow& state = states_[flow];
    const std::uint64_t bytes = state.watch.end();
    if (state.oldest == state.posted) [[unlikely]]
      return take_other(flow, reply, now_ns);
    if (probing_ && repeats_probe(state, reply, now_ns)) [[unlikely]]
      return true;
    const Ticket* drawn = mixed_ ? &outbox_.ticket(state, state.oldest) : nullptr;
    state.answered_bytes += drawn != nullptr ? drawn->size : outbox_.fixed_size();
    const Pending& request = this->end_oldest(state);
    state.was_idle = false;
    replies_.note_answer();
    if (request.mark == 0) [[unlikely]] {
      if (!reply.starting) this->note_warmed(state);
      counters_.server.note_reply_size(bytes);
      this->round_trips_.note_warm(0, now_ns, reply.error ? 0 : bytes);
      return !reply.closes;
    }
    replies_.count(reply, *state.reader);
    if (drawn != nullptr) mixed_->count(*drawn, reply, now_ns - request.began_ns, bytes);
    if (!reply.error) [[likely]] {
      this->record(flow, 0, request, now_ns, bytes).bytes += static_cast<std::int64_t>(bytes);
      this->round_trips_.keep(
          [&] { return Client::sample_of(task_.flows[flow]->id, state.measured, request, now_ns); });
    }
    ++state.measured;
    return !reply.closes;
  }

  // A Redis that is still reading its data refuses requests. So the loading phase sends its first one alone,
  // until that is taken. No request is then carried out twice or out of turn.
  [[gnu::noinline]] bool repeats_probe(ServerFlow& state, const Reply& reply, Nanos now_ns) {
    probing_ = replies_.is_starting(reply, now_ns - state.opened_ns);
    if (probing_) {
      state.posted = state.oldest;
    } else {
      this->window_ = task_.settings().depth;
    }
    return probing_;
  }

  // A reply to `on_connect`, or the words with which a server closes a connection that has no request.
  [[gnu::noinline]] bool take_other(std::uint32_t flow, const Reply& reply, Nanos now_ns) {
    ServerFlow& state = states_[flow];
    if (!std::exchange(state.step_sent, false)) {
      throw_if(!reply.closes && !reply.error, "unasked_reply");
      return false;
    }
    if (!replies_.passes(state.step, reply, *state.reader, now_ns - state.opened_ns)) return true;
    replies_.begin_step(++state.step, *state.reader);
    if (state.step < replies_.last_step()) return true;
    if (opening_) --outstanding_;
    // The wait for `on_connect` is no part of a round trip.
    for (std::uint64_t number = state.oldest; number < state.next; ++number) {
      Pending& request = this->pending(state, number);
      const Nanos waited_ns = std::max<Nanos>(now_ns - std::max(request.sent_ns, state.opened_ns), 0);
      request.began_ns += waited_ns;
      request.sent_ns += waited_ns;
      this->issued_.time_sum_ns += waited_ns;
    }
    return true;
  }

  // `code` is the errno with which the connection ended, or 0.
  [[gnu::noinline]] void note_closed(std::uint32_t flow, int code, Nanos now_ns) {
    ServerFlow& state = states_[flow];
    const bool inside = state.reader->inside();
    const std::optional<Reply> reply = state.reader->finish();
    const bool announced = !state.is_open() || (reply && !take(flow, *reply, now_ns));
    throw_if(opening_ && state.step < replies_.last_step(), "on_connect_closed", state.step + 1);
    state.watch.end();
    state.connection = Connection::kClosed;
    if (!announced && state.waits()) {
      // Linux counts the SYN as one byte.
      const auto tcp = payload_tcp_state(task_.flows[flow]->socket);
      const bool never_opened = code == ECONNREFUSED || (tcp && tcp->bytes_acked == 0 && !inside &&
                                                         state.oldest == state.oldest_at_opening);
      const std::uint64_t owed_from = 1 + ServerOutbox::on_connect_bytes(task_) + state.answered_bytes;
      // The server closed an idle connection if its FIN left before any byte of the request had arrived.
      const bool crossed = state.was_idle && code == 0 && !inside && tcp && tcp->bytes_acked > 0 &&
                           tcp->bytes_acked <= owed_from;
      if (never_opened || state.step < replies_.last_step()) {
        note_refused(state, now_ns);
      } else if (!crossed && state.oldest < state.posted) {
        fail_unanswered(flow, inside ? &ServerCounters::cut_off : &ServerCounters::closed);
      }
    }
    state.posted = state.oldest;
    note_activity(now_ns);
  }

  // An HTTP server takes pipelined requests in turn, unless they are safe to repeat (RFC 9112,
  // section 9.3.2). So it has dropped the oldest. Redis carries out all that it has read before it sends a
  // reply, and so may a framed server.
  void fail_unanswered(std::uint32_t flow, Unanswered cause) {
    ServerFlow& state = states_[flow];
    fail_oldest(flow, cause);
    while (state.oldest < state.posted && task_.settings().protocol != "http")
      fail_oldest(flow, &ServerCounters::closed);
    this->note_warmed(state);
  }

  void fail_oldest(std::uint32_t flow, Unanswered cause) {
    if (this->end_oldest(states_[flow]).mark == 0) return;
    replies_.count(cause);
    if (mixed_) mixed_->count_error(outbox_.ticket(states_[flow], states_[flow].oldest - 1));
    ++states_[flow].measured;
  }

  void note_refused(ServerFlow& state, Nanos now_ns) {
    state.connection = Connection::kRefused;
    any_refused_ = true;
    replies_.note_refused(now_ns);
  }

  // Fails the requests for which a connection was tried in vain. That waits for the periodic check, so that a
  // server which is restarting is not flooded with attempts.
  template <class Freed>
  [[gnu::noinline]] void check(Nanos now_ns, Freed& freed) {
    this->next_check_ns_ = now_ns + (this->tick_ns_ / 2);
    if (!std::exchange(any_refused_, false)) return;
    replies_.require_server(now_ns);
    for (std::uint32_t flow = 0; flow < states_.size(); ++flow) {
      ServerFlow& state = states_[flow];
      if (state.connection != Connection::kRefused) continue;
      while (state.oldest < state.next_at_opening) fail_oldest(flow, &ServerCounters::refused);
      state.posted = state.oldest;
      state.connection = Connection::kClosed;
      note_activity(now_ns);
      post(flow);
      freed(flow, now_ns);
    }
  }

  // A stall within a frame has an error of its own, since `frame` is then most likely wrong.
  [[nodiscard]] std::size_t stalled_flows() const {
    const auto inside = [](const ServerFlow& state) { return state.reader->inside(); };
    throw_if(framed_ && std::ranges::any_of(states_, inside), "unended_frame",
             task_.settings().stall_timeout_ns / kMillisecond);
    return opening_ ? outstanding_ : this->waiting_flows();
  }

  ServerReplies replies_{task_};
  std::unique_ptr<MixedRequests> mixed_ = MixedRequests::of(task_);
  ServerOutbox outbox_{task_, this->window_, engine_.send_memory(), mixed_.get()};
  bool awaits_each_ = mixed_ && task_.settings().protocol == "http";
  bool framed_ = task_.settings().protocol == "framed";
  bool probing_ = task_.settings().loading && task_.settings().protocol == "redis";
  bool opening_ = true;  // some flows are still in their first `on_connect`
  bool any_refused_ = false;
};

// Calls `loop.template operator()<Client>()` with the client of another server.
template <Engine E, class Run>
void run_against_server(const Task& task, Run loop) {
  if constexpr (Reconnects<E> && !TakesTimestamps<E>) {
    loop.template operator()<ServerRequests<E>>();
  } else {
    throw_error("server_engine", task.settings().engine);
  }
}

}  // namespace socklab
