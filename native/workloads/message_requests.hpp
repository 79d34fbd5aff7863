// The request client's protocol for socklab's own receiver, and for an echo server: numbered messages.
//
// On a reliable transport every reply comes, in order. A datagram's is given up `timeout` after its send; if
// it still comes it is late, and can match nothing else. A timeout that the user did not set follows the
// path. A request's mark has a bit for each receiver that has not answered it.
#pragma once

#include "measure/sequence.hpp"
#include "workloads/requests.hpp"

namespace socklab {

// The most that a timeout grows to, and what it is until the first reply has shown the path's delay.
inline Nanos longest_timeout_ns(const Settings& settings) {
  const Nanos followed_ns = settings.auto_timeout ? settings.stall_timeout_ns / 5 * 4 : 0;
  return std::max(settings.timeout_ns, followed_ns);
}

struct MessageFlow : RequestFlow {
  // What one receiver has answered.
  struct Answers {
    SequenceWindow seen;
    std::uint64_t highest = 0;
  };

  Header header;
  std::uint64_t unmeasured = kFirstSequence;  // a measured sequence number less this counts from 0
  std::uint64_t phase_first = kFirstSequence;
  std::byte* out = nullptr;
  Framer framer;
  std::vector<Answers> answers;
};

template <Engine E, bool kSingle = false>
class MessageRequests : public Requests<MessageRequests<E, kSingle>, MessageFlow, E, kSingle> {
  using Client = Requests<MessageRequests, MessageFlow, E, kSingle>;
  using Client::task_, Client::counters_, Client::engine_, Client::states_, Client::outstanding_,
      Client::index, Client::pending, Client::timeout_ns_, Client::tick_ns_, Client::waiting_since_ns_,
      Client::draining_;
  friend Client;

 public:
  using Client::collect;

  MessageRequests(const Task& task, std::uint32_t window, bool scheduled)
      : Client(task, window, scheduled, sizes(task, window, scheduled)) {
    if (learns_timeout_) timeout_ns_ = longest_timeout_ns(task.settings());
    const std::size_t memory = std::max<std::size_t>(4 * (this->mask_ + 1), (1 << 20) / task.flows.size());
    for (std::size_t i = 0; i < states_.size(); ++i) {
      const Flow& flow = *task.flows[i];
      MessageFlow& state = states_[i];
      // An echo server returns a request as it is, so that must already look like a reply.
      const std::uint8_t flags = task.settings().has_server() ? Header::kReply : 0;
      state.header = {task.hop.token, flow.id, flow.sender, flags, kFirstSequence};
      state.out = engine_.send_memory() + (i * send_stride(task, this->at_once_));
      state.buffer = {state.out, 0, flow.destination ? &*flow.destination : nullptr};
      for (std::uint32_t r = 0; r < task.hop.receivers; ++r)
        state.answers.push_back({SequenceWindow(datagrams_ ? memory : 0, false)});
    }
  }

  // Waits for every reply, or for its timeout.
  [[gnu::noinline]] void settle() {
    while ((outstanding_ > 0 || states_[0].busy) && !task_.group.stopping()) collect();
    waiting_since_ns_ = 0;
    if constexpr (Client::kTellsRequests) engine_.rest();
  }

  // Sends the last request of a turn, once all has settled. False if a receiver did not answer it.
  [[gnu::noinline]] bool end_turn(bool had_slice) {
    if (task_.settings().has_server()) return false;
    MessageFlow& state = states_[0];
    if (state.header.measured()) change_phase(state);
    const std::uint64_t progress = counters_.progress.get();
    state.header.flags = Header::last_of_turn(had_slice);
    this->issue(0, 1, false);
    state.header.flags = 0;
    settle();
    return counters_.progress.get() - progress >= state.answers.size();
  }

  // Waits for the replies still owed and, for `drain` at most, for those that were given up.
  void drain() {
    draining_ = true;
    std::ranges::transform(states_, counters_.flow_replies.begin(), [](const MessageFlow& state) {
      const std::uint64_t sent =
          (state.header.measured() ? state.next : state.phase_first) - state.unmeasured;
      return static_cast<std::int64_t>(sent - std::min(sent, state.next - state.oldest));
    });
    const auto missing = [&] {
      std::uint64_t answered = 0;
      for (const Delivery& peer : counters_.peers) answered += peer.received + peer.late;
      return answered < (counters_.output.sent - counters_.output.refused) * counters_.peers.size();
    };
    Nanos now_ns = os::now_ns();
    const Nanos drained_ns = now_ns + task_.settings().drain_ns;
    while (outstanding_ > 0 && !task_.group.stopping()) {
      now_ns = collect();
      if (now_ns - waiting_since_ns_ > kMillisecond && datagrams_) counters_.cpu.idle();
    }
    counters_.cpu.close();
    while (missing() && now_ns < drained_ns && !task_.group.stopping()) now_ns = collect(drained_ns - now_ns);
    const bool finishes = !datagrams_ && outstanding_ == 0 && !task_.settings().has_server();
    for (std::uint32_t flow = 0; flow < states_.size() && finishes; ++flow) engine_.finish(flow);
    engine_.report(counters_.engine);
  }

 private:
  static std::size_t send_stride(const Task& task, std::size_t at_once) {
    return round_up(at_once * task.settings().size, kCacheLine);
  }

  static RequestSizes sizes(const Task& task, std::uint32_t window, bool scheduled) {
    const Settings& settings = task.settings();
    const std::uint32_t at_once =
        scheduled || settings.datagrams() ? 1 : messages_at_once(settings.size, window, task.flows.size());
    // One byte more than a reply, so that a longer datagram shows.
    return {at_once, task.flows.size() * send_stride(task, at_once),
            settings.datagrams() ? settings.response_size + 1
                                 : stream_receive_bytes(settings.response_size, window)};
  }

  static void change_phase(MessageFlow& state) {
    const std::uint64_t sent = state.next - std::exchange(state.phase_first, state.next);
    if (!state.header.measured()) state.unmeasured += sent;
    state.header.flags ^= Header::kMeasured;
  }

  std::uint64_t prepare(MessageFlow& state, std::uint32_t count, bool measured) {
    if (measured != state.header.measured()) [[unlikely]]
      change_phase(state);
    for (std::uint32_t i = 0; i < count; ++i, ++state.header.sequence)
      request_.write(state.out + (std::size_t{i} * request_.size()), state.header);
    state.buffer.size = count * request_.size();
    return all_receivers_;
  }

  void post(std::uint32_t flow) {
    MessageFlow& state = states_[flow];
    const Posted posted = engine_.send(flow, {&state.buffer, 1});
    state.busy = !posted.done;
    if (posted.refused_bytes != 0 && state.header.measured()) [[unlikely]]
      ++counters_.output.refused;
  }

  void handle(const Completion& done, Nanos now_ns) {
    const std::uint32_t flow = index(done.flow);
    if (done.event == Event::kReceived) [[likely]] {
      if (datagrams_) return receive_datagram(flow, {done.data, done.size}, now_ns);
      return receive_stream(flow, {done.data, done.size}, now_ns);
    }
    throw_if(done.event != Event::kSent, "peer_closed");
    states_[flow].busy = false;
    if (done.size != 0 && states_[flow].header.measured()) ++counters_.output.refused;
  }

  void receive_stream(std::uint32_t flow, std::span<const std::byte> bytes, Nanos now_ns) {
    MessageFlow& state = states_[flow];
    state.framer.feed(reply_, bytes, [&](const Header& header) {
      if (header.sequence != state.oldest || header.token != state.header.token) [[unlikely]]
        throw_error(task_.settings().has_server() ? "not_an_echo" : "out_of_order");
      if (header.measured()) [[likely]] {
        take(flow, state, header, 0, now_ns);
      } else {
        note_warm_reply(state, 0, now_ns);
      }
      this->end_oldest(state);
    });
    this->note_activity(now_ns);
  }

  void receive_datagram(std::uint32_t flow, std::span<const std::byte> bytes, Nanos now_ns) {
    MessageFlow& state = states_[flow];
    const auto header = read_datagram(reply_, state.header.token, bytes);
    if (!header || !header->reply() || header->flow != state.header.flow ||
        header->sender != state.header.sender || header->sequence >= state.next ||
        header->responder() >= state.answers.size()) [[unlikely]] {
      ++counters_.strays;
      return;
    }
    const std::uint32_t responder = index(header->responder());
    auto& answers = state.answers[responder];
    Delivery& peer = counters_.peers[responder];
    const std::uint64_t counted = header->measured() ? 1 : 0;
    if (answers.seen.mark(header->sequence).duplicates != 0) [[unlikely]] {
      peer.duplicates += counted;
      return;
    }
    Pending& request = pending(state, header->sequence);
    const bool held = header->sequence >= state.oldest;
    if (counted == 0) [[unlikely]]
      note_warm_reply(state, responder, now_ns);
    if (learns_timeout_) [[unlikely]]
      learn_timeout(held ? now_ns - request.sent_ns : timeout_ns_, counted != 0);
    if (!held || now_ns - request.sent_ns > timeout_ns_) [[unlikely]] {
      peer.late += counted;
    } else if (counted != 0) {
      if (header->sequence < answers.highest) ++peer.reordered;
      answers.highest = std::max(answers.highest, header->sequence);
      take(flow, state, *header, responder, now_ns);
    }
    if (held) {
      request.mark &= ~(std::uint64_t{1} << responder);
      if (request.mark == 0) --outstanding_;
      while (state.waits() && pending(state, state.oldest).mark == 0) ++state.oldest;
    }
    counters_.progress.add(1);
    this->note_activity(now_ns);
  }

  // Allows three times the longest round trip of the warm-up, or of the first reply if there was none.
  [[gnu::noinline]] void learn_timeout(Nanos rtt_ns, bool measured) {
    const Settings& settings = task_.settings();
    longest_rtt_ns_ = std::max(longest_rtt_ns_, rtt_ns);
    timeout_ns_ = std::clamp(3 * longest_rtt_ns_, settings.timeout_ns, longest_timeout_ns(settings));
    learns_timeout_ = !measured;
  }

  [[gnu::noinline]] void note_warm_reply(MessageFlow& state, std::uint32_t responder, Nanos now_ns) {
    this->note_warmed(state);
    this->round_trips_.note_warm(responder, now_ns, reply_.size());
  }

  void take(std::uint32_t flow, MessageFlow& state, const Header& header, std::uint32_t responder,
            Nanos now_ns) {
    const Pending& request = pending(state, header.sequence);
    this->record(flow, responder, request, now_ns, reply_.size());
    const auto sample = [&] {
      return Client::sample_of(header.flow, header.sequence - state.unmeasured, request, now_ns);
    };
    if constexpr (TakesTimestamps<E>) {
      engine_.answered(flow, header, sample());
    } else {
      this->round_trips_.keep(sample);
    }
  }

  // Gives up on datagrams whose time is over. Sleeps stay a whole tick long, and so cheap, until a timeout is
  // really near.
  template <class Freed>
  [[gnu::noinline]] void check(Nanos now_ns, Freed& freed) {
    Nanos earliest_ns = now_ns + std::min(timeout_ns_, 2 * tick_ns_);
    for (std::uint32_t flow = 0; flow < states_.size() && datagrams_; ++flow) {
      MessageFlow& state = states_[flow];
      const std::uint64_t before = state.oldest;
      for (; state.waits(); ++state.oldest) {
        const Pending& request = pending(state, state.oldest);
        if (request.mark == 0) continue;
        if (request.sent_ns + timeout_ns_ > now_ns) {
          earliest_ns = std::min(earliest_ns, request.sent_ns + timeout_ns_);
          break;
        }
        --outstanding_;
      }
      if (state.oldest != before) freed(flow, now_ns);
    }
    const bool near = earliest_ns - now_ns < tick_ns_ + (tick_ns_ / 2);
    this->next_check_ns_ = near ? earliest_ns : earliest_ns - tick_ns_;
    this->max_wait_ns_ = near ? std::min(earliest_ns - now_ns, tick_ns_ / 2) : tick_ns_;
  }

  [[nodiscard]] std::size_t stalled_flows() const { return draining_ ? this->waiting_flows() : 0; }

  bool datagrams_ = task_.settings().datagrams();
  Format request_{task_.settings().size, task_.settings().verify};
  Format reply_{task_.settings().response_size, task_.settings().verify};
  std::uint64_t all_receivers_ = ~std::uint64_t{0} >> (64 - task_.hop.receivers);
  bool learns_timeout_ = datagrams_ && task_.settings().auto_timeout;
  Nanos longest_rtt_ns_ = 0;
};

}  // namespace socklab
