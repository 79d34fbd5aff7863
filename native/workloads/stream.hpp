// `stream`. Both roles run this loop; `direction` says which of them sends and which receives.
//
// The messages are written once and never change, so any number may be in flight, copied or not. Their
// headers say which phase they belong to. Each end closes its direction when it is done and waits for the
// other to do so, which drains the stream. With a `rate`, the messages leave by an open loop's schedule.
#pragma once

#include "workloads/arrival_clock.hpp"
#include "workloads/closed_loop.hpp"
#include "workloads/schedule.hpp"

namespace socklab {

// With `verify`, this many different messages take turns, so that a lost or repeated one shows.
inline std::uint32_t stream_variants(const Settings& settings) { return settings.verify ? 7 : 1; }

// Counts the bytes of one thread's incoming streams.
class StreamCounter {
 public:
  explicit StreamCounter(const Task& task) : task_(task), states_(task.flows.size()) {
    task.counters.peers.resize(task.hop.connects ? 1 : task.hop.senders);
    task.counters.flow_bytes.resize(states_.size());
    for (Delivery& peer : task.counters.peers) peer.arrivals.enable();
  }

  // True once no header remains to be read, if copies are to be skipped.
  [[nodiscard]] const bool* discard() const { return &discard_; }

  void take(const Completion& done, Nanos now_ns) {
    if (clock_.note_read(now_ns)) [[unlikely]]
      begin_turn();
    FlowState& state = states_[done.flow];
    const std::uint64_t position = std::exchange(state.position, state.position + done.size);
    if (format_.verifies()) verify(state, {done.data, done.size});
    std::uint64_t bytes = done.size;
    if (!state.measured) bytes = find_measured(state, done.data, position, now_ns);
    if (const Nanos work_ns = task_.settings().work_ns; work_ns > 0)
      clock_.work(work_ns *
                  static_cast<Nanos>((state.position / format_.size()) - (position / format_.size())));
    if (clock_.advance(bytes > 0)) record(done, bytes, clock_.now_ns());
    task_.counters.progress.add(done.size);
  }

  void close(std::uint32_t flow, Nanos now_ns) {
    clock_.note_read(now_ns);
    clock_.advance(false);
    if (peer_of(flow).closed_ns == 0) peer_of(flow).closed_ns = clock_.now_ns();
    any_closed_ = true;
  }

  [[nodiscard]] std::uint64_t position(std::uint32_t flow) const { return states_[flow].position; }

 private:
  struct FlowState {
    std::uint64_t position = 0;
    std::uint64_t next_message = 0;  // where the first message begins whose phase is not yet known
    bool measured = false;
    Framer framer;
    std::uint64_t verified = 0;
  };

  [[nodiscard]] Delivery& peer_of(std::uint32_t flow) const {
    return task_.counters.peers[task_.hop.connects ? 0 : task_.flows[flow]->sender];
  }

  // All of the last turn has arrived, so each flow goes on with a whole message.
  void begin_turn() {
    for (FlowState& state : states_) {
      state.measured = false;
      state.next_message = state.position;
    }
  }

  // `bytes` of the read are measured ones.
  void record(const Completion& done, std::uint64_t bytes, Nanos now_ns) {
    Delivery& peer = peer_of(done.flow);
    peer.arrivals.add(now_ns, done.size);
    task_.counters.flow_bytes[done.flow] +=
        static_cast<std::int64_t>(share_counted(now_ns, done.size, bytes));
    if (!task_.counters.cpu.counting()) return;
    Interval& interval = task_.counters.series.at(now_ns);
    interval.bytes += static_cast<std::int64_t>(bytes);
    interval.warm_bytes += static_cast<std::int64_t>(done.size - bytes);
    task_.counters.warm_handled += done.size - bytes;
    if (bytes == 0) return;
    if (peer.bytes == 0) peer.arrivals.keep_latest();
    peer.arrive(now_ns, bytes);
  }

  // What a read adds to its flow's share. Flows are compared from the end of the warm-up until the first of
  // them ends, since each has another amount queued before and after. With `count`, by their measured bytes.
  std::uint64_t share_counted(Nanos now_ns, std::uint64_t bytes, std::uint64_t measured_bytes) {
    if (task_.settings().count != 0) return measured_bytes;
    if (shares_from_ns_ == 0) shares_from_ns_ = now_ns + task_.settings().warmup_ns;
    if (measured_bytes == 0 && (now_ns < shares_from_ns_ || task_.group.warm_until(now_ns) > now_ns))
      return 0;
    return any_closed_ ? 0 : bytes;
  }

  // Reads the flags of each message that begins in these bytes. Returns the measured bytes so far.
  std::uint64_t find_measured(FlowState& state, const std::byte* data, std::uint64_t position, Nanos now_ns) {
    constexpr std::size_t kFlags = offsetof(Header, flags);
    for (; state.next_message + kFlags < state.position; state.next_message += format_.size()) {
      if ((std::to_integer<int>(data[state.next_message + kFlags - position]) & Header::kMeasured) == 0)
        continue;
      state.measured = true;
      clock_.advance(true);
      if (!task_.counters.cpu.opened()) task_.begin_measuring(now_ns - task_.counters.paused_ns);
      task_.counters.cpu.busy();
      discard_ = --warm_ == 0 && task_.settings().skip_copy;
      return state.position - state.next_message;
    }
    return 0;
  }

  void verify(FlowState& state, std::span<const std::byte> bytes) const {
    state.framer.feed(format_, bytes, [&](const Header& header) {
      const std::uint64_t variant = state.verified++ % stream_variants(task_.settings());
      if (header.token != task_.hop.token || header.sequence != variant) throw_error("out_of_order");
    });
  }

  const Task& task_;
  Format format_{task_.settings().size, task_.settings().verify};
  std::vector<FlowState> states_;
  std::size_t warm_ = states_.size();
  bool discard_ = false;
  Nanos shares_from_ns_ = 0;
  bool any_closed_ = false;
  ArrivalClock clock_{task_};
};

// Follows the sending end's TCP state: the retransmits and limits of every flow, and their series.
class TcpWatch {
 public:
  explicit TcpWatch(const Task& task) : task_(task) {}

  void sample(Nanos now_ns) {
    if (now_ns < next_ns_) [[likely]]
      return;
    const std::uint64_t before = sum_.retransmits;
    Interval state = read();
    if (std::exchange(begun_, true)) {
      state.retransmits = static_cast<std::int64_t>(sum_.retransmits - before);
    } else {
      first_ = sum_;
    }
    task_.counters.series.at(now_ns - task_.counters.paused_ns).absorb(state);
    // Each flow takes a system call, so many flows are read less often.
    constexpr Nanos kFlowsPerInterval = 64;
    next_ns_ =
        now_ns + (task_.counters.series.interval_ns() * (1 + (std::ssize(task_.flows) / kFlowsPerInterval)));
  }

  // Called when the last message has been posted: what limits the drain does not limit the stream.
  void note_limits() {
    const std::uint64_t sampled = sum_.retransmits;
    const Interval gauges = read();
    if (!begun_ || gauges.gauged == 0) return;
    sum_.retransmits = sampled;
    task_.counters.tcp_limits = {{"cwnd_bytes", gauges.cwnd_bytes},
                                 {"busy_ns", sum_.busy_ns - first_.busy_ns},
                                 {"receive_window_ns", sum_.receive_window_ns - first_.receive_window_ns},
                                 {"send_buffer_ns", sum_.send_buffer_ns - first_.send_buffer_ns}};
  }

  void close() {
    if (begun_ && read().gauged > 0) task_.counters.retransmits = sum_.retransmits - first_.retransmits;
  }

 private:
  Interval read() {
    Interval gauges;
    sum_ = {};
    for (const Flow* flow : task_.flows) {
      const auto state = flow->socket && !task_.settings().fast_path ? tcp_state(flow->socket) : std::nullopt;
      if (!state) break;
      ++gauges.gauged;
      gauges.cwnd_bytes += static_cast<std::int64_t>(state->cwnd_bytes);
      gauges.srtt_ns += state->srtt_ns;
      sum_.retransmits += state->retransmits;
      sum_.busy_ns += state->busy_ns;
      sum_.receive_window_ns += state->receive_window_ns;
      sum_.send_buffer_ns += state->send_buffer_ns;
    }
    return gauges;
  }

  const Task& task_;
  bool begun_ = false;
  Nanos next_ns_ = 0;
  TcpState first_;
  TcpState sum_;
};

template <Engine E>
class Stream {
 public:
  explicit Stream(const Task& task)
      : task_(task),
        incoming_(task),
        engine_(engine_setup()),
        states_(task.flows.size(), {std::vector<Buffer>(settings_.depth)}) {
    const Format format(settings_.size, settings_.verify);
    for (std::uint32_t i = 0; sends_ && i < 2 * variants_; ++i) {
      const std::uint8_t flags = i < variants_ ? 0 : Header::kMeasured;
      format.write(engine_.send_memory() + (i * stride_), Header{task.hop.token, 0, 0, flags, i % variants_});
    }
  }

  void run() {
    Nanos now_ns = received_ns_ = task_.group.await_start();
    TcpWatch watch(task_);
    bool measured = false;
    if (sends_) {
      measured = settings_.rate > 0 ? send_on_schedule(now_ns, watch) : send_freely(now_ns, watch);
      watch.note_limits();
      // Each flow ends as soon as it can, so that the first end to arrive tells when the path began to empty.
      for (finish_early(); busy_ > 0 && !task_.group.stopping(); finish_early()) {
        now_ns = reap(kTick);
        if (measured) watch.sample(now_ns);
      }
    }
    while (open_ > 0 && !task_.group.stopping()) {
      now_ns = reap(kTick);
      if (measured) watch.sample(now_ns);
    }
    task_.counters.cpu.close();
    if (closes_last_) finish();
    watch.close();
    engine_.report(task_.counters.engine);
  }

 private:
  static constexpr Nanos kCreditWait = 20 * kMicrosecond;  // no event announces credit

  struct FlowState {
    std::vector<Buffer> buffers;
    std::uint64_t messages = 0;
    bool busy = false;
    bool finished = false;
  };

  [[nodiscard]] EngineSetup engine_setup() const {
    EngineSetup setup =
        task_.engine_setup(sends_ ? 2 * stride_ * variants_ : 0,
                           receives_ ? std::clamp(settings_.size, 128U << 10, 1U << 20) : kCacheLine);
    setup.max_buffers = settings_.depth;
    setup.tick_ns = kTick;
    setup.discard = incoming_.discard();
    setup.constant = true;
    setup.reads_blocks = receives_ && !settings_.skip_copy;
    return setup;
  }

  // The fast path queues whatever it is given, so its sender holds back by itself.
  [[nodiscard]] bool has_credit(std::uint32_t flow) const {
    const auto* read = task_.flows[flow]->read_by_peer;
    if (read == nullptr) return true;
    const std::uint64_t window = std::min(1U << 20, (64U << 20) / settings_.flows);
    return (states_[flow].messages * settings_.size) - read->load(std::memory_order_relaxed) < window;
  }

  // This and the next return whether the measured phase has begun.
  bool send_freely(Nanos start_ns, TcpWatch& watch) {
    Phases phases(task_, start_ns);
    do {
      send_turn(phases, watch);
    } while (pause(phases));
    return phases.measured();
  }

  // The flows take turns. One that cannot take a message is passed over, and what is overdue is made up for.
  bool send_on_schedule(Nanos start_ns, TcpWatch& watch) {
    Schedule schedule(task_, start_ns);
    std::uint32_t flow = 0;
    const auto find_room = [&] {
      for (std::size_t tries = 0; tries < states_.size(); ++tries) {
        flow = flow + 1 < states_.size() ? flow + 1 : 0;
        if (!states_[flow].busy && has_credit(flow)) return true;
      }
      return false;
    };
    for (Nanos now_ns = os::now_ns(); schedule.running(now_ns) && !task_.group.winding_down();) {
      if (schedule.measured()) watch.sample(now_ns);
      Nanos max_wait_ns = schedule.idle_ns(now_ns);
      if (schedule.due_ns() <= now_ns) {
        if (find_room()) {
          post(flow, schedule.take(now_ns, settings_.depth), schedule.measured());
          now_ns = os::now_ns();
          if (busy_ == 0 && !receives_) continue;
          max_wait_ns = schedule.idle_ns(now_ns);
        } else {
          max_wait_ns =
              std::min(schedule.phase_left_ns(now_ns), busy_ < states_.size() ? kCreditWait : kTick);
        }
      }
      now_ns = reap(std::clamp<Nanos>(max_wait_ns, 0, kTick));
    }
    schedule.close();
    return schedule.measured();
  }

  void send_turn(Phases& phases, TcpWatch& watch) {
    for (Nanos now_ns = os::now_ns(); !phases.over() && !task_.group.winding_down();) {
      bool may_send = false;
      bool wants_credit = false;
      for (std::uint32_t flow = 0; flow < states_.size(); ++flow) {
        if (states_[flow].busy) continue;
        if (!has_credit(flow)) {
          wants_credit = true;
          continue;
        }
        const std::uint32_t count = phases.take_quota(now_ns, settings_.depth);
        post(flow, count, phases.measured());
        may_send = may_send || !states_[flow].busy;
      }
      if (phases.measured()) watch.sample(now_ns);
      const Nanos max_wait_ns = wants_credit ? kCreditWait : kTick;
      now_ns = may_send && busy_ == 0 && !receives_ ? os::now_ns() : reap(may_send ? 0 : max_wait_ns);
    }
    phases.close();
  }

  // Only the controller can tell the receiver that a turn has ended. False if no other follows.
  bool pause(Phases& phases) {
    if (task_.group.winding_down() || !phases.pauses()) return false;
    while (busy_ > 0 && !task_.group.stopping()) reap(kTick);
    return phases.pause([](bool /*had_slice*/) { return false; });
  }

  void post(std::uint32_t flow, std::uint32_t count, bool measured) {
    FlowState& state = states_[flow];
    if (count == 0) return;
    do_work(settings_.work_ns * count);
    const std::byte* messages = engine_.send_memory() + (measured ? variants_ * stride_ : 0);
    for (std::uint32_t i = 0; i < count; ++i, ++state.messages) {
      state.buffers[i] = {messages + ((state.messages % variants_) * stride_), settings_.size};
    }
    (measured ? task_.counters.output.sent : task_.counters.output.warm) += count;
    task_.counters.progress.add(count);
    state.busy = !engine_.send(flow, {state.buffers.data(), count}).done;
    busy_ += state.busy ? 1 : 0;
  }

  // Only the receiving end can tell a slow link from a stall.
  Nanos reap(Nanos max_wait_ns) {
    const std::span<const Completion> completions = engine_.reap(max_wait_ns);
    const Nanos now_ns = os::now_ns();
    for (const Completion& done : completions) {
      if (done.event == Event::kReceived) {
        incoming_.take(done, now_ns);
        received_ns_ = now_ns;
        auto* read = task_.flows[done.flow]->read_here;
        if (read != nullptr) read->store(incoming_.position(done.flow), std::memory_order_relaxed);
      } else if (done.event == Event::kSent) {
        states_[done.flow].busy = false;
        --busy_;
      } else {
        incoming_.close(done.flow, now_ns);
        --open_;
      }
    }
    if (completions.empty()) task_.rest_between_turns();
    if (receives_ && task_.group.turns.current() != turn_) [[unlikely]]
      note_turn();
    if (receives_ && open_ > 0 && turn_ != 0 &&
        task_.stalled(stall_, now_ns, received_ns_ + longest_gap_ns_, open_ < states_.size()))
      task_.fail_stalled();
    return now_ns;
  }

  // Nothing arrives between two turns, and that is no stall.
  void note_turn() {
    turn_ = task_.group.turns.current();
    received_ns_ = os::now_ns();
  }

  void finish_early() {
    if (!closes_last_) finish();
  }

  void finish() {
    for (std::uint32_t flow = 0; flow < states_.size() && !task_.group.stopping(); ++flow) {
      if constexpr (requires { engine_.drain(flow); }) {
        if (!states_[flow].busy && !engine_.drain(flow).done) {
          states_[flow].busy = true;
          ++busy_;
        }
      }
      if (!states_[flow].busy && !std::exchange(states_[flow].finished, true)) engine_.finish(flow);
    }
  }

  const Task& task_;
  const Settings& settings_ = task_.settings();
  bool sends_ = settings_.direction != (task_.hop.connects ? "reverse" : "forward");
  bool receives_ = settings_.direction != (task_.hop.connects ? "forward" : "reverse");
  // An rsocket that gets a half-close during its own disconnects at once, and drops what it has not yet sent.
  bool rsockets_ = task_.flows[0]->socket && task_.flows[0]->socket.calls().rsockets;
  bool closes_last_ = !sends_ || (rsockets_ && receives_ && !task_.hop.connects);
  std::uint32_t variants_ = stream_variants(settings_);
  std::size_t stride_ = round_up(settings_.size, 4096);
  StreamCounter incoming_;
  E engine_;
  std::vector<FlowState> states_;
  std::size_t open_ = states_.size();
  std::size_t busy_ = 0;
  Nanos received_ns_ = 0;
  // With a rate, a flow waits for the turns of all others, and longer if the threads have unequal shares.
  Nanos longest_gap_ns_ =
      settings_.rate > 0 ? static_cast<Nanos>(std::min(2e9 * settings_.flows / settings_.rate, 1e15)) : 0;
  std::uint64_t turn_ = 1;
  StallWatch stall_{settings_.stall_timeout_ns};
};

template <Engine E>
void run_stream(const Task& task) {
  Stream<E>(task).run();
}

}  // namespace socklab
