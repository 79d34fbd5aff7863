// The wait of a flood's receiver for datagrams that are still on their way.
#include "agent/draining.hpp"

#include <thread>

#include "check.hpp"

namespace socklab::tests {
namespace {

TEST(a_drain_goes_on_after_its_host_has_stood_still) {
  const Settings settings{.drain_ns = 250 * kMillisecond};
  Counters counters;
  int sleeps = 0;
  const auto sleep = [&](Nanos /*span_ns*/) {
    if (++sleeps == 1) std::this_thread::sleep_for(std::chrono::milliseconds(300));
    if (sleeps == 2) counters.progress.add(1);
    return true;
  };
  Draining{settings, {&counters}, {}, sleep}.finish_trial({.sent = 1}, os::now_ns());
  CHECK(counters.progress.get() == 1);
}

}  // namespace
}  // namespace socklab::tests
