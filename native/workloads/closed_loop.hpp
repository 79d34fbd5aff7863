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
[[gnu::noinline]] void run_closed_loop(const Task& task) {
  constexpr bool kSingle = Client::kOneAtATime;
  Client requests(task, task.settings().depth, false);
  const Nanos work_ns = task.settings().work_ns;
  const Nanos start_ns = task.group.await_start();
  const std::uint64_t in_flight = task.flows.size() * task.settings().depth;
  Phases phases(task, start_ns, in_flight, kSingle);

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
    for (std::uint32_t flow = 0; flow < task.flows.size(); ++flow) refill(flow, start_ns);
    if constexpr (kSingle) {
      run_flat([&] {
        while (!phases.over() && !task.group.stopping()) requests.collect(kForever, refill);
      });
      phases.close();
    } else {
      CycleTimer timer(task.counters.cycles, in_flight);
      run_flat([&] {
        // The loop stays closed to the end of a cycle. After `count`, the replies still owed end the last
        // one.
        while (requests.outstanding() > 0 || !phases.over()) {
          const Nanos now_ns = requests.collect(kForever, refill);
          const bool ended = timer.note(now_ns, requests.issued(), requests.outstanding(), phases.measured());
          if (task.group.stopping() || (ended && (phases.over() || phases.time_is_up(now_ns)))) break;
        }
      });
      if (phases.measured()) task.counters.output.end_ns = requests.last_sent_ns() - task.counters.paused_ns;
    }
    if (!phases.pauses()) break;
    requests.settle();
  } while (phases.pause(tell_receiver));
  requests.drain();
}

template <Engine E>
void run_requests(const Task& task) {
  if (task.settings().sends_text())
    return run_against_server<E>(task, [&]<class Client> { run_closed_loop<Client>(task); });
  if constexpr (!TakesTimestamps<E>) {
    const bool single = task.flows.size() == 1 && task.hop.receivers == 1 && task.settings().depth == 1;
    if (single) return run_closed_loop<MessageRequests<E, true>>(task);
  }
  run_closed_loop<MessageRequests<E>>(task);
}

// The front tier's calls to its backend: the same requests, one at a time.
template <Engine E>
class BackendCalls final : public Backend {
 public:
  explicit BackendCalls(Task task) : task_(std::move(task)), requests_(task_, 1, false) {}

  void call(bool measured) override {
    // Clients cross into the measured phase one by one; this flow does so once in a turn.
    if (measured && !task_.counters.cpu.opened()) task_.begin_measuring(os::now_ns());
    measured_ = measured_ || measured;
    for (std::uint32_t call = 0; call < task_.settings().calls; ++call) {
      requests_.issue(0, 1, measured_);
      while (requests_.room(0) == 0) {
        if (task_.group.stopping()) return;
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
  Task task_;
  MessageRequests<E> requests_;
  bool measured_ = false;
};

}  // namespace socklab
