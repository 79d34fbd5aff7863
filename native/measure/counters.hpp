// All that one thread measures. Only that thread writes it, and the controller adds the threads up.
#pragma once

#include "measure/cpu.hpp"
#include "measure/histogram.hpp"
#include "measure/jitter.hpp"
#include "measure/samples.hpp"
#include "measure/series.hpp"
#include "measure/stages.hpp"
#include "platform/counters.hpp"

namespace socklab {

// Times a closed loop over whole cycles. A cycle is as many completed requests as the loop keeps in flight,
// so it ends at the point of the pattern where it began, however the replies bunch.
struct Cycles {
  std::uint64_t requests = 0;  // completed between the two times, of either phase
  Nanos begin_ns = 0;
  Nanos end_ns = 0;
  Nanos in_flight_ns = 0;  // the time that requests spent in flight between them, added up
};

// What a loop has sent so far.
struct Issued {
  std::uint64_t requests = 0;
  std::uint64_t time_sum_ns = 0;  // of their sends. It may wrap: only differences are used
};

class CycleTimer {
 public:
  // Each slice has a timer of its own, which adds to the cycles of the slices before it.
  CycleTimer(Cycles& cycles, std::uint64_t length) : cycles_(cycles), earlier_(cycles), length_(length) {}

  // Called after each look for replies. True if that ended a cycle of the measured phase.
  bool note(Nanos now_ns, const Issued& issued, std::uint64_t outstanding, bool measured) {
    const std::uint64_t before = completed_;
    completed_ = issued.requests - outstanding;
    completion_sum_ns_ += (completed_ - before) * now_ns;
    if (!measured || completed_ == before || completed_ < next_) [[likely]]
      return false;
    const std::uint64_t in_flight_ns = completion_sum_ns_ + (outstanding * now_ns) - issued.time_sum_ns;
    if (next_ == 0) {
      first_ = before + 1;
      first_in_flight_ns_ = in_flight_ns;
      begin_ns_ = now_ns;
    }
    const std::uint64_t requests = (completed_ - first_) / length_ * length_;
    next_ = first_ + requests + length_;
    if (now_ns == begin_ns_) return false;
    const bool first = earlier_.begin_ns == 0;
    cycles_ = {earlier_.requests + requests, first ? begin_ns_ : earlier_.begin_ns,
               first ? now_ns : earlier_.end_ns + (now_ns - begin_ns_),
               earlier_.in_flight_ns + static_cast<Nanos>(in_flight_ns - first_in_flight_ns_)};
    return true;
  }

 private:
  Cycles& cycles_;
  Cycles earlier_;
  Nanos begin_ns_ = 0;
  std::uint64_t length_;
  std::uint64_t completed_ = 0;
  std::uint64_t completion_sum_ns_ = 0;
  std::uint64_t first_ = 0;  // the number of the completion with which the first cycle began
  std::uint64_t next_ = 0;   // and of that with which the next one will
  std::uint64_t first_in_flight_ns_ = 0;
};

// A counter that its thread writes without a locked instruction, and that another may read.
class LiveCounter {
 public:
  void set(std::uint64_t value) { value_.store(value, std::memory_order_relaxed); }
  void add(std::uint64_t amount) { set(get() + amount); }
  [[nodiscard]] std::uint64_t get() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<std::uint64_t> value_ = 0;
};

// The measured messages that a thread sent.
struct Output {
  std::uint64_t sent = 0;
  std::uint64_t warm = 0;        // sent in the warm-up, and counted nowhere else
  std::int64_t first_warm = -1;  // the part of that in the first turn, once the thread has paused
  std::int64_t first_turn = -1;  // all that it sent in that turn
  std::uint64_t refused = 0;
  std::uint64_t unsent = 0;
  std::uint64_t port_waits = 0;
  Nanos backlog_ns = 0;  // how overdue the first unsent message was at the end
  Nanos begin_ns = 0;
  Nanos end_ns = 0;
  Nanos last_ns = 0;  // of a flood's last send
};

// The measured messages that arrived from one peer.
struct Delivery {
  std::uint64_t received = 0;
  std::uint64_t bytes = 0;
  std::uint64_t duplicates = 0;
  std::uint64_t reordered = 0;
  std::uint64_t late = 0;
  // Nobody saw the first arrival's time begin, so its bytes are kept apart for the rate.
  std::uint64_t first_bytes = 0;
  Nanos first_ns = 0;
  Nanos last_ns = 0;
  Nanos last_sent_ns = 0;        // on the sender's clock, where messages carry it
  std::uint64_t warm_bytes = 0;  // of the warm-up, that arrived among them
  Nanos closed_ns = 0;           // when the first of a stream's flows ended
  Arrivals arrivals;             // of a stream
  JitterSums jitter;
  Histogram delay;

  void note_first(Nanos now_ns, std::uint64_t size) {
    if (first_ns == 0) [[unlikely]]
      first_ns = now_ns;
    if (now_ns == first_ns) [[unlikely]]
      first_bytes += size;
  }

  void arrive(Nanos now_ns, std::uint64_t size) {
    note_first(now_ns, size);
    last_ns = now_ns;
    bytes += size;
  }
};

// How many messages each receive call, or each look at a completion queue, brought.
struct Dequeues {
  std::uint64_t count = 0;
  std::uint64_t messages = 0;
  std::uint64_t least = 0;
  std::uint64_t most = 0;

  void add(std::uint64_t size) {
    least = count++ == 0 ? size : std::min(least, size);
    most = std::max(most, size);
    messages += size;
  }
};

// The measured requests of one pattern of a mix.
struct PatternCounters {
  std::uint64_t sent = 0;
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_received = 0;
  std::uint64_t errors = 0;
  std::uint64_t misses = 0;
  Histogram delay;
};

// What only another server can cause.
struct ServerCounters {
  // The measured requests that failed. The next three count those of them that had no reply.
  std::uint64_t errors = 0;
  std::uint64_t closed = 0;
  std::uint64_t cut_off = 0;
  std::uint64_t refused = 0;
  std::uint64_t reconnects = 0;
  std::vector<std::uint64_t> replies;  // the measured ones, by `Reply::kind`
  std::string first_error;             // among them
  LiveCounter largest_reply;           // of the warm-up

  void note_reply_size(std::uint64_t bytes) {
    largest_reply.add(bytes - std::min(bytes, largest_reply.get()));
  }
};

// What an engine had in effect, and what it counted.
struct EngineReport {
  std::map<std::string, bool> features;
  std::map<std::string, std::uint64_t> counters;
};

struct alignas(kCacheLine) Counters {
  LiveCounter progress;  // rises with every delivery, or with every send where nothing comes back
  LiveCounter warm_received;
  LiveCounter
      stall_checks;  // rises while the thread awaits replies and finds no stall, though none may be whole yet
  LiveCounter flows_answered;
  LiveCounter first_arrival_ns;   // of a flood, in either phase
  LiveCounter latest_arrival_ns;  // of one-way traffic, in the first turn or in a slice
  // The time between the slices so far. The times that a thread reports leave it out, as if it had not
  // passed.
  Nanos paused_ns = 0;
  Output output;
  Cycles cycles;
  std::uint64_t warm_handled = 0;  // warm-up messages, or a stream's bytes, whose cost is in the CPU window
  std::vector<Delivery> peers;
  std::uint64_t strays = 0;
  std::uint64_t answered = 0;
  std::optional<std::uint64_t> retransmits;
  std::map<std::string, std::int64_t> tcp_limits;  // over a stream's measured phase, added up over its flows
  std::optional<std::uint64_t> drops_before;       // of its socket, when the first measured datagram came
  std::vector<std::int64_t> flow_bytes;
  std::vector<std::int64_t> flow_replies;  // each flow's measured requests that had ended when sending did
  Dequeues dequeues;
  std::map<std::string, Histogram> parts;  // of the round trip: service, send_lag, connect, the stages
  Samples samples;
  Series series;
  CpuWindow cpu;
  os::Totals totals;  // from the start to the thread's end, with the warm-up
  EngineReport engine;
  ServerCounters server;
  std::vector<PatternCounters> patterns;
  LowestRanks stages;  // with `timestamps`, in the place of the samples

  Histogram& part(const std::string& name) {
    parts[name].enable();
    return parts[name];
  }
};

}  // namespace socklab
