#include "agent/settings.hpp"

#include <nlohmann/json.hpp>

#include "protocols/request_mix.hpp"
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

// JSON has no bytes, so each comes as the character with its number. Those above 127 take two bytes in UTF-8.
void restore_bytes(std::string& text) {
  std::size_t size = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const auto lead = static_cast<unsigned char>(text[at]);
    text[size++] = static_cast<char>(lead < 0x80 ? lead : (lead << 6) | (text[++at] & 0x3f));
  }
  text.resize(size);
}

}  // namespace

// NOLINTBEGIN(misc-use-internal-linkage): the JSON library finds these by the namespace of their argument
void from_json(const Json& object, Piece& piece) {
  read(object, "text", piece.text);
  restore_bytes(piece.text);
  const int field = object.at("field");
  require("field", field, 0, static_cast<int>(Field::kLength));
  piece.field = static_cast<Field>(field);
  read(object, "number", piece.number);
  read(object, "first", piece.first);
  read(object, "end", piece.end);
  require("number", static_cast<std::int64_t>(piece.number), piece.field == Field::kZipf ? 1 : 0,
          std::int64_t{1} << 40);
}

void from_json(const Json& object, RequestPattern& pattern) {
  read(object, "weight", pattern.weight);
  read(object, "pieces", pattern.pieces);
  throw_if(pattern.weight < 0 || pattern.weight > 1e12, "setting_out_of_range", "weight", 0,
           1'000'000'000'000);
  require("requests", static_cast<std::int64_t>(longest_request(pattern)), 1, 32 << 20);
  for (const Piece& piece : pattern.pieces)
    require("end", static_cast<std::int64_t>(piece.end), 0, std::ssize(pattern.pieces));
}

void from_json(const Json& object, HeaderField& field) {
  read(object, "offset", field.offset);
  read(object, "width", field.width);
  read(object, "big_endian", field.big_endian);
  require("offset", field.offset, 0, 65535);
  require("width", field.width, 0, 8);
}

void from_json(const Json& object, Framing& framing) {
  read(object, "delimiter", framing.delimiter);
  restore_bytes(framing.delimiter);
  read(object, "header", framing.header);
  read(object, "length", framing.length);
  read(object, "status", framing.status);
  read(object, "ok", framing.ok);
  read(object, "miss", framing.miss);
}
// NOLINTEND(misc-use-internal-linkage)

namespace {

Settings parse_settings(const Json& object) {
  Settings s;
#define SOCKLAB_READ(Type, key, fallback) read(object, #key, s.key);
  SOCKLAB_SETTINGS(SOCKLAB_READ)
#undef SOCKLAB_READ
  s.traits = find_workload_traits(s.workload);
  s.socket_options = parse_socket_options(object);
  const std::int64_t largest = s.datagrams() ? kLargestDatagram : 16 << 20;
  if (s.sends_text()) {
    restore_bytes(s.request);
    std::ranges::for_each(s.on_connect, restore_bytes);
    require("request", s.requests.empty() ? std::ssize(s.request) : s.size, 1, largest);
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
