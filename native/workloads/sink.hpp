// The receiving side of `flood`. Every server design is this loop under other settings: `threads` and
// `reuseport` decide the sockets, `batch` and the engine the dequeue, `wake_threshold` who is awake, and
// `workers` who does the accounting.
#pragma once

#include "workloads/crew.hpp"
#include "workloads/workers.hpp"

namespace socklab {

// `Taker` is a Ledger or a Feeder.
template <Engine E, class Taker>
void run_sink(const Job& job) {
  constexpr std::uint32_t kLargestJoined = 65535;
  const Settings& settings = job.settings();
  Tally& tally = job.tally;
  // One byte more than a datagram, so that a longer one shows.
  E engine(job.engine_setup(0, settings.gro ? kLargestJoined : settings.size + 1));
  Taker taker(job);
  Crew* crew = settings.wake_threshold > 0 ? &job.team.shared<Crew>(settings.threads) : nullptr;

  job.team.await_start();
  while (!job.team.stopping()) {
    const bool spare = crew != nullptr && crew->several_on_duty();
    const std::span<const Completion> completions = engine.reap(spare ? settings.spin_time_ns : kForever);
    if (completions.empty()) {
      tally.cpu.idle();
      if (spare) crew->rest();
      continue;
    }
    const Nanos now_ns = os::now_ns();
    if (crew != nullptr) {
      std::size_t datagrams = 0;
      for (const Completion& done : completions)
        datagrams += done.segment != 0 ? done.size / done.segment : 1;
      if (datagrams >= settings.wake_threshold) crew->call_another();
    }
    std::uint32_t measured = 0;
    for (const Completion& done : completions) {
      measured += taker.take({done.data, done.size}, done.segment, now_ns);
      if (job.team.stopping()) break;
    }
    if constexpr (std::is_same_v<Taker, Feeder>) taker.pass_on();
    if (measured == 0) continue;
    if (tally.dequeues.count == 0) [[unlikely]]
      tally.drops_before = receive_drops(job.flows[0]->socket);
    tally.dequeues.add(measured);
  }
  tally.cpu.close();
  engine.report(tally.engine);
}

}  // namespace socklab
