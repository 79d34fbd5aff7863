// Turns what the threads measured into a result frame. Arrays go into its blob as 64-bit integers, and
// the head gives each as [offset, count], in integers.
#pragma once

#include <deque>
#include <nlohmann/json.hpp>

#include "agent/part.hpp"
#include "agent/settings.hpp"
#include "measure/counters.hpp"

namespace socklab {

namespace os {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(Usage, thread_cpu_ns, process_cpu_ns, context_switches, cpu,
                                                  numa_node)
}  // namespace os
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(ListenAddress, address, port, rendezvous, pid,
                                                  pid_namespace, handles)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(Output, sent, warm, first_warm, first_turn, refused, unsent,
                                                  port_waits, backlog_ns, begin_ns, end_ns, last_ns)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(Cycles, requests, begin_ns, end_ns, in_flight_ns)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(JitterSums, steps, ipdv_sum_ns, rfc3550_sum_ns)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(Delivery, received, bytes, duplicates, reordered, late,
                                                  first_bytes, first_ns, last_ns, last_sent_ns, warm_bytes,
                                                  closed_ns, jitter)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(Dequeues, count, messages, least, most)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(ServerCounters, errors, closed, cut_off, refused,
                                                  reconnects, replies, first_error)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(PatternCounters, sent, bytes_sent, bytes_received, errors,
                                                  misses)

class ResultWriter {
 public:
  // The counters must not change until write().
  Json describe(const Counters& counters) {
    Json described{{"output", counters.output},
                   {"warm_received", counters.warm_received.get()},
                   {"warm_handled", counters.warm_handled},
                   {"cycles", counters.cycles},
                   {"tcp_limits", counters.tcp_limits},
                   {"cpu_span_ns", counters.cpu.span_ns()},
                   {"spans", refer(std::as_bytes(counters.cpu.spans()))},
                   {"totals", counters.totals},
                   {"strays", counters.strays},
                   {"answered", counters.answered},
                   {"dequeues", counters.dequeues},
                   {"server", counters.server},
                   {"flow_replies", refer(std::as_bytes(std::span(counters.flow_replies)))},
                   {"peers", Json::array()},
                   {"parts", Json::object()},
                   {"flow_bytes", refer(std::as_bytes(std::span(counters.flow_bytes)))},
                   {"samples", refer(std::as_bytes(counters.samples.kept()))},
                   {"series", refer(std::as_bytes(counters.series.intervals()))},
                   {"interval_ns", counters.series.interval_ns()},
                   {"features", counters.engine.features},
                   {"counters", counters.engine.counters}};
    for (const Delivery& peer : counters.peers) described["peers"].push_back(describe(peer));
    for (const auto& [name, histogram] : counters.parts) described["parts"][name] = describe(histogram);
    for (const PatternCounters& pattern : counters.patterns) {
      described["patterns"].push_back(pattern);
      described["patterns"].back()["delay"] = describe(pattern.delay);
    }
    described["stamped"] = refer(std::as_bytes(counters.stages.kept()));
    described["stamped_limit"] = counters.stages.limit();
    if (counters.retransmits) described["retransmits"] = *counters.retransmits;
    if (counters.drops_before) described["drops_before"] = *counters.drops_before;
    if (counters.cpu.opened()) described["usage"] = {counters.cpu.begin(), counters.cpu.end()};
    return described;
  }

  void write(Json head, Part part = {}) const { part.write(std::move(head), pieces_); }

 private:
  Json describe(const Histogram& histogram) {
    std::vector<std::uint64_t>& pairs = owned_.emplace_back();
    for (std::size_t bucket = 0; bucket < histogram.counts.size(); ++bucket) {
      if (histogram.counts[bucket] != 0) pairs.insert(pairs.end(), {bucket, histogram.counts[bucket]});
    }
    if (pairs.empty()) return nullptr;
    return {{"pairs", refer(std::as_bytes(std::span(pairs)))},
            {"min_ns", histogram.min_ns},
            {"max_ns", histogram.max_ns},
            {"sum_ns", histogram.sum_ns},
            {"sum_of_squares", histogram.sum_of_squares}};
  }

  Json describe(const Delivery& delivery) {
    Json described = delivery;
    described["delay"] = describe(delivery.delay);
    described["arrivals"] = refer(std::as_bytes(delivery.arrivals.points()));
    return described;
  }

  Json refer(std::span<const std::byte> bytes) {
    const std::size_t count = bytes.size() / sizeof(std::int64_t);
    pieces_.push_back(bytes);
    return {std::exchange(integers_, integers_ + count), count};
  }

  std::vector<std::span<const std::byte>> pieces_;
  std::deque<std::vector<std::uint64_t>> owned_;
  std::size_t integers_ = 0;
};

}  // namespace socklab
