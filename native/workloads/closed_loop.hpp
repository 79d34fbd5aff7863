// `pingpong`, `rpc`, and the clients of `tiered`: each flow keeps `depth` requests under way.
#pragma once

#include "workloads/message_requests.hpp"
#include "workloads/phases.hpp"
#include "workloads/server_requests.hpp"

namespace socklab {

// Runs a loop with all that it calls compiled into it, but for what is marked noinline.
template <class Body>
[[gnu::flatten]] void run_flat(Body body) {
  body();
}

// `Client` is `MessageRequests` or `ServerRequests`.
template <class Client>
[[gnu::noinline]] void run_closed_loop(const Job& job) {
  constexpr bool kSingle = Client::kOneAtATime;
  Client requests(job, job.settings().depth, false);
  const Nanos work_ns = job.settings().work_ns;
  const Nanos start_ns = job.group.await_start();
  const std::uint64_t in_flight = job.flows.size() * job.settings().depth;
  Phases phases(job, start_ns, in_flight, kSingle);

  const auto refill = [&](std::uint32_t flow, Nanos now_ns) {
    for (std::uint32_t room = requests.room(flow); room > 0; room = requests.room(flow)) {
      const std::uint32_t count = phases.take_quota(now_ns, room);
      if (count == 0) return;
      do_work(work_ns * count);
      requests.issue(flow, count, phases.measured());
      if (work_ns > 0) requests.flush();  // or it would wait, timed, for the work on the next
    }
  };
  const auto tell_receiver = [&](bool had_slice) { return requests.end_turn(had_slice); };
  do {
    for (std::uint32_t flow = 0; flow < job.flows.size(); ++flow) refill(flow, start_ns);
    if constexpr (kSingle) {
      run_flat([&] {
        while (!phases.over() && !job.group.stopping()) requests.collect(kForever, refill);
      });
      phases.close();
    } else {
      CycleTimer timer(job.counters.cycles, in_flight);
      run_flat([&] {
        // The loop stays closed to the end of a cycle. After `count`, the replies still owed end the last
        // one.
        while (requests.outstanding() > 0 || !phases.over()) {
          const Nanos now_ns = requests.collect(kForever, refill);
          const bool ended = timer.note(now_ns, requests.issued(), requests.outstanding(), phases.measured());
          if (job.group.stopping() || (ended && (phases.over() || phases.time_is_up(now_ns)))) break;
        }
      });
      if (phases.measured()) job.counters.output.end_ns = requests.last_sent_ns() - job.counters.paused_ns;
    }
    if (!phases.pauses()) break;
    requests.settle();
  } while (phases.pause(tell_receiver));
  requests.drain();
}

template <Engine E>
void run_requests(const Job& job) {
  if (job.settings().sends_text())
    return run_against_server<E>(job, [&]<class Client> { run_closed_loop<Client>(job); });
  if constexpr (!TakesTimestamps<E>) {
    const bool single = job.flows.size() == 1 && job.hop.receivers == 1 && job.settings().depth == 1;
    if (single) return run_closed_loop<MessageRequests<E, true>>(job);
  }
  run_closed_loop<MessageRequests<E>>(job);
}

// The front tier's calls to its backend: the same requests, one at a time.
template <Engine E>
class BackendCalls final : public Backend {
 public:
  explicit BackendCalls(Job job) : job_(std::move(job)), requests_(job_, 1, false) {}

  void call(bool measured) override {
    // Clients cross into the measured phase one by one; this flow does so once in a turn.
    if (measured && !job_.counters.cpu.opened()) job_.begin_measuring(os::now_ns());
    measured_ = measured_ || measured;
    for (std::uint32_t call = 0; call < job_.settings().calls; ++call) {
      requests_.issue(0, 1, measured_);
      while (requests_.room(0) == 0) {
        if (job_.group.stopping()) return;
        requests_.collect();
      }
    }
  }

  void begin_turn() override { measured_ = false; }
  void end_turn(bool had_slice) override {
    requests_.settle();
    requests_.end_turn(had_slice);
  }
  void finish() override { requests_.drain(); }

 private:
  Job job_;
  MessageRequests<E> requests_;
  bool measured_ = false;
};

}  // namespace socklab
