// The accounting, against the plainest way to get the same answer.
#include <numeric>
#include <set>
#include <thread>

#include "check.hpp"
#include "measure/counters.hpp"
#include "measure/sequence.hpp"
#include "tasks.hpp"
#include "workloads/message.hpp"
#include "workloads/round_trips.hpp"

namespace socklab::tests {
namespace {

TEST(a_window_agrees_with_a_plain_set) {
  for (std::uint64_t seed = 1; seed <= 60; ++seed) {
    Random random(seed);
    const std::uint64_t span = 1 + random.below(700);
    SequenceWindow window(span, seed % 2 == 0);
    std::set<std::uint64_t> seen;
    std::uint64_t highest = seed % 3 == 0 ? std::uint64_t{1} << 36 : kFirstSequence;
    for (int step = 0; step < 300; ++step) {
      const std::uint64_t jump = random.below(20) == 0 ? random.below(10 * span) : random.below(40);
      const std::uint64_t first = random.below(3) == 0 ? highest - random.below(span + 1) : highest + jump;
      const auto count = static_cast<std::uint32_t>(1 + random.below(random.below(4) == 0 ? 70 : 1));
      std::uint32_t fresh = 0;
      for (std::uint64_t number = first; number < first + count; ++number)
        fresh += seen.insert(number).second;
      const SequenceWindow::Marked marked = window.mark(first, count);
      CHECK(marked.fresh == fresh && marked.duplicates == count - fresh && marked.expired == 0);
      highest = *seen.rbegin();
    }
  }
}

TEST(a_number_older_than_the_window_is_never_counted_twice) {
  SequenceWindow window(100, false);
  CHECK(window.mark(kFirstSequence, 5000).fresh == 5000);
  const SequenceWindow::Marked again = window.mark(kFirstSequence, 5000);
  CHECK(again.fresh == 0 && again.duplicates > 100 && again.expired == 5000 - again.duplicates);
  CHECK(again.expired > 4000);
}

TEST(threads_that_share_a_window_count_each_number_once) {
  constexpr std::uint64_t kNumbers = 100'000;
  SequenceWindow window(kNumbers, true);
  std::atomic<std::uint64_t> fresh = 0;
  const auto mark_all = [&] {
    std::uint64_t own = 0;
    for (std::uint64_t i = 0; i < kNumbers; ++i) own += window.mark(kFirstSequence + i).fresh;
    fresh += own;
  };
  std::array threads{std::thread(mark_all), std::thread(mark_all), std::thread(mark_all)};
  for (std::thread& thread : threads) thread.join();
  CHECK(fresh == kNumbers);
}

TEST(buckets_rise_without_gaps_and_span_under_one_part_in_128) {
  std::size_t next = 0;
  for (std::uint64_t low = 0; low < std::uint64_t{1} << 63; ++next) {
    const std::uint64_t width = std::max<std::uint64_t>(std::bit_floor(low) / 128, 1);
    CHECK(Histogram::bucket_of(low) == next && Histogram::bucket_of(low + width - 1) == next);
    low += width;
  }
  Histogram histogram;
  histogram.enable();
  CHECK(histogram.counts.size() == next);
}

TEST(five_billion_samples_and_a_five_second_round_trip_overflow_nothing) {
  constexpr std::uint64_t kSamples = 5'000'000'000;
  TestTask test;
  Counters& counters = test.counters;
  RoundTrips round_trips(test.task, 1, false);
  Delivery& peer = counters.peers[0];
  peer.delay.record(10'000, kSamples);
  peer.received = kSamples;
  counters.series.begin(0, kMillisecond);
  round_trips.record(0, 0, 5 * kSecond, 5 * kSecond, 64);
  CHECK(peer.received == kSamples + 1);
  CHECK(peer.delay.counts[Histogram::bucket_of(10'000)] == kSamples);
  CHECK(peer.delay.min_ns == 10'000 && peer.delay.max_ns == 5 * kSecond);
  CHECK(peer.delay.sum_ns == 5e13 + 5e9 && near(peer.delay.sum_of_squares, 5e17 + 25e18, 1e-12));
  CHECK(counters.series.intervals().back().delay_max_ns == 5 * kSecond);
}

TEST(jitter_is_the_mean_of_rfc_3550s_estimate_whatever_the_clocks_offset) {
  for (std::uint64_t seed = 1; seed <= 20; ++seed) {
    Random random(seed);
    const Nanos offset_ns = (static_cast<Nanos>(seed) - 10) * 86'400 * kSecond;
    Jitter jitter;
    std::vector<double> delays;
    for (int step = 0; step < 200; ++step) {
      const auto delay_ns = static_cast<Nanos>(random.below(5 * kSecond));
      const auto times = static_cast<std::uint32_t>(1 + random.below(seed % 2 == 0 ? 64 : 1));
      jitter.add(delay_ns + offset_ns, times);
      delays.insert(delays.end(), times, static_cast<double>(delay_ns));
    }
    double estimate = 0;
    double estimates = 0;
    double changes = 0;
    for (std::size_t i = 1; i < delays.size(); ++i) {
      changes += std::abs(delays[i] - delays[i - 1]);
      estimate += (std::abs(delays[i] - delays[i - 1]) - estimate) / 16;
      estimates += estimate;
    }
    JitterSums sums;
    jitter.add_to(sums);
    CHECK(sums.steps == delays.size() - 1 && sums.ipdv_sum_ns == changes);
    CHECK(near(sums.rfc3550_sum_ns, estimates, 1e-9));
  }
}

TEST(a_series_keeps_every_delivery_in_its_interval_however_long_it_runs) {
  constexpr Nanos kOrigin = 7 * kSecond;
  for (std::uint64_t seed = 1; seed <= 30; ++seed) {
    Random random(seed);
    Series series;
    series.begin(kOrigin, kMillisecond);
    std::vector<Nanos> times{kOrigin};
    for (int step = 0; step < 1000; ++step) {
      times.push_back(times.back() + static_cast<Nanos>(random.below(std::uint64_t{4096} << seed)));
    }
    for (const Nanos now_ns : times) ++series.at(now_ns).messages;
    std::vector<std::int64_t> expected(((times.back() - kOrigin) / series.interval_ns()) + 1);
    for (const Nanos now_ns : times) ++expected[(now_ns - kOrigin) / series.interval_ns()];
    CHECK(expected.size() <= Series::kCapacity);
    CHECK(std::ranges::equal(series.intervals(), expected, {}, &Interval::messages));
  }
}

TEST(capped_samples_are_a_uniform_choice) {
  Samples samples;
  samples.enable(10'000, 1);
  for (std::int64_t i = 0; i < 200'000; ++i) {
    if (Sample* sample = samples.next()) sample->sequence = i;
  }
  std::array<int, 10> tenths{};
  for (const Sample& sample : samples.kept()) ++tenths.at(sample.sequence / 20'000);
  CHECK(samples.kept().size() == 10'000);
  for (const int count : tenths) CHECK(near(count, 1000, 0.12));
}

}  // namespace
}  // namespace socklab::tests
