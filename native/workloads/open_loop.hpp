// `paced`: requests leave by a schedule, whether or not earlier ones have been answered.
#pragma once

#include "workloads/message_requests.hpp"
#include "workloads/schedule.hpp"
#include "workloads/server_requests.hpp"

namespace socklab {

// A reliable transport owes a reply to every request, and its buffers hold many seconds' worth for a slow
// receiver. So that an overloaded trial still ends on time, no more is put under way than the path holds at
// the rate, and what the receiver has been answering in half a second. Latency counts from the schedule, so
// the wait is measured all the same.
constexpr double kBacklogSeconds = 0.5;
constexpr double kRoundTripsInPath = 1.25;

inline bool within_backlog(double beyond_path, std::uint64_t answered, Nanos elapsed_ns) {
  constexpr double kAlways = 64;
  return beyond_path < kAlways || beyond_path * static_cast<double>(elapsed_ns) <
                                      static_cast<double>(answered) * kBacklogSeconds * 1e9;
}

// Twice what can be under way on one flow before it times out, within 24 MiB for the agent.
inline std::uint32_t paced_window(const Settings& settings, double path_seconds) {
  const double seconds =
      settings.datagrams()
          ? static_cast<double>(std::max(settings.timeout_ns, longest_timeout_ns(settings) / 2)) / 1e9
          : kBacklogSeconds + path_seconds;
  double most = static_cast<double>(1 << 20) / settings.flows;
  // The fast path queues without limit.
  if (settings.fast_path)
    most = std::min(most, 32e6 / settings.flows / std::max(settings.size, settings.response_size));
  const double wanted = std::max(2 * settings.rate * seconds / settings.flows, 256.0);
  return std::bit_floor(static_cast<std::uint32_t>(std::max(std::min(2 * wanted, most), 1.0)));
}

// `Client` is `MessageRequests` or `ServerRequests`.
template <class Client>
void run_schedule(const Task& task) {
  const Settings& settings = task.settings();
  const bool datagrams = settings.datagrams();
  const auto flows = static_cast<std::uint32_t>(task.flows.size());
  const double path_seconds =
      kRoundTripsInPath * static_cast<double>(PathDelay::of(task.flows).min_rtt_ns) / 1e9;
  const double in_path = path_seconds * settings.rate / settings.threads;
  Client requests(task, paced_window(settings, path_seconds), true);
  const Nanos start_ns = task.group.await_start();
  Schedule schedule(task, start_ns);

  std::uint32_t flow = 0;
  const auto find_room = [&](Nanos now_ns) {
    const double beyond_path = static_cast<double>(requests.outstanding()) - in_path;
    if (!datagrams && !within_backlog(beyond_path, task.counters.progress.get(),
                                      now_ns - task.counters.paused_ns - start_ns))
      return false;
    for (std::uint32_t tries = 0; tries < flows; ++tries) {
      flow = flow + 1 < flows ? flow + 1 : 0;
      if (requests.room(flow) > 0) return true;
    }
    return false;
  };

  const auto tell_receiver = [&](bool had_slice) {
    requests.settle();
    return requests.end_turn(had_slice);
  };
  do {
    for (Nanos now_ns = os::now_ns(); schedule.running(now_ns) && !task.group.stopping();) {
      Nanos max_wait_ns = schedule.idle_ns(now_ns);
      if (const Nanos due_ns = schedule.due_ns(); due_ns <= now_ns) {
        if (find_room(now_ns)) {
          schedule.take(now_ns, 1);
          do_work(settings.work_ns);
          requests.issue(flow, 1, schedule.measured(), due_ns);
          max_wait_ns = schedule.idle_ns(os::now_ns());
        } else {
          max_wait_ns = schedule.phase_left_ns(now_ns);
        }
      }
      now_ns = requests.collect(max_wait_ns);
      if (requests.outstanding() == 0) schedule.note_settled(now_ns);
    }
  } while (schedule.pause(tell_receiver));
  schedule.close();
  requests.drain();
}

template <Engine E>
void run_open_loop(const Task& task) {
  if (!task.settings().sends_text()) return run_schedule<MessageRequests<E>>(task);
  run_against_server<E>(task, [&]<class Client> { run_schedule<Client>(task); });
}

}  // namespace socklab
