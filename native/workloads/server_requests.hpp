// What `Requests` is to socklab's own receiver, this is to an HTTP or a Redis server. The loops are the same.
//
// Every request is the same text, and replies come in order. A server may close a connection at any time. The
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

template <Engine E>
class ServerRequests {
 public:
  static constexpr bool kOneAtATime = false;

  ServerRequests(const Job& job, std::uint32_t window, bool scheduled)
      : job_(job),
        window_(window),
        mask_(std::bit_ceil(window) - 1),
        at_once_(messages_at_once(request_.size(), window, 1)),
        most_issued_(scheduled ? 1 : at_once_),
        engine_(engine_setup(!scheduled && window == 1)),
        ring_(job.flows.size() * (mask_ + 1)),
        states_(job.flows.size()),
        service_(scheduled ? &counters_.part("service") : nullptr),
        send_lag_(scheduled ? &counters_.part("send_lag") : nullptr) {
    counters_.peers.resize(1);
    counters_.peers[0].delay.enable();
    counters_.samples.enable(job.share_of(job.settings().max_samples), job.seed());
    counters_.flow_replies.resize(states_.size());
    std::byte* out = engine_.send_memory();
    const auto store = [&](std::string_view text) {
      std::memcpy(out, text.data(), text.size());
      return Buffer{std::exchange(out, out + text.size()), static_cast<std::uint32_t>(text.size())};
    };
    for (std::size_t i = 0; i < at_once_; ++i) store(request_);
    for (const std::string& text : job.settings().on_connect) on_connect_.push_back(store(text));
    open_flows();
  }
  ServerRequests(const ServerRequests&) = delete;
  ServerRequests& operator=(const ServerRequests&) = delete;

  ~ServerRequests() {
    for (const FlowState& state : states_) state.jitter.add_to(counters_.peers[0].jitter);
  }

  [[nodiscard]] std::uint32_t room(std::uint32_t flow) const {
    const FlowState& state = states_[flow];
    return state.busy ? 0 : std::min<std::uint64_t>(window_ - (state.issued - state.answered), most_issued_);
  }
  [[nodiscard]] std::uint64_t outstanding() const { return outstanding_; }
  [[nodiscard]] const Issued& issued() const { return issued_; }
  [[nodiscard]] Nanos last_sent_ns() const { return last_sent_ns_; }

  void issue(std::uint32_t flow, std::uint32_t count, bool measured, Nanos due_ns = 0) {
    FlowState& state = states_[flow];
    (measured ? counters_.output.sent : counters_.output.warm) += count;
    outstanding_ += count;
    state.issued += count;

    last_sent_ns_ = os::now_ns();
    post(flow);

    for (std::uint64_t number = state.issued - count; number < state.issued; ++number)
      pending(flow, number) = {due_ns != 0 ? due_ns : last_sent_ns_, last_sent_ns_, measured};
    issued_.requests += count;
    issued_.time_sum_ns += std::uint64_t{count} * last_sent_ns_;
    if (waiting_since_ns_ == 0) waiting_since_ns_ = last_sent_ns_;
  }

  void flush() { engine_.flush(); }

  template <class Freed>
  Nanos collect(Nanos max_wait_ns, Freed freed) {
    const std::span<const Completion> completions = engine_.reap(std::min(max_wait_ns, tick_ns_));
    const Nanos now_ns = os::now_ns();
    for (const Completion& done : completions) {
      if (done.event == Event::kReceived) [[likely]] {
        receive(done.flow, {reinterpret_cast<const char*>(done.data), done.size}, now_ns);
      } else if (done.event == Event::kSent) {
        states_[done.flow].busy = false;
      } else {
        note_closed(done.flow, static_cast<int>(done.size), now_ns);
      }
      post(done.flow);
      freed(done.flow, now_ns);
    }
    if (now_ns >= next_check_ns_) [[unlikely]] {
      check_stall(now_ns);
      fail_refused(now_ns, freed);
    }
    return now_ns;
  }

  [[gnu::noinline]] void settle() {
    while (outstanding_ > 0 && !job_.group.stopping()) collect(kForever, [](std::uint32_t, Nanos) {});
    waiting_since_ns_ = 0;
  }

  // A server is told nothing.
  static bool end_turn(bool /*had_slice*/) { return false; }

  void drain() {
    draining_ = true;
    std::ranges::transform(states_, counters_.flow_replies.begin(), &FlowState::measured);
    settle();
    throw_if(refused_ns_ != 0 && std::ranges::none_of(states_, &FlowState::is_open), "server_gone");
    counters_.cpu.close();
    engine_.report(counters_.engine);
  }

 private:
  struct Pending {
    Nanos began_ns;
    Nanos sent_ns;
    bool measured;
  };

  enum class Connection : std::uint8_t { kOpen, kClosing, kClosed, kRefused };

  struct FlowState {
    std::uint64_t issued = 0;
    std::uint64_t posted = 0;
    std::uint64_t answered = 0;
    std::uint64_t answered_before = 0;  // this connection was opened
    std::uint64_t issued_before = 0;
    std::int64_t measured = 0;  // requests that have ended
    Buffer buffer;
    bool busy = false;
    bool warmed = false;
    Connection connection = Connection::kOpen;
    bool was_idle = false;  // the connection stood open with nothing owed until the latest post
    bool step_sent = false;
    std::size_t step = 0;  // see ServerReplies
    Nanos opened_ns = 0;
    std::unique_ptr<ReplyReader> reader;
    ReplyWatch watch;
    Jitter jitter;

    [[nodiscard]] bool is_open() const { return connection == Connection::kOpen; }
  };

  Pending& pending(std::uint32_t flow, std::uint64_t number) {
    return ring_[(flow * (mask_ + 1)) + (number & mask_)];
  }

  [[nodiscard]] std::size_t on_connect_bytes() const {
    std::size_t bytes = 0;
    for (const std::string& text : job_.settings().on_connect) bytes += text.size();
    return bytes;
  }

  [[nodiscard]] EngineSetup engine_setup(bool lockstep) const {
    const std::size_t receive_bytes = std::clamp<std::size_t>((32 << 20) / job_.flows.size(), 4096, 64 << 10);
    EngineSetup setup =
        job_.engine_setup((std::size_t{at_once_} * request_.size()) + on_connect_bytes(), receive_bytes);
    setup.lockstep = lockstep;
    setup.tick_ns = tick_ns_;
    setup.reconnects = true;
    return setup;
  }

  // Takes every flow through `on_connect`, before the trial starts.
  void open_flows() {
    for (std::uint32_t flow = 0; flow < states_.size(); ++flow) {
      states_[flow].reader = make_reply_reader(job_.settings().protocol);
      begin_connection(states_[flow]);
      post(flow);
    }
    unopened_ = on_connect_.empty() ? 0 : states_.size();
    waiting_since_ns_ = os::now_ns();
    while (unopened_ > 0 && !job_.group.stopping()) collect(kForever, [](std::uint32_t, Nanos) {});
    waiting_since_ns_ = 0;
  }

  void begin_connection(FlowState& state) {
    state.connection = Connection::kOpen;
    state.opened_ns = os::now_ns();
    state.answered_before = state.answered;
    state.issued_before = state.issued;
    state.step = 0;
    state.step_sent = state.was_idle = false;
    replies_.begin_step(0, *state.reader);
  }

  // Sends what has been issued and has not gone out on the present connection.
  void post(std::uint32_t flow) {
    FlowState& state = states_[flow];
    if ((!state.is_open() || state.step < on_connect_.size()) && !make_ready(flow)) [[unlikely]]
      return;
    while (state.posted < state.issued && !state.busy) {
      const std::uint64_t count = std::min<std::uint64_t>(state.issued - state.posted, at_once_);
      state.was_idle = state.posted == state.answered && state.posted >= state.issued_before;
      state.posted += count;
      state.buffer = {engine_.send_memory(), static_cast<std::uint32_t>(count * request_.size())};
      state.busy = !engine_.send(flow, {&state.buffer, 1}).done;
    }
  }

  // Does the next thing that the connection needs before it can take requests. True once it can.
  [[gnu::noinline]] bool make_ready(std::uint32_t flow) {
    FlowState& state = states_[flow];
    if (state.busy) return false;
    if (state.connection == Connection::kClosed && state.posted < state.issued) {
      begin_connection(state);
      ++counters_.server.reconnects;
      if (dynamic_cast<StreamSockets&>(*job_.transport).reopen(*job_.flows[flow])) {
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
    FlowState& state = states_[flow];
    while (!bytes.empty() && state.is_open()) {
      const std::size_t before = bytes.size();
      const std::optional<Reply> reply = state.reader->read(bytes);
      state.watch.add(before - bytes.size());
      if (!reply) {
        state.watch.check(job_.settings(), now_ns);
        if (state.answered == state.issued && !state.reader->inside()) state.watch.end();
        break;
      }
      if (!take(flow, *reply, now_ns)) [[unlikely]] {
        // The engine then reports the end at once, even if the server is slow to close.
        state.connection = Connection::kClosing;
        job_.flows[flow]->socket.finish_both_ways();
      }
    }
    note_activity(now_ns);
  }

  void note_activity(Nanos now_ns) { waiting_since_ns_ = outstanding_ + unopened_ > 0 ? now_ns : 0; }

  // False if the server has said that the connection ends.
  bool take(std::uint32_t flow, const Reply& reply, Nanos now_ns) {
    FlowState& state = states_[flow];
    const std::uint64_t bytes = state.watch.end();
    if (state.answered == state.posted) [[unlikely]]
      return take_other(flow, reply, now_ns);
    const Pending& request = end_oldest(flow);
    refused_ns_ = 0;
    if (!request.measured) [[unlikely]] {
      note_warm_reply(state, reply, bytes, now_ns);
      return !reply.closes;
    }
    replies_.count(reply, *state.reader);
    if (!reply.error) [[likely]]
      record(flow, request, bytes, now_ns);
    ++state.measured;
    return !reply.closes;
  }

  const Pending& end_oldest(std::uint32_t flow) {
    --outstanding_;
    counters_.progress.add(1);
    return pending(flow, states_[flow].answered++);
  }

  // A reply to `on_connect`, or the words with which a server closes a connection that has no request.
  [[gnu::noinline]] bool take_other(std::uint32_t flow, const Reply& reply, Nanos now_ns) {
    FlowState& state = states_[flow];
    if (!std::exchange(state.step_sent, false)) {
      throw_if(!reply.closes && !reply.error, "unasked_reply");
      return false;
    }
    if (!replies_.passes(state.step, reply, *state.reader, now_ns - state.opened_ns)) return true;
    replies_.begin_step(++state.step, *state.reader);
    if (state.step < on_connect_.size()) return true;
    unopened_ -= unopened_ > 0 ? 1 : 0;
    // The wait for `on_connect` is no part of a round trip.
    for (std::uint64_t number = state.answered; number < state.issued; ++number) {
      Pending& request = pending(flow, number);
      const Nanos waited_ns = std::max<Nanos>(now_ns - std::max(request.sent_ns, state.opened_ns), 0);
      request.began_ns += waited_ns;
      request.sent_ns += waited_ns;
      issued_.time_sum_ns += waited_ns;
    }
    return true;
  }

  [[gnu::noinline]] void note_warm_reply(FlowState& state, const Reply& reply, std::uint64_t bytes,
                                         Nanos now_ns) {
    if (!reply.starting && !std::exchange(state.warmed, true)) counters_.flows_answered.add(1);
    counters_.server.note_reply_size(bytes);
    if (!counters_.cpu.counting()) return;
    ++counters_.warm_handled;
    if (reply.error) return;
    counters_.series.at(now_ns - counters_.paused_ns).warm_bytes += static_cast<std::int64_t>(bytes);
    if (Delivery& peer = counters_.peers[0]; peer.received > 0) peer.warm_bytes += bytes;
  }

  void record(std::uint32_t flow, const Pending& request, std::uint64_t bytes, Nanos now_ns) {
    FlowState& state = states_[flow];
    const Nanos rtt_ns = now_ns - request.began_ns;
    const Nanos lag_ns = request.sent_ns - request.began_ns;
    counters_.record_round_trip(0, now_ns, rtt_ns, bytes).bytes += static_cast<std::int64_t>(bytes);
    state.jitter.add(rtt_ns);
    if (Sample* kept = counters_.samples.next())
      *kept = {job_.flows[flow]->id, state.measured, request.began_ns - counters_.paused_ns, rtt_ns, lag_ns};
    if (service_ == nullptr) return;
    counters_.peers[0].note_first(now_ns, bytes);
    service_->record(rtt_ns - lag_ns);
    send_lag_->record(lag_ns);
    counters_.cpu.busy();
  }

  // `code` is the errno with which the connection ended, or 0.
  [[gnu::noinline]] void note_closed(std::uint32_t flow, int code, Nanos now_ns) {
    FlowState& state = states_[flow];
    const bool inside = state.reader->inside();
    const std::optional<Reply> reply = state.reader->finish();
    const bool announced = !state.is_open() || (reply && !take(flow, *reply, now_ns));
    throw_if(unopened_ > 0 && state.step < on_connect_.size(), "on_connect_closed", state.step + 1);
    state.watch.end();
    state.connection = Connection::kClosed;
    if (!announced && state.answered < state.issued) {
      // Linux counts the SYN as one byte.
      const auto tcp = tcp_state(job_.flows[flow]->socket);
      const bool never_opened = code == ECONNREFUSED || (tcp && tcp->bytes_acked == 0 && !inside &&
                                                         state.answered == state.answered_before);
      const std::uint64_t owed_from =
          1 + on_connect_bytes() + ((state.answered - state.answered_before) * request_.size());
      // The server closed an idle connection if its FIN left before any byte of the request had arrived.
      const bool crossed = state.was_idle && code == 0 && !inside && tcp && tcp->bytes_acked > 0 &&
                           tcp->bytes_acked <= owed_from;
      if (never_opened || state.step < on_connect_.size()) {
        note_refused(state, now_ns);
      } else if (!crossed && state.answered < state.posted) {
        fail_unanswered(flow, inside ? &ServerCounters::cut_off : &ServerCounters::closed);
      }
    }
    state.posted = state.answered;
    note_activity(now_ns);
  }

  // An HTTP server takes pipelined requests in turn, unless they are safe to repeat (RFC 9112,
  // section 9.3.2). So it has dropped the oldest. Redis carries out all that it has read before it sends a
  // reply.
  void fail_unanswered(std::uint32_t flow, Unanswered cause) {
    FlowState& state = states_[flow];
    fail_oldest(flow, cause);
    while (state.answered < state.posted && job_.settings().protocol != "http")
      fail_oldest(flow, &ServerCounters::closed);
    if (!std::exchange(state.warmed, true)) counters_.flows_answered.add(1);
  }

  void fail_oldest(std::uint32_t flow, Unanswered cause) {
    if (!end_oldest(flow).measured) return;
    replies_.count(cause);
    ++states_[flow].measured;
  }

  void note_refused(FlowState& state, Nanos now_ns) {
    state.connection = Connection::kRefused;
    any_refused_ = true;
    if (refused_ns_ == 0) refused_ns_ = now_ns;
  }

  // Fails the requests for which a connection was tried in vain. That waits for the periodic check, so that a
  // server which is restarting is not flooded with attempts.
  template <class Freed>
  [[gnu::noinline]] void fail_refused(Nanos now_ns, Freed& freed) {
    if (!std::exchange(any_refused_, false)) return;
    throw_if(refused_ns_ != 0 && now_ns - refused_ns_ > job_.settings().stall_timeout_ns, "server_gone");
    for (std::uint32_t flow = 0; flow < states_.size(); ++flow) {
      FlowState& state = states_[flow];
      if (state.connection != Connection::kRefused) continue;
      while (state.answered < state.issued_before) fail_oldest(flow, &ServerCounters::refused);
      state.posted = state.answered;
      state.connection = Connection::kClosed;
      note_activity(now_ns);
      post(flow);
      freed(flow, now_ns);
    }
  }

  [[gnu::noinline]] void check_stall(Nanos now_ns) {
    next_check_ns_ = now_ns + (tick_ns_ / 2);
    if (outstanding_ + unopened_ == 0) return;
    if (job_.stalled(stall_, now_ns, waiting_since_ns_, draining_ && states_.size() > 1)) {
      const auto waits = [](const FlowState& state) { return state.answered < state.issued; };
      job_.fail_stalled(unopened_ > 0 ? unopened_ : std::ranges::count_if(states_, waits));
    }
    counters_.stall_checks.add(1);
  }

  const Job& job_;
  Counters& counters_ = job_.counters;
  std::string_view request_ = job_.settings().request;
  ServerReplies replies_{job_};
  std::vector<Buffer> on_connect_;
  std::uint32_t window_;
  std::uint64_t mask_;
  std::uint32_t at_once_;
  std::uint32_t most_issued_;
  Nanos tick_ns_ = std::clamp(job_.settings().stall_timeout_ns / 2, kMicrosecond, kTick);
  E engine_;
  std::vector<Pending> ring_;
  std::vector<FlowState> states_;
  Histogram* service_;
  Histogram* send_lag_;
  std::uint64_t outstanding_ = 0;
  Nanos waiting_since_ns_ = 0;
  std::size_t unopened_ = 0;  // flows that are still in their first `on_connect`
  Nanos refused_ns_ = 0;      // when the first connection since the latest reply was refused
  bool any_refused_ = false;
  bool draining_ = false;
  Issued issued_;
  Nanos last_sent_ns_ = 0;
  StallWatch stall_{job_.settings().stall_timeout_ns};
  Nanos next_check_ns_ = 0;
};

// Calls `loop.template operator()<Client>()` with the client of an HTTP or a Redis server.
template <Engine E, class Run>
void run_against_server(const Job& job, Run loop) {
  if constexpr (Reconnects<E> && !TakesTimestamps<E>) {
    loop.template operator()<ServerRequests<E>>();
  } else {
    throw_error("server_engine", job.settings().engine);
  }
}

}  // namespace socklab
