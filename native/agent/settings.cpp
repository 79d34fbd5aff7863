#include "agent/settings.hpp"

#include <nlohmann/json.hpp>

#include "transports/socket_options.hpp"
#include "workloads/message.hpp"

namespace socklab {
namespace {

constexpr std::uint32_t kLargestDatagram = 65507;

template <class Value>
void read(const Json& object, const char* key, Value& value) {
  const auto found = object.find(key);
  if (found == object.end() || found->is_null()) return;
  if constexpr (std::is_integral_v<Value> && !std::is_same_v<Value, bool>) {
    throw_if(!found->is_number_integer() || !std::in_range<Value>(found->get<std::int64_t>()),
             "setting_not_integer", key);
  }
  found->get_to(value);
}

template <class Value>
void read(const Json& object, const char* key, std::optional<Value>& value) {
  if (object.contains(key) && !object[key].is_null()) read(object, key, value.emplace());
}

void require(const char* key, std::int64_t value, std::int64_t least, std::int64_t most) {
  throw_if(value < least || value > most, "setting_out_of_range", key, least, most);
}

Settings parse_settings(const Json& object) {
  Settings s;
#define SOCKLAB_READ(Type, key, fallback) read(object, #key, s.key);
  SOCKLAB_SETTINGS(SOCKLAB_READ)
#undef SOCKLAB_READ
  s.traits = find_workload_traits(s.workload);
  s.socket_options = parse_socket_options(object);
  const std::int64_t largest = s.datagrams() ? kLargestDatagram : 16 << 20;
  if (s.sends_text()) {
    require("request", std::ssize(s.request), 1, largest);
  } else {
    require("size", s.size, s.traits.one_way ? sizeof(TimedHeader) : sizeof(Header), largest);
    require("response_size", s.response_size, sizeof(Header), largest);
  }
  require("flows", s.flows, 1, Header::kMaxFlows);
  require("threads", s.threads, 1, 256);
  require("workers", s.workers, 0, 256);
  require("depth", s.depth, 1, 1024);
  require("batch", s.batch, 1, 1024);
  require("ring_buffers", s.ring_buffers, 0, 32768);
  require("max_samples", s.max_samples, 0, 1'000'000);
  for (const Nanos span_ns : {s.work_ns, s.duration_ns, s.warmup_ns, s.timeout_ns, s.drain_ns,
                              s.stall_timeout_ns, s.spin_time_ns, s.busy_poll_ns}) {
    require("a time", span_ns, 0, kForever / 8);
  }
  constexpr double kLeastRate = 1e-100;  // the gap between messages must be finite
  throw_if(s.rate < kLeastRate && (s.rate != 0 || s.traits.open_loop), "rate_not_positive");
  return s;
}

TlsSettings parse_tls(const Json& object) {
  TlsSettings tls;
  read(object, "version", tls.version);
  read(object, "cipher", tls.cipher);
  read(object, "resume", tls.resume);
  read(object, "verify", tls.verify);
  read(object, "server_name", tls.server_name);
  read(object, "ca", tls.ca);
  read(object, "cert", tls.cert);
  read(object, "key", tls.key);
  return tls;
}

Hop parse_hop(const Json& object) {
  Hop hop;
  hop.settings = parse_settings(object.at("settings"));
  read(object, "token", hop.token);
  read(object, "index", hop.index);
  read(object, "senders", hop.senders);
  read(object, "receivers", hop.receivers);
  read(object, "address", hop.address);
  if (object.contains("tls")) hop.tls = parse_tls(object["tls"]);
  hop.connects = object.contains("peer");
  if (hop.connects) {
    const Json& peer = object["peer"];
    read(peer, "address", hop.peer.address);
    read(peer, "port", hop.peer.port);
    read(peer, "rendezvous", hop.peer.rendezvous);
    read(peer, "pid", hop.peer.pid);
    read(peer, "pid_namespace", hop.peer.pid_namespace);
    read(peer, "handles", hop.peer.handles);
  }
  require("senders", hop.senders, 1, Header::kMaxSenders);
  require("receivers", hop.receivers, 1, Header::kMaxReceivers);
  require("index", hop.index, 0, (hop.connects ? hop.senders : hop.receivers) - 1);
  return hop;
}

}  // namespace

std::uint32_t Settings::segments() const {
  if (!gso) return 1;
  return std::min(((64 * size) - os::gso_counted_header_bytes()) / size, kLargestDatagram / size);
}

Spec parse_spec(const Json& prepare) {
  Spec spec;
  spec.hop = parse_hop(prepare.at("link"));
  if (prepare.contains("backend")) spec.backend = parse_hop(prepare["backend"]);
  for (const Json& cpu : prepare.value("cpus", Json::array())) {
    require("cpus", cpu.is_number_integer() ? cpu.get<std::int64_t>() : -1, 0, 65535);
    spec.cpus.push_back(cpu);
  }
  read(prepare, "seed", spec.seed);
  read(prepare, "leased", spec.leased);
  read(prepare, "shared_clock", spec.shared_clock);
  read(prepare, "heartbeat_ns", spec.heartbeat_ns);
  require("heartbeat_ns", spec.heartbeat_ns, kMillisecond, kSecond);
  return spec;
}

}  // namespace socklab
