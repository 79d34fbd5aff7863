// The engines and transports of the Linux agent.

#include "agent/registry.hpp"

#include "engines/linux/uring.hpp"
#include "engines/ring.hpp"
#include "engines/socket.hpp"
#include "transports/linux/transports.hpp"
#include "transports/stream_sockets.hpp"
#include "transports/udp.hpp"
#include "workloads/table.hpp"

namespace socklab {

std::span<const EngineRow> engine_rows() {
  static const std::array kRows{
      EngineRow{"socket",
                {"block", "epoll", "spin", "hybrid"},
                {"tcp", "udp", "mptcp", "unix", "rsocket", "smc"},
                run_workload<SocketEngine>,
                make_backend<SocketEngine>,
                nullptr,
                run_with_timestamps},
      EngineRow{"uring",
                {"block", "spin", "hybrid"},
                {"tcp", "udp", "mptcp", "unix"},
                run_workload<UringEngine>,
                make_backend<UringEngine>,
                [] { const uring::Queues probe(4, 8, false); },
                nullptr,
                true,
                uring::has_multishot},
      EngineRow{
          "ring", {"block", "spin", "hybrid"}, {"shm"}, run_workload<RingEngine>, make_backend<RingEngine>},
  };
  return kRows;
}

std::span<const TransportRow> transport_rows() {
  static const std::array kRows{
      TransportRow{"tcp", make_as<StreamSockets>},
      TransportRow{"udp", make_as<Udp>},
      TransportRow{"mptcp", make_mptcp, probe_mptcp},
      TransportRow{"unix", make_unix},
      TransportRow{"shm", make_shm},
      TransportRow{"fast_path", make_fast_path, probe_fast_path},
      TransportRow{"rsocket", make_rsocket, probe_rsocket},
      TransportRow{"smc", make_smc, probe_smc},
      TransportRow{"preload", make_preloaded, probe_preload},
  };
  return kRows;
}

}  // namespace socklab
