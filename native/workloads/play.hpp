// Picks the loop for a thread. This is the only dispatch on the workload, and it happens before the start.
#pragma once

#include "workloads/closed_loop.hpp"
#include "workloads/connect.hpp"
#include "workloads/flood.hpp"
#include "workloads/open_loop.hpp"
#include "workloads/reply.hpp"
#include "workloads/sink.hpp"
#include "workloads/stream.hpp"

namespace socklab {

using Loop = void (*)(const Job&);

template <Engine E>
Loop choose_loop(const Job& job) {
  const Settings& settings = job.settings();
  const std::string& workload = settings.workload;
  const bool asks = job.link.connects;
  if (workload == "stream") return [](const Job& own) { Stream<E>(own).run(); };
  if (workload == "connect") return asks ? run_connects : run_accepts;
  if (workload == "flood") {
    if (asks) return run_flood<E>;
    if (job.thread >= settings.threads) return run_worker;
    return settings.workers > 0 ? run_sink<E, Feeder> : run_sink<E, Ledger>;
  }
  if (workload != "pingpong" && workload != "rpc" && workload != "tiered" && workload != "paced") {
    throw Unsupported("this agent has no workload '" + workload + "'",
                      "use an agent of the controller's version");
  }
  if (!asks) return settings.datagrams() ? run_datagram_replies<E> : run_stream_replies<E>;
  if (workload == "paced") return run_open_loop<E>;
  const bool lone = job.flows.size() == 1 && job.link.receivers == 1 && settings.depth == 1;
  return lone ? run_closed_loop<E, true> : run_closed_loop<E, false>;
}

template <Engine E>
void play(const Job& job) {
  choose_loop<E>(job)(job);
}

template <Engine E>
std::unique_ptr<Backend> make_backend(const Job& job) {
  return std::make_unique<BackendCalls<E>>(job);
}

}  // namespace socklab
