// `fast_path`: TCP whose sends go from socket to socket through a BPF map that both agents share.
//
// A flow's opening header goes through the stack. The sender's socket joins the map after writing it and
// the receiver's after reading it, and no message is sent until both agents are ready: so the switch-over
// can neither lose nor reorder a byte.
#include <sys/syscall.h>

#include <nlohmann/json.hpp>

#include "transports/linux/transports.hpp"
#include "transports/stream_sockets.hpp"

namespace socklab {
namespace {

// The bpf call's structures are declared here, so that a build needs neither libbpf nor new headers.
constexpr int kMapCreate = 0, kMapUpdate = 2, kProgramLoad = 5, kProgramAttach = 8;
constexpr std::uint32_t kSocketHash = 18, kSkMsgProgram = 16, kSkMsgVerdict = 7;

struct Instruction {
  std::uint8_t code;
  std::uint8_t registers;  // the source above the destination
  std::int16_t offset;
  std::int32_t immediate;
};

// A socket is filed under the ports as its peer's program reads them from sk_msg_md.
struct Key {
  std::uint32_t remote_port;  // in network order, in the upper half
  std::uint32_t local_port;   // in host order
};

template <class Attributes>
long bpf(int command, const Attributes& attributes, const char* step) {
  const long result = syscall(SYS_bpf, command, &attributes, sizeof attributes);
  if (result >= 0) return result;
  const int code = errno;
  throw_if(code == EPERM || code == EACCES, "bpf_forbidden", step, Errno{code});
  throw_if(code == EEXIST, "bpf_same_ports", step, Errno{code});
  throw_error("bpf_missing", step, Errno{code});
}

Descriptor load_program(int map) {
  constexpr std::int16_t kRemotePort = 60, kLocalPort = 64;  // offsets in sk_msg_md
  constexpr std::int32_t kIngress = 1, kRedirectHash = 71;
  const std::array<Instruction, 11> program{{
      {0x61, 0x12, kRemotePort, 0},    // r2 = msg->remote_port
      {0x63, 0x2a, -8, 0},             // key.remote_port = r2
      {0x61, 0x12, kLocalPort, 0},     // r2 = msg->local_port
      {0x63, 0x2a, -4, 0},             // key.local_port = r2
      {0x18, 0x12, 0, map},            // r2 = map
      {},                              //   (a wide instruction's second half)
      {0xbf, 0xa3, 0, 0},              // r3 = frame pointer
      {0x07, 0x03, 0, -8},             // r3 = &key
      {0xb7, 0x04, 0, kIngress},       // r4 = BPF_F_INGRESS
      {0x85, 0x00, 0, kRedirectHash},  // r0 = bpf_msg_redirect_hash(msg, r2, r3, r4)
      {0x95, 0x00, 0, 0},              // return r0
  }};
  const struct {
    std::uint32_t type, count;
    std::uint64_t instructions, license;
  } load{kSkMsgProgram, program.size(), address_of(program.data()), address_of("")};
  return Descriptor(bpf(kProgramLoad, load, "load its BPF program"));
}

// A BPF socket hash whose program hands each send straight to the peer socket's receive queue. It touches
// only the sockets that are put into it, is pinned nowhere, and goes with its last descriptor.
Descriptor create_socket_map(std::uint32_t sockets) {
  const std::array<std::uint32_t, 4> shape{kSocketHash, sizeof(Key), sizeof(std::uint32_t), sockets};
  Descriptor created(bpf(kMapCreate, shape, "create its BPF socket map"));
  const Descriptor program = load_program(created.get());
  const std::array<std::uint32_t, 3> attachment{static_cast<std::uint32_t>(created.get()),
                                                static_cast<std::uint32_t>(program.get()), kSkMsgVerdict};
  bpf(kProgramAttach, attachment, "attach its BPF program");
  return created;
}

// From now on its sends bypass the stack. They fail, rather than fall back, until its peer is added too.
void insert_socket(const Descriptor& map, const Socket& socket) {
  constexpr std::uint64_t kMustBeNew = 1;
  Address peer;
  checked(getpeername(socket.handle(), peer.get(), &peer.length), "getpeername");
  const Key key{htonl(socket.local_address().port()), static_cast<std::uint32_t>(peer.port())};
  const std::uint32_t value = socket.handle();
  const std::array<std::uint64_t, 4> update{static_cast<std::uint64_t>(map.get()), address_of(&key),
                                            address_of(&value), kMustBeNew};
  bpf(kMapUpdate, update, "add a socket to its map");
}

class FastPath final : public StreamSockets {
 public:
  using StreamSockets::StreamSockets;

  ListenAddress listen() override {
    map_ = create_socket_map(ends());
    counters_ = os::Memory::shareable(ends() * kCacheLine);
    ListenAddress endpoint = StreamSockets::listen();
    offer_descriptors({map_.get(), counters_.file()}, endpoint);
    return endpoint;
  }

  void connect() override {
    std::vector<Descriptor> shared = fetch_descriptors(hop().peer);
    map_ = std::move(shared.at(0));
    counters_ = os::Memory::adopt(shared.at(1).release());
    throw_if(counters_.size() != ends() * kCacheLine, "ends_disagree", "the flows");
    StreamSockets::connect();
  }

  // Apart from the opening headers, TCP must have sent no data.
  [[nodiscard]] Json evidence() const override {
    Json evidence = StreamSockets::evidence();
    const std::uint64_t openings = hop().connects ? flows().size() : 0;
    const std::uint64_t allowed = openings + evidence.value("retransmits", std::uint64_t{0});
    if (evidence.value("data_segments_sent", allowed + 1) <= allowed) evidence["path"] = "fast_path";
    return evidence;
  }

 private:
  [[nodiscard]] std::size_t ends() const { return std::size_t{2} * hop().senders * hop().settings.flows; }

  void adopt(Flow& flow) override {
    insert_socket(map_, flow.socket);
    const std::size_t pair = 2 * ((std::size_t{flow.sender} * hop().settings.flows) + flow.id);
    const auto counter = [&](bool connects) {
      return reinterpret_cast<std::atomic<std::uint64_t>*>(counters_.data() +
                                                           ((pair + (connects ? 1 : 0)) * kCacheLine));
    };
    flow.read_here = counter(flow.connects);
    flow.read_by_peer = counter(!flow.connects);
  }

  Descriptor map_;
  os::Memory counters_;
};

}  // namespace

std::unique_ptr<Transport> make_fast_path(const Hop& hop) {
  const Settings& s = hop.settings;
  // The kernel accepts MSG_ZEROCOPY and MSG_TRUNC on these sockets, and ignores them.
  throw_if(s.zerocopy == "on" || s.skip_copy, "fast_path_copies");
  const std::uint64_t in_flight = std::uint64_t{s.flows} * s.depth * std::max(s.size, s.response_size);
  throw_if(!s.traits.byte_stream && in_flight > std::uint64_t{1} << 30, "fast_path_queue");
  return std::make_unique<FastPath>(hop);
}

void probe_fast_path() { create_socket_map(1); }

}  // namespace socklab
