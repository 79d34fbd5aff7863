// The table of workloads. A row names the loop of each end, and the traits that the rest of the agent asks
// about; no other code knows a workload's name. A thread's loop is chosen before the start.
#pragma once

#include "engines/socket.hpp"
#include "workloads/closed_loop.hpp"
#include "workloads/flood_receiver.hpp"
#include "workloads/flood_sender.hpp"
#include "workloads/open_loop.hpp"
#include "workloads/reply.hpp"
#include "workloads/stream.hpp"

namespace socklab {

// In connect.cpp.
void run_connects(const Task& task);
void run_accepts(const Task& task);

struct Workload {
  std::string_view name;
  Loop sender;    // of the end that connects
  Loop receiver;  // of the end that listens
  WorkloadTraits traits;
};

template <Engine E>
constexpr auto workloads() {
  return std::to_array<Workload>({
      {"pingpong", run_requests<E>, run_replies<E>, {.timestamps = true}},
      {"paced", run_open_loop<E>, run_replies<E>, {.open_loop = true, .timestamps = true}},
      {"flood", run_flood_sender<E>, run_flood_receiver<E>, {.one_way = true}},
      {"stream", run_stream<E>, run_stream<E>, {.byte_stream = true}},
      {"rpc", run_requests<E>, run_replies<E>},
      {"connect", run_connects, run_accepts, {.connection_per_request = true}},
      {"tiered", run_requests<E>, run_replies<E>},
  });
}

// Runs this thread's loop.
template <Engine E>
void run_workload(const Task& task) {
  // The engine that takes timestamps needs no code for the workloads that cannot have them.
  static constexpr auto kRows = [] {
    auto rows = workloads<E>();
    for (Workload& row : rows) {
      if (TakesTimestamps<E> && !row.traits.timestamps) row.sender = row.receiver = nullptr;
    }
    return rows;
  }();
  const Workload& row = *std::ranges::find(kRows, task.settings().workload, &Workload::name);
  (task.hop.connects ? row.sender : row.receiver)(task);
}

template <Engine E>
std::unique_ptr<Backend> make_backend(const Task& task) {
  return std::make_unique<BackendCalls<E>>(task);
}

// Every system has the socket engine, so table.cpp compiles its loops.
extern template void run_workload<SocketEngine>(const Task& task);
// The same with the kernel's timestamps, on Linux. Throws for settings that cannot have them.
void run_with_timestamps(const Task& task);

}  // namespace socklab
