// What the controller asks of this agent. It has checked the values; the defaults here only fill absent keys.
#pragma once

#include "platform/os.hpp"
#include "protocols/descriptions.hpp"

namespace socklab {

// One line a setting: type, the scenario's resolved key, default. The struct and its parser come from it. A
// socket option is a row of transports/socket_options.cpp instead, and is here only if other code reads it.
// An `auto_` flag says that the user did not set that time. It is then a minimum, and grows with the path.
#define SOCKLAB_SETTINGS(X)                       \
  X(std::string, workload, "pingpong")            \
  X(std::string, transport, "tcp")                \
  X(std::string, engine, "socket")                \
  X(std::string, wait, "block")                   \
  X(std::uint32_t, size, 64)                      \
  X(std::uint32_t, response_size, 64)             \
  X(double, rate, 0)                              \
  X(std::string, arrivals, "uniform")             \
  X(std::string, direction, "forward")            \
  X(std::uint32_t, flows, 1)                      \
  X(std::uint32_t, threads, 1)                    \
  X(std::uint32_t, workers, 0)                    \
  X(std::uint32_t, depth, 1)                      \
  X(std::uint32_t, batch, 1)                      \
  X(std::uint32_t, calls, 1)                      \
  X(Nanos, work_ns, 0)                            \
  X(Nanos, duration_ns, 0)                        \
  X(std::uint64_t, count, 0)                      \
  X(Nanos, warmup_ns, 0)                          \
  X(Nanos, timeout_ns, kSecond)                   \
  X(Nanos, drain_ns, kSecond)                     \
  X(bool, auto_warmup, false)                     \
  X(bool, auto_timeout, false)                    \
  X(bool, auto_drain, false)                      \
  X(bool, auto_stall_timeout, false)              \
  X(Nanos, stall_timeout_ns, 5 * kSecond)         \
  X(Nanos, spin_time_ns, 0)                       \
  X(std::uint32_t, wake_threshold, 0)             \
  X(bool, fast_path, false)                       \
  X(bool, nodelay, true)                          \
  X(int, send_buffer, 0)                          \
  X(Nanos, busy_poll_ns, 0)                       \
  X(bool, gso, false)                             \
  X(bool, gro, false)                             \
  X(std::string, zerocopy, "off")                 \
  X(bool, skip_copy, false)                       \
  X(bool, reuseport, false)                       \
  X(bool, registered_buffers, false)              \
  X(bool, sqpoll, false)                          \
  X(std::optional<bool>, multishot, std::nullopt) \
  X(std::uint32_t, ring_buffers, 0)               \
  X(bool, reposter, false)                        \
  X(std::string, multicast, "")                   \
  X(bool, timestamps, false)                      \
  X(std::string, preload, "")                     \
  X(std::string, rdma_library, "")                \
  X(bool, verify, false)                          \
  X(std::string, protocol, "")                    \
  X(std::string, request, "")                     \
  X(std::vector<RequestPattern>, requests, {})    \
  X(std::uint64_t, request_seed, 0)               \
  X(Framing, frame, {})                           \
  X(bool, loading, false)                         \
  X(std::vector<std::string>, on_connect, {})     \
  X(std::vector<int>, expect, {})                 \
  X(std::vector<int>, expect_on_connect, {})      \
  X(int, port, 0)                                 \
  X(std::uint32_t, max_samples, 0)

// All that code outside a workload's loops may know of it. The rows are in workloads/table.hpp.
struct WorkloadTraits {
  // Numbered datagrams that carry their send time go one way, and `workers` may count them.
  bool one_way = false;
  // Either end may send bytes without awaiting replies. Each flow stays with one thread.
  bool byte_stream = false;
  // Requests leave at `rate`, however many are unanswered.
  bool open_loop = false;
  // The loop opens its own connections, so the transport makes no flows.
  bool connection_per_request = false;
  // Its round trips can be split into stages by `timestamps`.
  bool timestamps = false;
};

// Throws for a name that no row has.
WorkloadTraits find_workload_traits(const std::string& name);

// What the settings ask of one socket option.
struct OptionValue {
  bool set = false;
  std::int64_t number = 0;
  std::string text;
};

struct Settings {
#define SOCKLAB_DECLARE(Type, key, fallback) Type key = fallback;
  SOCKLAB_SETTINGS(SOCKLAB_DECLARE)
#undef SOCKLAB_DECLARE
  WorkloadTraits traits;
  std::vector<OptionValue> socket_options;

  [[nodiscard]] bool datagrams() const { return transport == "udp"; }
  // Whether another server takes the receiver's place, and whether that one needs a `request` of its own.
  [[nodiscard]] bool has_server() const { return !protocol.empty(); }
  [[nodiscard]] bool sends_text() const { return has_server() && protocol != "echo"; }
  // Whether its threads use the CPU while they wait.
  [[nodiscard]] bool polls() const { return wait == "spin" || wait == "hybrid" || busy_poll_ns > 0; }
  // How many datagrams of a flood go into one buffer. The kernel takes 64, and one IP packet's worth.
  [[nodiscard]] std::uint32_t segments() const;
};

// Where a listening agent can be reached. Each transport fills what it needs.
struct ListenAddress {
  std::string address;
  int port = 0;
  std::string rendezvous;  // an abstract Unix socket, for agents on one kernel
  std::string pid_namespace;
  int pid = 0;
  std::vector<int> handles;  // descriptors that the agent shares with its peers
};

// The certificates and the key are PEM texts, so no file is needed on the host.
struct TlsSettings {
  std::string version;  // "1.2", "1.3", or empty for either
  std::string cipher;   // of that version
  bool resume = false;
  bool verify = true;  // the peer's certificate; a listener then asks for one
  std::string server_name;
  std::string ca;  // empty for those that the host trusts
  std::string cert;
  std::string key;
};

// This agent's end of one hop.
struct Hop {
  Settings settings;
  std::uint32_t token = 0;    // random for each trial; whatever lacks it is a stray
  std::uint32_t index = 0;    // among the agents of this role
  std::uint32_t senders = 1;  // agents that connect
  std::uint32_t receivers = 1;
  bool connects = false;
  std::string address;  // this host's data address
  ListenAddress peer;   // if it connects
  std::optional<TlsSettings> tls;
};

struct Spec {
  Hop hop;
  std::optional<Hop> backend;  // the front tier's second hop
  std::vector<int> cpus;       // a CPU for each thread, then each worker; empty leaves them unpinned
  std::uint64_t seed = 0;
  bool shared_clock = false;  // sender and receiver read the same monotonic clock
  Nanos heartbeat_ns = kSecond;
  bool leased = false;  // it has no end of its own, so the controller keeps moving its hard deadline
};

// Throws on anything that would make a loop divide by zero or allocate without bound.
Spec parse_spec(const Json& prepare);

}  // namespace socklab
