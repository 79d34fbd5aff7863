// The parts of the private link, in simulated time.
#include <map>

#include "check.hpp"
#include "link/bottleneck.hpp"
#include "link/delay_line.hpp"
#include "link/fq_codel.hpp"
#include "link/frames.hpp"
#include "link/loss.hpp"
#include "link/merging.hpp"

namespace socklab::link {
namespace {

using tests::near;

constexpr Nanos kMs = 1'000'000;
constexpr std::size_t kFull = 1250;  // which takes 1 ms at kRate
constexpr double kRate = 10e6;
constexpr std::uint8_t kEct0 = 2;

std::uint32_t header_sum(const Frame& frame) {
  std::uint32_t sum = 0;
  for (std::size_t at = kIp; at < kIp + 20; at += 2) sum += word(frame, at);
  return sum % 0xffff;
}

struct Segment {
  std::size_t length = kFull;
  std::uint16_t port = 1;
  std::uint8_t ecn = 0;
  std::uint16_t sequence = 0;
  std::uint8_t path = 0;
  bool ipv6 = false;

  [[nodiscard]] Packet at(Nanos arrived_ns) const {
    Frame frame(kVirtioHeader + length);
    const auto put = [&](std::size_t at, std::size_t value) { add_to_word(frame, at, value); };
    const std::size_t tcp = kIp + (ipv6 ? 40 : 20);
    frame[0] = 1;
    put(kIp - 2, ipv6 ? ETH_P_IPV6 : ETH_P_IP);
    if (ipv6) {
      put(kIp, 0x6000 | (ecn << 4)), put(kIp + 6, IPPROTO_TCP << 8), put(kIp + 24, 0xfd00),
          put(kIp + 26, path);
    } else {
      put(kIp, 0x4500 | ecn), put(kIp + 4, sequence), put(kIp + 6, 0x4000), put(kIp + 8, IPPROTO_TCP);
      put(kIp + 16, 0x0a00), put(kIp + 18, path << 8), put(kIp + 10, (0xffff - header_sum(frame)) % 0xffff);
    }
    put(tcp, port), put(tcp + 6, sequence), put(tcp + 12, 0x5010);
    static Classifier classifier;
    Packet packet = classifier.classify(frame);
    packet.arrived_ns = packet.due_ns = arrived_ns;
    return packet;
  }
};

struct Bench {
  Bench(std::unique_ptr<Discipline> queue, double limit_bytes, Capacity capacity = Capacity(kRate))
      : link(
            std::move(queue), std::move(capacity), limit_bytes,
            [this](Packet packet) { sent.push_back(std::move(packet)); },
            [this](const Packet& packet) {
              dropped.push_back(packet), dropped_after.push_back(sent.size());
            }) {}

  void burst(int count, const Segment& segment, Nanos time_ns = 0) {
    for (int i = 0; i < count; ++i) link.admit(segment.at(time_ns));
  }

  std::vector<Packet> sent;
  std::vector<Packet> dropped;
  std::vector<std::size_t> dropped_after;
  Bottleneck link;
};

TEST(a_fifo_keeps_its_rate_and_drops_what_would_wait_too_long) {
  Bench bench(std::make_unique<Fifo>(), 10 * kFull);
  bench.burst(20, {});
  bench.link.advance(kSecond);
  CHECK(bench.sent.size() == 11 && bench.dropped.size() == 9);
  for (Nanos due_ns = 0; const Packet& packet : bench.sent) CHECK(packet.due_ns == (due_ns += kMs));
  const QueueLog::Totals totals = bench.link.log().entries().back();
  CHECK(totals.packets == 11 && totals.waited_ns == 55 * kMs && totals.byte_ns == 55.0 * kMs * kFull);
}

TEST(a_long_log_of_the_queue_is_thinned_and_stays_exact) {
  QueueLog log;
  for (Nanos time_ns = 0; time_ns <= 100 * kSecond; time_ns += 7 * kMs) log.pass(time_ns, 3);
  const auto entries = log.entries();
  CHECK(entries.size() > 4096 && entries.size() < 8200);
  for (const auto& entry : entries) CHECK(entry.byte_ns == 3.0 * static_cast<double>(entry.time_ns));
}

// The queue is above the target from 5 ms on, and one packet leaves in each millisecond.
std::vector<std::size_t> control_law(std::size_t signals) {
  std::vector<std::size_t> times_ms;
  for (double time_ms = 105; times_ms.size() < signals; time_ms += 100 / std::sqrt(times_ms.size()))
    times_ms.push_back(static_cast<std::size_t>(std::ceil(time_ms)));
  return times_ms;
}

TEST(codel_drops_by_its_control_law_whenever_the_relay_looks) {
  for (const Nanos step_ns : {kMs / 3, 600 * kMs}) {
    Bench bench(std::make_unique<Codel>(kFull, true), 1e9);
    bench.burst(1000, {});
    for (Nanos time_ns = 0; time_ns <= 600 * kMs; time_ns += step_ns) bench.link.advance(time_ns);
    CHECK(bench.dropped_after == control_law(10));
  }
}

TEST(codel_marks_by_the_same_law_and_drops_nothing) {
  Bench bench(std::make_unique<Codel>(kFull, true), 1e9);
  bench.burst(1000, {.ecn = kEct0});
  bench.link.advance(600 * kMs);
  std::vector<std::size_t> marked;
  for (std::size_t i = 0; i < bench.sent.size(); ++i) {
    CHECK(bench.sent[i].marked == (bench.sent[i].bytes[kIp + 1] == 3));
    if (bench.sent[i].marked) marked.push_back(i);
  }
  CHECK(bench.dropped.empty() && marked == control_law(10));
}

TEST(codel_lets_a_short_burst_pass_and_never_drops_the_last_frames) {
  Bench burst(std::make_unique<Codel>(kFull, false), 1e9);
  for (const Nanos time_ns : {Nanos{0}, 101 * kMs, 202 * kMs}) burst.burst(100, {}, time_ns);
  burst.link.advance(kSecond);
  CHECK(burst.sent.size() == 300);
  Bench slow(std::make_unique<Codel>(kFull, false), 1e9, Capacity(kRate / 100));
  slow.burst(2, {});
  for (int i = 0; i < 50; ++i) slow.burst(1, {}, ((100 * i) + 1) * kMs);
  CHECK(slow.dropped.empty());
}

TEST(codel_resumes_its_rate_of_drops_only_soon_after_an_episode) {
  for (const auto& [pause_ms, gap_ms] : {std::pair{100, 34}, std::pair{5000, 100}}) {
    Bench bench(std::make_unique<Codel>(kFull, false), 1e9);
    bench.burst(600, {});
    bench.link.advance(600 * kMs);
    CHECK(bench.dropped.size() == 10);
    bench.burst(600, {}, (600 + pause_ms) * kMs);
    bench.link.advance(10 * kSecond);
    CHECK(std::cmp_equal(bench.dropped_after[11] - bench.dropped_after[10], gap_ms));
  }
}

TEST(fq_codel_shares_bytes_evenly_and_a_sparse_flow_waits_for_one_frame) {
  Bench bench(std::make_unique<FqCodel>(kFull, false), 1e9);
  const std::array<Segment, 3> flows{{{kFull, 1}, {kFull / 2, 2}, {kFull, 3}}};
  for (Nanos time_ns = 0; time_ns < kSecond; time_ns += kMs) {
    for (const Segment& flow : flows) bench.burst(flow.port, flow, time_ns);
    if (time_ns % (20 * kMs) == 10 * kMs) bench.burst(1, {125, 4}, time_ns);
  }
  std::map<std::uint32_t, double> bytes;
  for (const Packet& packet : bench.sent) {
    bytes[word(packet.bytes, kIp + 20)] += static_cast<double>(packet.length());
    if (packet.length() == 125) CHECK(packet.due_ns - packet.arrived_ns <= kMs + (kMs / 10));
  }
  CHECK(bytes[4] == 50 * 125 && bytes[1] > 330 * kFull);
  CHECK(std::abs(bytes[1] - bytes[2]) <= kFull && std::abs(bytes[1] - bytes[3]) <= kFull);
}

TEST(a_flow_that_keeps_coming_back_does_not_starve_an_old_one) {
  Bench bench(std::make_unique<FqCodel>(kFull, true), 1e9);
  bench.burst(100, {.ecn = kEct0});
  for (int i = 0; i < 100; ++i) bench.burst(1, {kFull - 1, 2}, i * kMs);
  CHECK(std::ranges::count(bench.sent, kFull, &Packet::length) >= 49);
}

TEST(fq_codel_signals_to_short_queues_that_together_keep_the_link_busy) {
  Bench bench(std::make_unique<FqCodel>(kFull, true), 1e9);
  const auto segment = [](int i) { return Segment{kFull, static_cast<std::uint16_t>(i % 10), kEct0}; };
  for (int i = 0; i < 1000; ++i) bench.burst(1, segment(i), std::max(i - 15, 0) * kMs);
  CHECK(bench.dropped.empty() && std::ranges::count(bench.sent, true, &Packet::marked) > 10);
}

TEST(a_full_fq_codel_drops_from_its_longest_queue) {
  Bench bench(std::make_unique<FqCodel>(kFull, false), 20 * kFull);
  bench.burst(21, {});
  bench.burst(3, {125, 2});
  bench.link.advance(kSecond);
  CHECK(bench.dropped.size() == 10 && bench.sent.size() == 14);
  CHECK(std::ranges::count(bench.dropped, kFull, &Packet::length) == 10);
}

TEST(a_mark_keeps_the_checksum_right_and_needs_the_senders_offer) {
  for (int id = 0; id <= 0xffff; ++id) {
    const auto ecn = static_cast<std::uint8_t>(id % 4);
    Packet packet = Segment{.length = 60, .ecn = ecn, .sequence = static_cast<std::uint16_t>(id)}.at(0);
    CHECK(packet.mark() == (ecn != 0));
    CHECK(header_sum(packet.bytes) == 0 && packet.bytes[kIp + 1] == (ecn != 0 ? 3 : 0));
  }
  Packet six = Segment{.ecn = kEct0, .ipv6 = true}.at(0);
  CHECK(six.mark() && word(six.bytes, kIp) == 0x6030 && !Segment{.ipv6 = true}.at(0).mark());
}

TEST(a_marked_segment_is_not_merged_with_an_unmarked_one) {
  for (const bool ipv6 : {false, true}) {
    for (const bool marked : {false, true}) {
      const auto payload = static_cast<std::uint16_t>(kFull - (ipv6 ? 74 : 54));
      Packet first = Segment{.ecn = kEct0, .ipv6 = ipv6}.at(0);
      Packet next = Segment{.ecn = kEct0, .sequence = payload, .ipv6 = ipv6}.at(0);
      if (marked) next.mark();
      CHECK(MergedSegments(first.bytes).add(next.bytes).has_value() == !marked);
    }
  }
}

TEST(the_rate_follows_a_trace_from_its_start_and_repeats_it) {
  const std::vector<Capacity::Point> trace{{0, 0}, {1e9, 5e6}, {2e9, 5e6}, {3e9, 6e6}};
  Bench bench(std::make_unique<Fifo>(), 1e9, Capacity(2e6, trace));
  bench.link.start_trace(kSecond);
  bench.burst(1500, {});
  bench.link.advance(10 * kSecond);
  std::array<int, 8> packets{};
  for (const Packet& packet : bench.sent) ++packets.at((packet.due_ns - 1000) / kSecond);
  const std::array expected{200, 500, 0, 100, 500, 0, 100, 100};
  for (std::size_t i = 0; i < expected.size(); ++i) CHECK(std::abs(packets[i] - expected[i]) <= 1);
}

TEST(losses_have_their_share_and_their_mean_burst) {
  for (const auto& [share, burst] : {std::pair{0.05, 10.0}, {0.2, 1.0}, {0.6, 2.5}, {0.2, 0.0}}) {
    Loss loss(share, burst, 1);
    double lost = 0;
    double bursts = 0;
    bool before = false;
    for (int i = 0; i < 2'000'000; ++i) {
      const bool now = loss.strikes();
      lost += now ? 1 : 0;
      bursts += now && !before ? 1 : 0;
      before = now;
    }
    CHECK(near(lost / 2e6, share, 0.05) && near(lost / bursts, burst > 0 ? burst : 1 / (1 - share), 0.05));
  }
}

TEST(each_path_has_its_own_delay) {
  for (const bool ipv6 : {false, true}) {
    DelayLine line({20 * kMs, 5 * kMs}, 0, 0, 0, 1);
    line.add(Segment{.ipv6 = ipv6}.at(0));
    line.add(Segment{.path = 1, .ipv6 = ipv6}.at(kMs));
    CHECK(line.next_due_ns() == 6 * kMs && !line.take((6 * kMs) - 1));
    for (const Nanos due_ns : {6 * kMs, 20 * kMs})
      CHECK(line.take(kSecond).value_or(Packet{}).due_ns == due_ns);
  }
}

TEST(the_given_share_is_overtaken_and_nothing_is_early_or_lost) {
  DelayLine line({5 * kMs}, 0, 0.2, 20 * kMs, 1);
  for (int i = 0; i < 40'000; ++i)
    line.add(Segment{.length = 60, .port = static_cast<std::uint16_t>(i % 2)}.at(i * kMs));
  std::map<int, Nanos> newest_ns;
  int count = 0;
  int overtaken = 0;
  for (; const auto packet = line.take(100 * kSecond); ++count) {
    CHECK(packet->due_ns >= packet->arrived_ns + (5 * kMs));
    overtaken += packet->arrived_ns < newest_ns[packet->flow] ? 1 : 0;
    newest_ns[packet->flow] = std::max(newest_ns[packet->flow], packet->arrived_ns);
  }
  CHECK(count == 40'000 && near(overtaken, 8000, 0.05));
}

}  // namespace
}  // namespace socklab::link
