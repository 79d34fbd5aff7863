// Records the replies that one thread gets, whatever carried them.
#pragma once

#include "workloads/task.hpp"

namespace socklab {

class RoundTrips {
 public:
  // The replies of each receiver on each flow have a jitter of their own.
  RoundTrips(const Task& task, std::size_t flows, bool keeps_samples)
      : counters_(task.counters), flows_(flows), jitters_(flows * task.hop.receivers) {
    counters_.peers.resize(task.hop.receivers);
    for (Delivery& peer : counters_.peers) peer.delay.enable();
    if (keeps_samples) counters_.samples.enable(task.share_of(task.settings().max_samples), task.seed());
  }
  RoundTrips(const RoundTrips&) = delete;
  RoundTrips& operator=(const RoundTrips&) = delete;

  // Also when the trial fails: the counts so far are kept.
  ~RoundTrips() {
    for (std::size_t i = 0; i < jitters_.size(); ++i) jitters_[i].add_to(counters_.peers[i / flows_].jitter);
  }

  // Returns the interval of the time series that the reply fell into.
  Interval& record(std::uint32_t flow, std::uint32_t responder, Nanos now_ns, Nanos rtt_ns,
                   std::uint64_t bytes) {
    Delivery& peer = counters_.peers[responder];
    ++peer.received;
    peer.bytes += bytes;
    peer.last_ns = now_ns - counters_.paused_ns;
    peer.delay.record(rtt_ns);
    jitters_[(responder * flows_) + flow].add(rtt_ns);
    Interval& interval = counters_.series.at(peer.last_ns);
    ++interval.messages;
    interval.delay_sum_ns += rtt_ns;
    interval.delay_max_ns = std::max(interval.delay_max_ns, rtt_ns);
    return interval;
  }

  // Few replies are kept as samples, so `make_sample` is called only for those.
  template <class Make>
  void keep(Make make_sample) {
    if (Sample* kept = counters_.samples.next()) {
      *kept = make_sample();
      kept->time_ns -= counters_.paused_ns;
    }
  }

  // A reply of the warm-up has a cost, and takes a share of the path, if it comes in the measured phase.
  [[gnu::noinline]] void note_warm(std::uint32_t responder, Nanos now_ns, std::uint64_t bytes) {
    if (!counters_.cpu.counting()) return;
    ++counters_.warm_handled;
    if (bytes == 0) return;
    counters_.series.at(now_ns - counters_.paused_ns).warm_bytes += static_cast<std::int64_t>(bytes);
    if (Delivery& peer = counters_.peers[responder]; peer.received > 0) peer.warm_bytes += bytes;
  }

 private:
  Counters& counters_;
  std::size_t flows_;
  std::vector<Jitter> jitters_;
};

}  // namespace socklab
