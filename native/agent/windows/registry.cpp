// The engines and transports of the Windows agent.
#include "agent/registry.hpp"
#include "engines/socket.hpp"
#include "engines/windows/queued.hpp"
#include "transports/stream_sockets.hpp"
#include "transports/udp.hpp"
#include "transports/windows/winsock.hpp"
#include "workloads/table.hpp"

namespace socklab {
namespace {

// The threads of a role that answers, or takes a flood, all serve every flow, from one queue.
void run_queued(const Task& own) {
  Task task = own;
  task.shared_flows =
      !task.hop.connects && task.settings().threads > 1 && !task.settings().traits.byte_stream;
  if (task.shared_flows) {
    task.flows.clear();
    for (Flow& flow : task.transport->flows()) task.flows.push_back(&flow);
  }
  run_workload<QueuedEngine>(task);
}

}  // namespace

std::span<const EngineRow> engine_rows() {
  static const std::array kRows{
      EngineRow{.name = "socket",
                .waits = {"block", "spin", "hybrid"},
                .transports = {"tcp", "udp"},
                .run = run_workload<SocketEngine>,
                .make_backend = make_backend<SocketEngine>,
                .batches = false},
      EngineRow{"iocp", {"block", "spin", "hybrid"}, {"tcp", "udp"}, run_queued, make_backend<QueuedEngine>},
      EngineRow{"rio",
                {"block", "spin", "hybrid"},
                {"tcp", "udp"},
                run_queued,
                make_backend<QueuedEngine>,
                probe_rio},
  };
  return kRows;
}

std::span<const TransportRow> transport_rows() {
  static const std::array kRows{
      TransportRow{"tcp", make_on_winsock<StreamSockets>},
      TransportRow{"udp", make_on_winsock<Udp>},
      TransportRow{"fast_path", make_fast_path, probe_fast_path},
  };
  return kRows;
}

}  // namespace socklab
