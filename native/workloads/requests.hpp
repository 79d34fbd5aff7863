// The client of every round-trip workload: sends requests, and matches and times their replies.
//
// Each flow keeps its unanswered requests in a ring, by sequence number. On a reliable transport every reply
// comes, in order. A datagram's is given up `timeout` after its send; if it still comes it is late, and
// can match nothing else. A timeout that the user did not set follows the path.
#pragma once

#include "measure/sequence.hpp"
#include "workloads/job.hpp"
#include "workloads/message.hpp"

namespace socklab {

// The most that a timeout grows to, and what it is until the first reply has shown the path's delay.
inline Nanos longest_timeout_ns(const Settings& settings) {
  const Nanos followed_ns = settings.auto_timeout ? settings.stall_timeout_ns / 5 * 4 : 0;
  return std::max(settings.timeout_ns, followed_ns);
}

// Such an engine keeps the samples itself, with their stages.
template <class E>
concept TakesTimestamps = requires { &E::answered; };

// `kSingle` promises one flow and one receiver, a window of 1 and no schedule. The same code then compiles
// without its loops and its indexing.
template <Engine E, bool kSingle = false>
class Requests {
 public:
  static constexpr bool kOneAtATime = kSingle;

  // Each flow may have `window` requests unanswered. `scheduled` says that they have a time to keep.
  Requests(const Job& job, std::uint32_t window, bool scheduled)
      : job_(job),
        window_(window),
        mask_(std::bit_ceil(window) - 1),
        at_once_(scheduled || datagrams_ ? 1 : messages_at_once(request_.size(), window, job.flows.size())),
        engine_(engine_setup(!scheduled && window == 1)),
        ring_(job.flows.size() * (mask_ + 1)),
        service_(scheduled ? &counters_.part("service") : nullptr),
        send_lag_(scheduled ? &counters_.part("send_lag") : nullptr) {
    if (learns_timeout_) timeout_ns_ = longest_timeout_ns(job.settings());
    counters_.peers.resize(job.link.receivers);
    for (Delivery& peer : counters_.peers) peer.delay.enable();
    if constexpr (!TakesTimestamps<E>)
      counters_.samples.enable(job.share_of(job.settings().max_samples), job.seed());
    const std::size_t memory = std::max<std::size_t>(4 * (mask_ + 1), (1 << 20) / job.flows.size());
    states_.resize(job.flows.size());
    counters_.flow_replies.resize(states_.size());
    for (std::size_t i = 0; i < states_.size(); ++i) {
      const Flow& flow = *job.flows[i];
      FlowState& state = states_[i];
      // An echo server returns a request as it is, so that must already look like a reply.
      const std::uint8_t flags = job.settings().has_server() ? Header::kReply : 0;
      state.header = {job.link.token, flow.id, flow.sender, flags, kFirstSequence};
      state.ring = &ring_[i * (mask_ + 1)];
      state.out = engine_.send_memory() + (i * send_stride());
      state.buffer = {state.out, 0, flow.destination ? &*flow.destination : nullptr};
      for (std::uint32_t r = 0; r < job.link.receivers; ++r) {
        state.answers.push_back({SequenceWindow(datagrams_ ? memory : 0, false)});
      }
    }
  }
  Requests(const Requests&) = delete;
  Requests& operator=(const Requests&) = delete;

  // Also when the trial fails: the counts so far are kept.
  ~Requests() {
    for (const FlowState& state : states_) {
      for (std::size_t r = 0; r < state.answers.size(); ++r)
        state.answers[r].jitter.add_to(counters_.peers[r].jitter);
    }
  }

  // How many requests this flow can take now.
  [[nodiscard]] std::uint32_t room(std::uint32_t flow) const {
    const FlowState& state = states_[index(flow)];
    const std::uint64_t unanswered = state.header.sequence - state.oldest;
    if (state.busy) return 0;
    if constexpr (kSingle) return unanswered == 0 ? 1 : 0;
    return std::min<std::uint64_t>(window_ - unanswered, at_once_);
  }
  [[nodiscard]] std::uint64_t outstanding() const { return outstanding_; }
  [[nodiscard]] const Issued& issued() const { return issued_; }
  [[nodiscard]] Nanos last_sent_ns() const { return last_sent_ns_; }

  // Sends `count` requests, for which there is room. Latency counts from `due_ns`, or from now if that is 0.
  void issue(std::uint32_t flow, std::uint32_t count, bool measured, Nanos due_ns = 0) {
    if constexpr (kSingle) count = 1;
    FlowState& state = states_[index(flow)];
    const std::uint64_t first = state.header.sequence;
    if (measured != state.header.measured()) [[unlikely]]
      change_phase(state);
    for (std::uint32_t i = 0; i < count; ++i, ++state.header.sequence) {
      request_.write(state.out + (std::size_t{i} * request_.size()), state.header);
    }
    state.buffer.size = count * request_.size();
    (measured ? counters_.output.sent : counters_.output.warm) += count;
    outstanding_ += count;

    const Nanos sent_ns = os::now_ns();
    const Posted posted = engine_.send(index(flow), {&state.buffer, 1});

    for (std::uint32_t i = 0; i < count; ++i) {
      state.ring[slot(first + i)] = {due_ns != 0 ? due_ns : sent_ns, sent_ns, all_receivers_};
    }
    if constexpr (!kSingle) {
      issued_.requests += count;
      issued_.time_sum_ns += std::uint64_t{count} * sent_ns;
      last_sent_ns_ = sent_ns;
    }
    state.busy = !posted.done;
    if (posted.refused_bytes != 0 && measured) [[unlikely]]
      ++counters_.output.refused;
    if (waiting_since_ns_ == 0) waiting_since_ns_ = sent_ns;
  }

  void flush() { engine_.flush(); }

  // Waits for replies and takes them. Calls `freed(flow)` when a flow may have gained room. Returns the time.
  template <class Freed>
  Nanos collect(Nanos max_wait_ns, Freed freed) {
    const std::span<const Completion> completions = engine_.reap(std::min(max_wait_ns, max_wait_ns_));
    const Nanos now_ns = os::now_ns();
    for (const Completion& done : completions) {
      FlowState& state = states_[index(done.flow)];
      if (done.event == Event::kReceived) [[likely]] {
        receive(state, {done.data, done.size}, now_ns);
      } else if (done.event == Event::kSent) {
        state.busy = false;
        if (done.size != 0 && state.header.measured()) ++counters_.output.refused;
      } else {
        throw_error("peer_closed");
      }
      freed(done.flow, now_ns);
    }
    if (now_ns >= next_check_ns_) [[unlikely]]
      check_timeouts(now_ns, freed);
    return now_ns;
  }

  // Waits for every reply, or for its timeout.
  [[gnu::noinline]] void settle() {
    while ((outstanding_ > 0 || states_[0].busy) && !job_.group.stopping())
      collect(kForever, [](std::uint32_t, Nanos) {});
    waiting_since_ns_ = 0;
  }

  // Sends the last request of a turn, once all has settled. False if a receiver did not answer it.
  [[gnu::noinline]] bool end_turn(bool had_slice) {
    if (job_.settings().has_server()) return false;
    FlowState& state = states_[0];
    if (state.header.measured()) change_phase(state);
    const std::uint64_t progress = counters_.progress.get();
    state.header.flags = Header::last_of_turn(had_slice);
    issue(0, 1, false);
    state.header.flags = 0;
    settle();
    return counters_.progress.get() - progress >= state.answers.size();
  }

  // Waits for the replies still owed and, for `drain` at most, for those that were given up.
  void drain() {
    draining_ = true;
    std::ranges::transform(states_, counters_.flow_replies.begin(), [](const FlowState& state) {
      const std::uint64_t sent =
          (state.header.measured() ? state.header.sequence : state.phase_first) - state.unmeasured;
      return static_cast<std::int64_t>(sent - std::min(sent, state.header.sequence - state.oldest));
    });
    const auto missing = [&] {
      std::uint64_t answered = 0;
      for (const Delivery& peer : counters_.peers) answered += peer.received + peer.late;
      return answered < (counters_.output.sent - counters_.output.refused) * counters_.peers.size();
    };
    Nanos now_ns = os::now_ns();
    const Nanos drained_ns = now_ns + job_.settings().drain_ns;
    const auto ignore = [](std::uint32_t, Nanos) {};
    while (outstanding_ > 0 && !job_.group.stopping()) {
      now_ns = collect(kForever, ignore);
      if (now_ns - waiting_since_ns_ > kMillisecond && datagrams_) counters_.cpu.idle();
    }
    counters_.cpu.close();
    while (missing() && now_ns < drained_ns && !job_.group.stopping())
      now_ns = collect(drained_ns - now_ns, ignore);
    const bool finishes = !datagrams_ && outstanding_ == 0 && !job_.settings().has_server();
    for (std::uint32_t flow = 0; flow < states_.size() && finishes; ++flow) engine_.finish(flow);
    engine_.report(counters_.engine);
  }

 private:
  struct Pending {
    Nanos began_ns;
    Nanos sent_ns;
    std::uint64_t awaited;  // a bit for each receiver
  };

  // What one receiver has answered on one flow.
  struct Answers {
    SequenceWindow seen;
    Jitter jitter;
    std::uint64_t highest = 0;
  };

  struct FlowState {
    Header header;  // of the next request
    std::uint64_t oldest = kFirstSequence;
    std::uint64_t unmeasured = kFirstSequence;  // a measured sequence number less this counts from 0
    std::uint64_t phase_first = kFirstSequence;
    Pending* ring = nullptr;
    std::byte* out = nullptr;
    Buffer buffer;
    bool busy = false;
    bool warmed = false;  // a warm-up request has been answered
    Framer framer;
    std::vector<Answers> answers;
  };

  static std::uint32_t index(std::uint32_t flow_or_receiver) { return kSingle ? 0 : flow_or_receiver; }
  [[nodiscard]] std::uint64_t slot(std::uint64_t sequence) const { return kSingle ? 0 : sequence & mask_; }

  static void change_phase(FlowState& state) {
    const std::uint64_t sent =
        state.header.sequence - std::exchange(state.phase_first, state.header.sequence);
    if (!state.header.measured()) state.unmeasured += sent;
    state.header.flags ^= Header::kMeasured;
  }

  [[nodiscard]] std::size_t send_stride() const {
    return round_up(std::size_t{at_once_} * request_.size(), kCacheLine);
  }

  [[nodiscard]] EngineSetup engine_setup(bool lockstep) const {
    // One byte more than a reply, so that a longer datagram shows.
    EngineSetup setup =
        job_.engine_setup(job_.flows.size() * send_stride(),
                          datagrams_ ? reply_.size() + 1 : stream_receive_bytes(reply_.size(), window_));
    setup.lockstep = lockstep;
    setup.tick_ns = tick_ns_;
    return setup;
  }

  void receive(FlowState& state, std::span<const std::byte> bytes, Nanos now_ns) {
    if (datagrams_) {
      receive_datagram(state, bytes, now_ns);
    } else {
      state.framer.feed(reply_, bytes, [&](const Header& header) {
        if (header.sequence != state.oldest || header.token != state.header.token) [[unlikely]]
          throw_error(job_.settings().has_server() ? "not_an_echo" : "out_of_order");
        if (header.measured()) [[likely]] {
          record(state, header, 0, now_ns);
        } else {
          note_warm_reply(state, 0, now_ns);
        }
        ++state.oldest;
        --outstanding_;
        counters_.progress.add(1);
      });
      waiting_since_ns_ = outstanding_ > 0 ? now_ns : 0;
    }
  }

  void receive_datagram(FlowState& state, std::span<const std::byte> bytes, Nanos now_ns) {
    const auto header = read_datagram(reply_, state.header.token, bytes);
    if (!header || !header->reply() || header->flow != state.header.flow ||
        header->sender != state.header.sender || header->sequence >= state.header.sequence ||
        header->responder() >= state.answers.size()) [[unlikely]] {
      ++counters_.strays;
      return;
    }
    const std::uint32_t responder = index(header->responder());
    Answers& answers = state.answers[responder];
    Delivery& peer = counters_.peers[responder];
    const std::uint64_t counted = header->measured() ? 1 : 0;
    if (answers.seen.mark(header->sequence).duplicates != 0) [[unlikely]] {
      peer.duplicates += counted;
      return;
    }
    Pending& pending = state.ring[slot(header->sequence)];
    const bool held = header->sequence >= state.oldest;
    if (counted == 0) [[unlikely]]
      note_warm_reply(state, responder, now_ns);
    if (learns_timeout_) [[unlikely]]
      learn_timeout(held ? now_ns - pending.sent_ns : timeout_ns_, counted != 0);
    if (!held || now_ns - pending.sent_ns > timeout_ns_) [[unlikely]] {
      peer.late += counted;
    } else if (counted != 0) {
      if (header->sequence < answers.highest) ++peer.reordered;
      answers.highest = std::max(answers.highest, header->sequence);
      record(state, *header, responder, now_ns);
    }
    if (held) {
      pending.awaited &= ~(std::uint64_t{1} << responder);
      if (pending.awaited == 0) --outstanding_;
      while (state.oldest < state.header.sequence && state.ring[slot(state.oldest)].awaited == 0)
        ++state.oldest;
    }
    counters_.progress.add(1);
    waiting_since_ns_ = outstanding_ > 0 ? now_ns : 0;
  }

  // Allows three times the longest round trip of the warm-up, or of the first reply if there was none.
  [[gnu::noinline]] void learn_timeout(Nanos rtt_ns, bool measured) {
    const Settings& settings = job_.settings();
    longest_rtt_ns_ = std::max(longest_rtt_ns_, rtt_ns);
    timeout_ns_ = std::clamp(3 * longest_rtt_ns_, settings.timeout_ns, longest_timeout_ns(settings));
    learns_timeout_ = !measured;
  }

  [[gnu::noinline]] void note_warm_reply(FlowState& state, std::uint32_t responder, Nanos now_ns) {
    if (!std::exchange(state.warmed, true)) counters_.flows_answered.add(1);
    if (!counters_.cpu.counting()) return;
    ++counters_.warm_handled;
    counters_.series.at(now_ns - counters_.paused_ns).warm_bytes += reply_.size();
    if (Delivery& peer = counters_.peers[responder]; peer.received > 0) peer.warm_bytes += reply_.size();
  }

  void record(FlowState& state, const Header& header, std::uint32_t responder, Nanos now_ns) {
    const Pending& pending = state.ring[slot(header.sequence)];
    const Nanos rtt_ns = now_ns - pending.began_ns;
    const Nanos lag_ns = kSingle ? 0 : pending.sent_ns - pending.began_ns;
    counters_.record_round_trip(responder, now_ns, rtt_ns, reply_.size());
    state.answers[responder].jitter.add(rtt_ns);
    const Sample sample{header.flow, static_cast<std::int64_t>(header.sequence - state.unmeasured),
                        pending.began_ns, rtt_ns, lag_ns};
    if constexpr (TakesTimestamps<E>) {
      engine_.answered(&state - states_.data(), header, sample);
    } else if (Sample* kept = counters_.samples.next()) {
      *kept = sample;
      kept->time_ns -= counters_.paused_ns;
    }
    if (!kSingle && service_ != nullptr) {
      counters_.peers[responder].note_first(now_ns, reply_.size());
      service_->record(rtt_ns - lag_ns);
      send_lag_->record(lag_ns);
      counters_.cpu.busy();
    }
  }

  // Gives up on datagrams whose time is over, notices a stall, and plans the next check. Sleeps stay a
  // whole tick long, and so cheap, until a timeout is really near.
  template <class Freed>
  [[gnu::noinline]] void check_timeouts(Nanos now_ns, Freed& freed) {
    if (outstanding_ > 0 && job_.stalled(stall_, now_ns, waiting_since_ns_, draining_ && states_.size() > 1))
      job_.fail_stalled(draining_ ? std::ranges::count_if(states_,
                                                          [](const FlowState& state) {
                                                            return state.oldest < state.header.sequence;
                                                          })
                                  : 0);
    if (outstanding_ > 0) counters_.stall_checks.add(1);
    Nanos earliest_ns = now_ns + std::min(timeout_ns_, 2 * tick_ns_);
    for (std::uint32_t flow = 0; flow < states_.size() && datagrams_; ++flow) {
      FlowState& state = states_[flow];
      const std::uint64_t before = state.oldest;
      for (; state.oldest < state.header.sequence; ++state.oldest) {
        const Pending& pending = state.ring[slot(state.oldest)];
        if (pending.awaited == 0) continue;
        if (pending.sent_ns + timeout_ns_ > now_ns) {
          earliest_ns = std::min(earliest_ns, pending.sent_ns + timeout_ns_);
          break;
        }
        --outstanding_;
      }
      if (state.oldest != before) freed(flow, now_ns);
    }
    const bool near = earliest_ns - now_ns < tick_ns_ + (tick_ns_ / 2);
    next_check_ns_ = near ? earliest_ns : earliest_ns - tick_ns_;
    max_wait_ns_ = near ? std::min(earliest_ns - now_ns, tick_ns_ / 2) : tick_ns_;
  }

  const Job& job_;
  Counters& counters_ = job_.counters;
  bool datagrams_ = job_.settings().datagrams();
  Format request_{job_.settings().size, job_.settings().verify};
  Format reply_{job_.settings().response_size, job_.settings().verify};
  std::uint32_t window_;
  std::uint64_t mask_;
  std::uint32_t at_once_;
  std::uint64_t all_receivers_ = ~std::uint64_t{0} >> (64 - job_.link.receivers);
  Nanos timeout_ns_ = datagrams_ ? job_.settings().timeout_ns : kForever;
  bool learns_timeout_ = datagrams_ && job_.settings().auto_timeout;
  Nanos tick_ns_ =
      std::clamp(std::min(timeout_ns_, job_.settings().stall_timeout_ns) / 2, kMicrosecond, kTick);
  E engine_;
  std::vector<Pending> ring_;
  std::vector<FlowState> states_;
  Histogram* service_;
  Histogram* send_lag_;
  std::uint64_t outstanding_ = 0;
  Nanos waiting_since_ns_ = 0;  // since the last reply, or the first request after it; 0 if none is awaited
  bool draining_ = false;
  Issued issued_;
  Nanos last_sent_ns_ = 0;
  Nanos longest_rtt_ns_ = 0;
  StallWatch stall_{job_.settings().stall_timeout_ns};
  Nanos next_check_ns_ = 0;
  Nanos max_wait_ns_ = tick_ns_;
};

}  // namespace socklab
