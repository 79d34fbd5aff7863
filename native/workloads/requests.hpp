// The client of every round-trip workload: sends requests, times their replies, and notices a stall.
//
// Each flow keeps its unanswered requests in a ring, by number. A protocol derives from the client, and says
// what the bytes are. It has `end_turn`, `settle` and `drain` for the loops, and these for the client:
//
//   prepare(state, count, measured)  makes the next requests, untimed, and returns their `Pending::mark`
//   post(flow)                       sends them
//   handle(completion, now_ns)       takes what the engine reports, and ends the requests that it answers
//   check(now_ns, freed)             ends the requests that will have no reply, and sets `next_check_ns_`
//   stalled_flows()                  how many flows the error of a stall names
#pragma once

#include "workloads/message.hpp"
#include "workloads/round_trips.hpp"

namespace socklab {

// Such an engine keeps the samples itself, with their stages.
template <class E>
concept TakesTimestamps = requires { &E::answered; };

struct Pending {
  Nanos began_ns;
  Nanos sent_ns;
  std::uint64_t mark;  // the protocol's own
};

// The part of a flow's state that every protocol has.
struct RequestFlow {
  std::uint64_t next = kFirstSequence;
  std::uint64_t oldest = kFirstSequence;  // that has not ended
  Pending* ring = nullptr;
  Buffer buffer;
  bool busy = false;    // the engine still has `buffer`
  bool warmed = false;  // a warm-up request has ended

  [[nodiscard]] bool waits() const { return oldest < next; }
};

// What a protocol needs of the engine.
struct RequestSizes {
  std::uint32_t at_once;  // requests in one send
  std::size_t send_bytes;
  std::size_t receive_bytes;
  bool reconnects = false;
};

// `kSingle` promises one flow and one receiver, a window of 1 and no schedule. The same code then compiles
// without its loops and its indexing.
template <class Protocol, class FlowState, Engine E, bool kSingle>
class Requests {
 public:
  static constexpr bool kOneAtATime = kSingle;

  // How many requests this flow can take now.
  [[nodiscard]] std::uint32_t room(std::uint32_t flow) const {
    const FlowState& state = states_[index(flow)];
    if (state.busy) return 0;
    if constexpr (kSingle) return state.waits() ? 0 : 1;
    return std::min<std::uint64_t>(window_ - (state.next - state.oldest), service_ != nullptr ? 1 : at_once_);
  }
  [[nodiscard]] std::uint64_t outstanding() const { return outstanding_; }
  [[nodiscard]] const Issued& issued() const { return issued_; }
  [[nodiscard]] Nanos last_sent_ns() const { return last_sent_ns_; }

  // Sends `count` requests, for which there is room. Latency counts from `due_ns`, or from now if that is 0.
  void issue(std::uint32_t flow, std::uint32_t count, bool measured, Nanos due_ns = 0) {
    if constexpr (kSingle) count = 1;
    FlowState& state = states_[index(flow)];
    const std::uint64_t mark = protocol().prepare(state, count, measured);
    const std::uint64_t first = std::exchange(state.next, state.next + count);
    (measured ? counters_.output.sent : counters_.output.warm) += count;
    outstanding_ += count;

    const Nanos sent_ns = os::now_ns();
    protocol().post(index(flow));
    if constexpr (kTellsRequests) engine_.note_request(sent_ns);

    for (std::uint32_t i = 0; i < count; ++i)
      pending(state, first + i) = {due_ns != 0 ? due_ns : sent_ns, sent_ns, mark};
    if constexpr (!kSingle) {
      issued_.requests += count;
      issued_.time_sum_ns += std::uint64_t{count} * sent_ns;
      last_sent_ns_ = sent_ns;
    }
    if (waiting_since_ns_ == 0) waiting_since_ns_ = sent_ns;
  }

  void flush() { engine_.flush(); }

  // Waits for replies and takes them. Calls `freed(flow)` when a flow may have gained room. Returns the time.
  template <class Freed>
  Nanos collect(Nanos max_wait_ns, Freed freed) {
    const std::span<const Completion> completions = engine_.reap(std::min(max_wait_ns, max_wait_ns_));
    const Nanos now_ns = os::now_ns();
    for (const Completion& done : completions) {
      protocol().handle(done, now_ns);
      freed(done.flow, now_ns);
    }
    if (now_ns >= next_check_ns_) [[unlikely]] {
      check_stall(now_ns);
      protocol().check(now_ns, freed);
    }
    return now_ns;
  }
  Nanos collect(Nanos max_wait_ns = kForever) {
    return collect(max_wait_ns, [](std::uint32_t, Nanos) {});
  }

 private:
  friend Protocol;
  static constexpr bool kTellsRequests = kSingle && requires(E engine) { engine.rest(); };

  // Each flow may have `window` requests unanswered. `scheduled` says that they have a time to keep.
  Requests(const Task& task, std::uint32_t window, bool scheduled, const RequestSizes& sizes)
      : task_(task),
        window_(window),
        at_once_(sizes.at_once),
        engine_(engine_setup(sizes, !scheduled && window == 1)),
        service_(scheduled ? &counters_.part("service") : nullptr),
        send_lag_(scheduled ? &counters_.part("send_lag") : nullptr) {
    counters_.flow_replies.resize(states_.size());
    for (std::size_t i = 0; i < states_.size(); ++i) states_[i].ring = &ring_[i * (mask_ + 1)];
  }

  [[nodiscard]] EngineSetup engine_setup(const RequestSizes& sizes, bool lockstep) const {
    EngineSetup setup = task_.engine_setup(sizes.send_bytes, sizes.receive_bytes);
    setup.lockstep = lockstep;
    setup.tick_ns = tick_ns_;
    setup.tells_requests = kTellsRequests;
    setup.reconnects = sizes.reconnects;
    return setup;
  }

  Protocol& protocol() { return static_cast<Protocol&>(*this); }
  static std::uint32_t index(std::uint32_t flow_or_receiver) { return kSingle ? 0 : flow_or_receiver; }
  Pending& pending(FlowState& state, std::uint64_t number) {
    return state.ring[kSingle ? 0 : number & mask_];
  }

  const Pending& end_oldest(FlowState& state) {
    --outstanding_;
    counters_.progress.add(1);
    return pending(state, state.oldest++);
  }
  void note_activity(Nanos now_ns) { waiting_since_ns_ = outstanding_ > 0 ? now_ns : 0; }
  void note_warmed(FlowState& state) {
    if (!std::exchange(state.warmed, true)) counters_.flows_answered.add(1);
  }

  // Takes the reply to a measured request.
  Interval& record(std::uint32_t flow, std::uint32_t responder, const Pending& request, Nanos now_ns,
                   std::uint64_t bytes) {
    if (!kSingle && service_ != nullptr) {
      counters_.peers[responder].note_first(now_ns, bytes);
      service_->record(now_ns - request.sent_ns);
      send_lag_->record(request.sent_ns - request.began_ns);
      counters_.cpu.busy();
    }
    return round_trips_.record(flow, responder, now_ns, now_ns - request.began_ns, bytes);
  }
  static Sample sample_of(std::uint16_t flow_id, std::uint64_t number, const Pending& request, Nanos now_ns) {
    return {flow_id, static_cast<std::int64_t>(number), request.began_ns, now_ns - request.began_ns,
            kSingle ? 0 : request.sent_ns - request.began_ns};
  }

  [[gnu::noinline]] void check_stall(Nanos now_ns) {
    if (outstanding_ == 0) return;
    if (task_.stalled(stall_, now_ns, waiting_since_ns_, draining_ && states_.size() > 1))
      task_.fail_stalled(protocol().stalled_flows());
    counters_.stall_checks.add(1);
  }
  [[nodiscard]] std::size_t waiting_flows() const {
    return std::ranges::count_if(states_, &FlowState::waits);
  }

  const Task& task_;
  Counters& counters_ = task_.counters;
  std::uint32_t window_;
  std::uint64_t mask_ = std::bit_ceil(window_) - 1;
  std::uint32_t at_once_;
  Nanos timeout_ns_ = task_.settings().datagrams() ? task_.settings().timeout_ns : kForever;
  Nanos tick_ns_ =
      std::clamp(std::min(timeout_ns_, task_.settings().stall_timeout_ns) / 2, kMicrosecond, kTick);
  E engine_;
  std::vector<Pending> ring_ = std::vector<Pending>(task_.flows.size() * (mask_ + 1));
  std::vector<FlowState> states_ = std::vector<FlowState>(task_.flows.size());
  RoundTrips round_trips_{task_, states_.size(), !TakesTimestamps<E>};
  Histogram* service_;  // both are null without a schedule
  Histogram* send_lag_;
  std::uint64_t outstanding_ = 0;
  Nanos waiting_since_ns_ = 0;  // since the last reply, or the first request after it; 0 if none is awaited
  bool draining_ = false;
  Issued issued_;
  Nanos last_sent_ns_ = 0;
  StallWatch stall_{task_.settings().stall_timeout_ns};
  Nanos next_check_ns_ = 0;
  Nanos max_wait_ns_ = tick_ns_;
};

}  // namespace socklab
