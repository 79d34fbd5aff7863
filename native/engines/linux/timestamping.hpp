// The socket engine with `timestamps`: the same waits and loops, over send and receive calls that take the
// kernel's timestamps and split each round trip into stages.
//
// Between a message's arrival and its send there is only a clock reading and the decoding of one control
// message. catch_up() reads the error queue and records the stages while the peer has the message.
#pragma once

#include <unordered_map>

#include "engines/linux/kernel_timestamps.hpp"
#include "engines/socket.hpp"
#include "workloads/task.hpp"

namespace socklab {

class Timestamper final : public SpecialSender, public BatchReceiver {
 public:
  Timestamper(const Task& task, const EngineSetup& setup, ReceiveSlots& slots)
      : task_(task),
        slots_(slots),
        hardware_(nic_takes_timestamps(setup.flows[0]->socket)),
        receive_bytes_(setup.receive_bytes) {
    task_.counters.stages.enable(cap_for(task_));
    for (const Flow* flow : setup.flows) {
      places_[flow] = states_.size();
      const std::uint32_t first_id = enable_timestamps(flow->socket, datagrams_, hardware_);
      states_.push_back({flow, RecentMessages(depth_for(task_), datagrams_ ? 0 : sent_size_, first_id)});
    }
    unread_.reserve(states_.size());
    replies_.reserve(slots.count);
  }

  int send(const Flow& flow, Remainder& rest) override {
    FlowState& state = states_[states_.size() == 1 ? 0 : places_.at(&flow)];
    if (!std::exchange(state.unread, true)) unread_.push_back(&state);
    return datagrams_ ? send_datagram(state, rest) : send_bytes(state, rest);
  }

  void read_errors(const Flow& flow) override { read_timestamps(states_[places_.at(&flow)]); }

  int receive(std::uint32_t flow, std::size_t slot, bool sleep, Completions& done) override {
    FlowState& state = states_[flow];
    Address& from = slots_.sources[slot];
    iovec vector{slots_.at(slot), receive_bytes_};
    TimestampControl control;
    msghdr header{};
    header.msg_iov = &vector;
    header.msg_iovlen = 1;
    header.msg_control = &control;
    header.msg_controllen = sizeof control;
    if (datagrams_ && !is_client_) {
      header.msg_name = from.get();
      header.msg_namelen = sizeof from.bytes;
    }
    const ssize_t size = counted(recvmsg(state.flow->socket.handle(), &header, sleep ? 0 : MSG_DONTWAIT));
    if (size < 0) return -1;
    if (size == 0 && !datagrams_) {
      errno = 0;  // the end of the stream
      return -1;
    }
    const Nanos received_ns = is_client_ ? 0 : os::now_ns();  // the client's loop reads the clock itself
    from.length = header.msg_namelen;
    done.received(flow, slots_.at(slot), size, &from);

    const Arrival arrival = arrival_of(state, header);
    const std::span<const std::byte> bytes(slots_.at(slot), size);
    if (datagrams_) {
      const auto message = read_datagram(incoming_, task_.hop.token, bytes);
      if (message && message->reply() == is_client_) take(state, *message, arrival, received_ns);
      return 1;
    }
    // TCP gives one timestamp a read, that of the last segment that it touched, and queued segments merge
    // under the newest. So it belongs to a message only if that ends the read, and the read left nothing.
    std::optional<Header> last;
    state.framer.feed(incoming_, bytes, [&](const Header& message) {
      if (last) take(state, *last, {}, received_ns);
      last = message;
    });
    const bool its_own = !state.framer.inside_message() && bytes.size() < receive_bytes_;
    if (last) take(state, *last, its_own ? arrival : Arrival{}, received_ns);
    return 1;
  }

  // Before each wait.
  [[gnu::noinline]] void catch_up() {
    replies_.clear();
    for (FlowState* state : unread_) {
      state->unread = false;
      read_timestamps(*state);
      if (!is_client_) record_finished(*state, state->messages.depth() / 2);
    }
    unread_.clear();
  }

  // The client took this reply, of the last wait, as the answer to a measured request.
  [[gnu::noinline]] void answered(std::uint32_t flow, const Header& reply, const Sample& sample) {
    FlowState& state = states_[flow];
    MessageTimes times;
    if (const MessageTimes* request = state.messages.at(reply.sequence - kFirstSequence)) {
      if (request->driver_ns == 0 || (hardware_ && request->nic_ns == 0)) read_timestamps(state);
      times = *request;
    }
    const auto own = std::ranges::find_if(replies_, [&](const Reply& other) {
      return same_message(other.header, reply) && other.header.flags == reply.flags;
    });
    if (own != replies_.end()) times.arrival = own->arrival;
    // The loop's own readings, so that the stages split exactly the time that it reports.
    times.call_ns = sample.time_ns + sample.part_ns;
    times.received_ns = sample.time_ns + sample.rtt_ns;
    record(times, reply,
           {.nic_ns = between(times.nic_ns, times.arrival.nic_ns),
            .flow = sample.flow,
            .sequence = sample.sequence,
            .lag_ns = sample.part_ns,
            .paused_ns = task_.counters.paused_ns});
  }

  void report(EngineReport& report) override {
    for (FlowState& state : states_) {
      if (is_client_) break;
      read_timestamps(state);
      record_finished(state, 0);
    }
    report.features["hardware_stamps"] = hardware_;
    report.counters["stamps_from_scheduler"] = from_scheduler_;
    report.counters["stamps_missing_tx"] = missing_tx_;
    report.counters["stamps_missing_rx"] = missing_rx_;
    report.counters["clock_steps"] = clock_.steps();
  }

 private:
  struct FlowState {
    const Flow* flow;
    RecentMessages messages;
    Framer framer;
    std::uint64_t called = 0;    // the first message that no send call has been made for
    std::uint64_t recorded = 0;  // the server's first that is not yet recorded
    std::uint64_t steps = 0;     // of the clock, when nothing waited to be received
    bool unread = false;         // it has sent since the last catch_up()
  };

  struct Reply {
    Header header;
    Arrival arrival;
  };

  // Two seconds' worth of messages for each flow, within 24 MiB. An older message's timestamps go missing.
  static std::size_t depth_for(const Task& task) {
    const auto flows = static_cast<double>(task.flows.size());
    const double wanted = std::max(2 * task.settings().rate * task.hop.senders / flows, 64.0);
    const double most = std::max((1 << 18) / flows / task.settings().threads, 8.0);
    return std::bit_floor(static_cast<std::size_t>(std::min(2 * wanted, most)));
  }

  // The cap is the sender's. A receiver's threads may get unequal shares, so each has room to spare.
  static std::size_t cap_for(const Task& task) {
    const std::uint64_t cap = task.settings().max_samples;
    return std::clamp<std::uint64_t>(task.share_of(cap) * (task.hop.connects ? 1 : 2), 1, cap);
  }

  static Histogram& stage(const Task& task, const std::string& name) {
    return task.counters.part((task.hop.connects ? "stage_sender_" : "stage_receiver_") + name);
  }

  static Nanos between(Nanos from_ns, Nanos to_ns) {
    return from_ns != 0 && to_ns != 0 && from_ns <= to_ns ? to_ns - from_ns : StageTimes::kMissing;
  }

  static bool same_message(const Header& one, const Header& other) {
    return one.sequence == other.sequence && one.flow == other.flow && one.sender == other.sender;
  }

  int send_bytes(FlowState& state, Remainder& rest) {
    RecentMessages& messages = state.messages;
    const std::span<const std::byte> bytes = rest.next();
    const Nanos call_ns = os::now_ns();
    const ssize_t sent = state.flow->socket.send(bytes.data(), bytes.size(), MSG_DONTWAIT);
    const int code = sent < 0 ? errno : 0;
    for (; state.called * sent_size_ < messages.bytes_sent() + bytes.size(); ++state.called) {
      if (MessageTimes* times = is_client_ ? &messages.open() : messages.at(state.called))
        times->call_ns = call_ns;
    }
    if (code != 0) return code;
    messages.sent_bytes(sent);
    rest.advance(sent);
    return 0;
  }

  int send_datagram(FlowState& state, Remainder& rest) {
    const Buffer& buffer = rest.buffers[0];
    const Nanos call_ns = os::now_ns();
    const ssize_t sent = state.flow->socket.send(buffer.data, buffer.size, MSG_DONTWAIT, buffer.to);
    const int code = sent < 0 ? errno : 0;
    const std::uint64_t number = number_of(state, load<Header>(buffer.data));
    MessageTimes* times = state.messages.at(number);
    if (times != nullptr && times->call_ns == 0) times->call_ns = call_ns;
    if (code != 0) {
      state.messages.failed_datagram();
      read_timestamps(state);  // the engine is about to empty the queue
      state.called = would_block(code) && times != nullptr ? number : state.called;
      return code;
    }
    if (state.messages.knows_next_id()) {
      state.messages.sent_datagram(number);
    } else {
      find_id(state, number, call_ns);
    }
    rest.advance(buffer.size);
    return 0;
  }

  // Requests leave in sequence, and replies in the order of their requests, though some may be left out.
  std::uint64_t number_of(FlowState& state, const Header& header) {
    RecentMessages& messages = state.messages;
    if (is_client_) {
      const std::uint64_t number = header.sequence - kFirstSequence;
      if (number == messages.count()) messages.open();
      return number;
    }
    for (std::uint64_t number = std::max(state.called, state.recorded); number < messages.count(); ++number) {
      if (!same_message(messages.at(number)->header, header)) continue;
      state.called = number + 1;
      return number;
    }
    return std::numeric_limits<std::uint64_t>::max();
  }

  // The scheduler's timestamp is taken inside the send call, so the datagram just sent has the newest id.
  // Without that timestamp the datagram stays nameless, and the next one tries again.
  void find_id(FlowState& state, std::uint64_t number, Nanos call_ns) {
    RecentMessages& messages = state.messages;
    bool found = false;
    for (bool more = true; more;) {
      const std::span<const KernelTimestamp> timestamps = errors_.read(state.flow->socket);
      more = timestamps.size() == ErrorQueue::kAtOnce;
      clock_.check();
      for (const KernelTimestamp& timestamp : timestamps) {
        const bool inside_call =
            clock_.stepped_ns() < call_ns && clock_.monotonic(timestamp.software_ns) >= call_ns;
        if (timestamp.point != KernelTimestamp::Point::kScheduler || !inside_call ||
            !messages.may_be_next(timestamp.id))
          continue;
        messages.resume(timestamp.id);
        messages.sent_datagram(number);
        found = true;
      }
      note(state, timestamps);
    }
    if (!found) messages.sent_datagram(number);
  }

  void read_timestamps(FlowState& state) {
    for (bool more = true; more;) {
      const std::span<const KernelTimestamp> timestamps = errors_.read(state.flow->socket);
      more = timestamps.size() == ErrorQueue::kAtOnce;
      clock_.check();
      note(state, timestamps);
    }
  }

  void note(FlowState& state, std::span<const KernelTimestamp> timestamps) {
    for (const KernelTimestamp& timestamp : timestamps) {
      MessageTimes* times =
          timestamp.point != KernelTimestamp::Point::kNone ? state.messages.with_id(timestamp.id) : nullptr;
      if (times == nullptr || times->call_ns <= clock_.stepped_ns()) continue;
      driver_timestamps_ = driver_timestamps_ ||
                           (timestamp.point == KernelTimestamp::Point::kDriver && timestamp.software_ns != 0);
      times->note(timestamp, timestamp.software_ns != 0 ? clock_.monotonic(timestamp.software_ns) : 0);
    }
  }

  Arrival arrival_of(FlowState& state, msghdr& header) {
    clock_.check();
    if (state.steps != clock_.steps()) [[unlikely]] {
      // Whatever waits in the socket may have been timestamped before the step.
      if (!state.flow->socket.await(POLLIN, 0)) state.steps = clock_.steps();
      return {};
    }
    const KernelTimestamp timestamp = decode_timestamp(header);
    return {timestamp.software_ns != 0 ? clock_.monotonic(timestamp.software_ns) : 0, timestamp.hardware_ns};
  }

  void take(FlowState& state, const Header& header, Arrival arrival, Nanos received_ns) {
    if (is_client_) {
      if (arrival.kernel_ns != 0) replies_.push_back({header, arrival});
      return;
    }
    record_finished(state, state.messages.depth() - 1);
    MessageTimes& times = state.messages.open();
    times.header = header;
    times.arrival = arrival;
    times.received_ns = received_ns;
  }

  // Nothing tells the server that a reply's timestamps have all come, so it leaves the recent ones open.
  void record_finished(FlowState& state, std::size_t recent) {
    for (; state.messages.count() - state.recorded > recent; ++state.recorded) {
      const MessageTimes& times = *state.messages.at(state.recorded);
      if (!times.header.measured()) continue;
      if (times.call_ns != 0) app_->record(times.call_ns - times.received_ns);
      record(times, times.header.reply_from(task_.hop.index),
             {.nic_ns = between(times.arrival.nic_ns, times.nic_ns)});
    }
  }

  void record(const MessageTimes& times, const Header& reply, StageTimes stages) {
    const std::uint32_t who = (reply.responder() << 24) | (std::uint32_t{reply.sender} << 16) | reply.flow;
    stages.rank = rank_of(reply.token, who, reply.sequence);
    stages.call_ns = times.call_ns;
    stages.received_ns = times.received_ns;
    // ethtool cannot say whether the driver takes timestamps: a bridge lists none, though its port may.
    stages.tx_ns = between(times.call_ns, driver_timestamps_ ? times.driver_ns : times.scheduler_ns);
    if (!driver_timestamps_ && stages.tx_ns >= 0) ++from_scheduler_;
    stages.rx_ns = between(times.arrival.kernel_ns, times.received_ns);
    if (stages.tx_ns >= 0) stages.queue_ns = between(times.scheduler_ns, times.driver_ns);
    if (stages.tx_ns >= 0) tx_.record(stages.tx_ns);
    if (stages.queue_ns >= 0) queue_.record(stages.queue_ns);
    if (stages.rx_ns >= 0) rx_.record(stages.rx_ns);
    missing_tx_ += stages.tx_ns < 0 ? 1 : 0;
    missing_rx_ += stages.rx_ns < 0 ? 1 : 0;
    task_.counters.stages.offer(stages);
  }

  const Task& task_;
  ReceiveSlots& slots_;
  bool is_client_ = task_.hop.connects;
  bool datagrams_ = task_.settings().datagrams();
  bool hardware_;
  std::uint32_t receive_bytes_;
  std::uint32_t sent_size_ = is_client_ ? task_.settings().size : task_.settings().response_size;
  Format incoming_{is_client_ ? task_.settings().response_size : task_.settings().size, false};
  Histogram& tx_ = stage(task_, "tx");
  Histogram& queue_ = stage(task_, "queue");
  Histogram& rx_ = stage(task_, "rx");
  Histogram* app_ = is_client_ ? nullptr : &stage(task_, "app");
  WallClock clock_;
  ErrorQueue errors_;
  std::vector<FlowState> states_;
  std::unordered_map<const Flow*, std::uint32_t> places_;
  std::vector<FlowState*> unread_;
  std::vector<Reply> replies_;      // those of the last wait that have a timestamp
  bool driver_timestamps_ = false;  // a software timestamp has come from the driver
  std::uint64_t from_scheduler_ = 0;
  std::uint64_t missing_tx_ = 0;
  std::uint64_t missing_rx_ = 0;
};

class TimestampingEngine : public SocketEngine {
 public:
  explicit TimestampingEngine(const EngineSetup& setup)
      : SocketEngine(with_spare_byte(setup)),
        calls_(std::make_shared<Timestamper>(*setup.task, with_spare_byte(setup), slots())) {
    call_through(calls_, calls_);
  }

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): loops are templates over the engine
  std::span<const Completion> reap(Nanos max_wait_ns) {
    calls_->catch_up();
    return SocketEngine::reap(max_wait_ns);
  }
  void answered(std::uint32_t flow, const Header& reply, const Sample& sample) {
    calls_->answered(flow, reply, sample);
  }

 private:
  // Only a read that stops short of its buffer is known to have emptied the socket.
  static EngineSetup with_spare_byte(EngineSetup setup) {
    ++setup.receive_bytes;
    return setup;
  }

  std::shared_ptr<Timestamper> calls_;
};

}  // namespace socklab
