// The request client's protocol for another server. A request's mark says whether it is measured.
//
// All flows send one fixed request from the same memory, or each has a buffer for those that it draws from a
// mix. Replies come in order. A server may close a connection at any time. The
// flow then connects again when it next has a request. `note_closed` decides which of the unanswered requests
// have failed. The others are sent again, and keep the time of their first send.
#pragma once

#include "transports/stream_sockets.hpp"
#include "workloads/requests.hpp"
#include "workloads/server_replies.hpp"

namespace socklab {

// Such an engine honours `EngineSetup::reconnects`.
template <class E>
concept Reconnects = requires(E engine) { engine.adopt(0U); };

enum class Connection : std::uint8_t { kOpen, kClosing, kClosed, kRefused };

struct ServerFlow : RequestFlow {
  std::uint64_t posted = kFirstSequence;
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

  // With a mix: a ring like that of `Pending`, and the requests from `written_from` on that `out` holds.
  Ticket* tickets = nullptr;
  char* out = nullptr;
  std::uint64_t written_from = 0;
  std::uint32_t written = 0;
  std::uint32_t written_bytes = 0;

  [[nodiscard]] bool is_open() const { return connection == Connection::kOpen; }
};

template <Engine E>
class ServerRequests : public Requests<ServerRequests<E>, ServerFlow, E, false> {
  using Client = Requests<ServerRequests, ServerFlow, E, false>;
  using Client::task_, Client::counters_, Client::engine_, Client::states_, Client::outstanding_,
      Client::at_once_, Client::note_activity;
  friend Client;

 public:
  // Takes every flow through `on_connect`, before the trial starts. Meanwhile each counts as outstanding.
  ServerRequests(const Task& task, std::uint32_t window, bool scheduled)
      : Client(task, window, scheduled, sizes(task, window)) {
    std::byte* out = engine_.send_memory();
    const auto store = [&](std::string_view text) {
      std::memcpy(out, text.data(), text.size());
      return Buffer{std::exchange(out, out + text.size()), static_cast<std::uint32_t>(text.size())};
    };
    for (std::size_t i = 0; i < at_once_; ++i) store(request_);
    for (const std::string& text : task.settings().on_connect) on_connect_.push_back(store(text));
    for (std::uint32_t flow = 0; flow < states_.size(); ++flow) {
      if (mixed_) {
        states_[flow].tickets = &tickets_[flow * (this->mask_ + 1)];
        states_[flow].out = reinterpret_cast<char*>(out) + (flow * flow_bytes_);
      }
      states_[flow].reader = replies_.make_reader();
      begin_connection(states_[flow]);
      post(flow);
    }
    outstanding_ = on_connect_.empty() ? 0 : states_.size();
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
  }

 private:
  static std::size_t on_connect_bytes(const Task& task) {
    std::size_t bytes = 0;
    for (const std::string& text : task.settings().on_connect) bytes += text.size();
    return bytes;
  }

  // The size of each flow's own buffer, which is 0 without a mix.
  static std::size_t flow_bytes(const Task& task, std::uint32_t window) {
    const std::size_t longest = MixedRequests::longest(task.settings());
    return longest == 0 ? 0 : longest * messages_at_once(longest, window, task.flows.size());
  }

  static RequestSizes sizes(const Task& task, std::uint32_t window) {
    const Settings& settings = task.settings();
    const std::size_t size = settings.request.size();
    const std::uint32_t at_once =
        messages_at_once(settings.requests.empty() ? size : settings.size, window, 1);
    return {at_once,
            (at_once * size) + on_connect_bytes(task) + (task.flows.size() * flow_bytes(task, window)),
            std::clamp<std::size_t>((32 << 20) / task.flows.size(), 4096, 64 << 10), true};
  }

  std::uint64_t prepare(ServerFlow& state, std::uint32_t count, bool measured) {
    if (mixed_) draw(state, count, measured);
    return measured ? 1 : 0;
  }

  Ticket& ticket(ServerFlow& state, std::uint64_t number) { return state.tickets[number & this->mask_]; }

  void draw(ServerFlow& state, std::uint32_t count, bool measured) {
    for (std::uint64_t number = state.next; number < state.next + count; ++number)
      ticket(state, number) = mixed_->mix().draw(measured);
    write_unposted(state, state.next + count);
  }

  // Fills the flow's buffer with as many as fit of the unposted requests before `end`.
  [[gnu::noinline]] void write_unposted(ServerFlow& state, std::uint64_t end) {
    state.written_from = state.posted;
    state.written = state.written_bytes = 0;
    for (std::uint64_t number = state.posted; number < end; ++number, ++state.written) {
      Ticket& next = ticket(state, number);
      if (state.written_bytes + mixed_->mix().longest(next) > flow_bytes_) break;
      next.size = mixed_->mix().write(next, state.out + state.written_bytes);
      state.written_bytes += next.size;
    }
  }

  // Points the flow's `buffer` at its next requests, and returns their number.
  std::uint64_t fill_buffer(ServerFlow& state) {
    if (mixed_) {
      if (state.written_from != state.posted) write_unposted(state, state.next);
      state.buffer = {reinterpret_cast<const std::byte*>(state.out), state.written_bytes};
      return state.written;
    }
    const std::uint64_t count = std::min<std::uint64_t>(state.next - state.posted, at_once_);
    state.buffer = {engine_.send_memory(), static_cast<std::uint32_t>(count * request_.size())};
    return count;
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
    if ((!state.is_open() || state.step < on_connect_.size()) && !make_ready(flow)) [[unlikely]]
      return;
    while (state.posted < state.next && !state.busy) {
      const std::uint64_t count = fill_buffer(state);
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
    if (state.step == on_connect_.size()) return true;
    if (!std::exchange(state.step_sent, true))
      state.busy = !engine_.send(flow, {&on_connect_[state.step], 1}).done;
    return false;
  }

  void receive(std::uint32_t flow, std::string_view bytes, Nanos now_ns) {
    ServerFlow& state = states_[flow];
    while (!bytes.empty() && state.is_open()) {
      const std::size_t before = bytes.size();
      if (awaits_each_ && state.oldest < state.posted)
        replies_.await(mixed_->mix().start(ticket(state, state.oldest)), *state.reader);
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
    const Ticket* drawn = mixed_ ? &ticket(state, state.oldest) : nullptr;
    state.answered_bytes += drawn != nullptr ? drawn->size : request_.size();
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

  // A reply to `on_connect`, or the words with which a server closes a connection that has no request.
  [[gnu::noinline]] bool take_other(std::uint32_t flow, const Reply& reply, Nanos now_ns) {
    ServerFlow& state = states_[flow];
    if (!std::exchange(state.step_sent, false)) {
      throw_if(!reply.closes && !reply.error, "unasked_reply");
      return false;
    }
    if (!replies_.passes(state.step, reply, *state.reader, now_ns - state.opened_ns)) return true;
    replies_.begin_step(++state.step, *state.reader);
    if (state.step < on_connect_.size()) return true;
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
    throw_if(opening_ && state.step < on_connect_.size(), "on_connect_closed", state.step + 1);
    state.watch.end();
    state.connection = Connection::kClosed;
    if (!announced && state.waits()) {
      // Linux counts the SYN as one byte.
      const auto tcp = payload_tcp_state(task_.flows[flow]->socket);
      const bool never_opened = code == ECONNREFUSED || (tcp && tcp->bytes_acked == 0 && !inside &&
                                                         state.oldest == state.oldest_at_opening);
      const std::uint64_t owed_from = 1 + on_connect_bytes(task_) + state.answered_bytes;
      // The server closed an idle connection if its FIN left before any byte of the request had arrived.
      const bool crossed = state.was_idle && code == 0 && !inside && tcp && tcp->bytes_acked > 0 &&
                           tcp->bytes_acked <= owed_from;
      if (never_opened || state.step < on_connect_.size()) {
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
    if (mixed_) mixed_->count_error(ticket(states_[flow], states_[flow].oldest - 1));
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

  [[nodiscard]] std::size_t stalled_flows() const { return opening_ ? outstanding_ : this->waiting_flows(); }

  std::string_view request_ = task_.settings().request;
  ServerReplies replies_{task_};
  std::unique_ptr<MixedRequests> mixed_ = MixedRequests::of(task_);
  std::vector<Ticket> tickets_ = std::vector<Ticket>(mixed_ ? this->ring_.size() : 0);
  std::size_t flow_bytes_ = flow_bytes(task_, this->window_);
  bool awaits_each_ = mixed_ && task_.settings().protocol == "http";
  bool framed_ = task_.settings().protocol == "framed";
  std::vector<Buffer> on_connect_;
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
