// The open loop's schedule, under a scripted clock that lies wholly in the past.
#include "workloads/timetable.hpp"

#include "check.hpp"
#include "jobs.hpp"

namespace socklab::tests {
namespace {

constexpr Nanos kStart = 1;

// The due times of the measured messages, for a sender that keeps up until `stop_ns`.
std::vector<Nanos> follow(Timetable& timetable, Nanos stop_ns = kForever) {
  std::vector<Nanos> times;
  for (Nanos now_ns = kStart; now_ns < stop_ns && timetable.running(now_ns);) {
    const Nanos due_ns = timetable.due_ns();
    if (timetable.take(now_ns, 1) == 1 && timetable.measured()) times.push_back(due_ns);
    now_ns += std::max<Nanos>(timetable.idle_ns(now_ns), 0);
  }
  return times;
}

TEST(rounding_never_adds_up_in_a_schedule) {
  Stand stand;
  stand.settings = {.rate = 300'000, .duration_ns = kSecond, .warmup_ns = 12'345};
  Timetable timetable(stand.job, kStart);
  const std::vector<Nanos> times = follow(timetable);
  timetable.close();
  CHECK(times.size() == 300'000 && stand.tally.output.unsent == 0);
  for (Nanos i = 0; i < 300'000; ++i) CHECK(times[i] == kStart + 12'345 + (((10'000 * i) + 1) / 3));
}

TEST(a_stall_moves_no_message_and_those_never_sent_are_counted) {
  Stand stand;
  stand.settings = {.rate = 1000, .duration_ns = kSecond};
  Timetable timetable(stand.job, kStart);
  CHECK(follow(timetable, kStart + (100 * kMillisecond)).size() == 100);
  CHECK(timetable.due_ns() == kStart + (100 * kMillisecond));
  CHECK(timetable.take(kStart + (300 * kMillisecond), 1024) == 201);
  CHECK(!timetable.running(kStart + kSecond));
  timetable.close();
  CHECK(stand.tally.output.unsent == 699 && stand.tally.output.backlog_ns == 699 * kMillisecond);
  CHECK(stand.tally.output.end_ns - stand.tally.output.begin_ns == kSecond);
}

TEST(threads_take_turns_and_divide_the_count) {
  std::vector<Nanos> times;
  for (std::uint32_t thread = 0; thread < 3; ++thread) {
    Stand stand;
    stand.settings = {.rate = 1000, .threads = 3, .count = 100};
    stand.job.thread = thread;
    Timetable timetable(stand.job, kStart);
    std::ranges::copy(follow(timetable), std::back_inserter(times));
  }
  std::ranges::sort(times);
  CHECK(times.size() == 100);
  for (Nanos i = 0; i < 100; ++i) CHECK(times[i] == kStart + (i * kMillisecond));
}

TEST(poisson_arrivals_have_the_rate_and_exponential_gaps) {
  Stand stand;
  stand.settings = {.rate = 100'000, .arrivals = "poisson", .duration_ns = kSecond};
  Timetable timetable(stand.job, kStart);
  const std::vector<Nanos> times = follow(timetable);
  double long_gaps = 0;
  for (std::size_t i = 1; i < times.size(); ++i) long_gaps += times[i] - times[i - 1] > 20'000 ? 1 : 0;
  CHECK(near(static_cast<double>(times.size()), 100'000, 0.01));
  CHECK(near(long_gaps, 100'000 * std::exp(-2), 0.03));
}

}  // namespace
}  // namespace socklab::tests
