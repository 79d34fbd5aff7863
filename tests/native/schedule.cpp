// The open loop's schedule, under a scripted clock that lies wholly in the past.
#include "workloads/schedule.hpp"

#include "check.hpp"
#include "tasks.hpp"

namespace socklab::tests {
namespace {

constexpr Nanos kStart = 1;

// The due times of the measured messages, for a sender that keeps up until `stop_ns`.
std::vector<Nanos> follow(Schedule& schedule, Nanos stop_ns = kForever) {
  std::vector<Nanos> times;
  for (Nanos now_ns = kStart; now_ns < stop_ns && schedule.running(now_ns);) {
    const Nanos due_ns = schedule.due_ns();
    if (schedule.take(now_ns, 1) == 1 && schedule.measured()) times.push_back(due_ns);
    now_ns += std::max<Nanos>(schedule.idle_ns(now_ns), 0);
  }
  return times;
}

TEST(rounding_never_adds_up_in_a_schedule) {
  TestTask test;
  test.settings = {.rate = 300'000, .duration_ns = kSecond, .warmup_ns = 12'345};
  Schedule schedule(test.task, kStart);
  const std::vector<Nanos> times = follow(schedule);
  schedule.close();
  CHECK(times.size() == 300'000 && test.counters.output.unsent == 0);
  for (Nanos i = 0; i < 300'000; ++i) CHECK(times[i] == kStart + 12'345 + (((10'000 * i) + 1) / 3));
}

TEST(a_stall_moves_no_message_and_those_never_sent_are_counted) {
  TestTask test;
  test.settings = {.rate = 1000, .duration_ns = kSecond};
  Schedule schedule(test.task, kStart);
  CHECK(follow(schedule, kStart + (100 * kMillisecond)).size() == 100);
  CHECK(schedule.due_ns() == kStart + (100 * kMillisecond));
  CHECK(schedule.take(kStart + (300 * kMillisecond), 1024) == 201);
  CHECK(!schedule.running(kStart + kSecond));
  schedule.close();
  CHECK(test.counters.output.unsent == 699 && test.counters.output.backlog_ns == 699 * kMillisecond);
  CHECK(test.counters.output.end_ns - test.counters.output.begin_ns == kSecond);
}

TEST(threads_take_turns_and_divide_the_count) {
  std::vector<Nanos> times;
  for (std::uint32_t thread = 0; thread < 3; ++thread) {
    TestTask test;
    test.settings = {.rate = 1000, .threads = 3, .count = 100};
    test.task.thread = thread;
    Schedule schedule(test.task, kStart);
    std::ranges::copy(follow(schedule), std::back_inserter(times));
  }
  std::ranges::sort(times);
  CHECK(times.size() == 100);
  for (Nanos i = 0; i < 100; ++i) CHECK(times[i] == kStart + (i * kMillisecond));
}

TEST(poisson_arrivals_have_the_rate_and_exponential_gaps) {
  TestTask test;
  test.settings = {.rate = 100'000, .arrivals = "poisson", .duration_ns = kSecond};
  Schedule schedule(test.task, kStart);
  const std::vector<Nanos> times = follow(schedule);
  double long_gaps = 0;
  for (std::size_t i = 1; i < times.size(); ++i) long_gaps += times[i] - times[i - 1] > 20'000 ? 1 : 0;
  CHECK(near(static_cast<double>(times.size()), 100'000, 0.01));
  CHECK(near(long_gaps, 100'000 * std::exp(-2), 0.03));
}

}  // namespace
}  // namespace socklab::tests
