// The bpf call's structures are declared here, so that a build needs neither libbpf nor new headers.
#include "transports/linux/sockmap.hpp"

#include <sys/syscall.h>

namespace socklab {
namespace {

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
  const std::string reason = std::string("the fast path could not ") + step + ": " + describe(code);
  if (code == EPERM || code == EACCES) {
    throw Unsupported(
        reason, "run as root, or with CAP_BPF and CAP_NET_ADMIN (an inventory prefix of `sudo -n` does it)");
  }
  if (code == EEXIST) throw Unsupported(reason + " (two connections have the same ports)", "use one sender");
  throw Unsupported(reason, "use Linux 4.20 or newer, with CONFIG_BPF_SYSCALL and CONFIG_BPF_STREAM_PARSER");
}

std::uint64_t address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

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

}  // namespace

SocketMap SocketMap::create(std::uint32_t sockets) {
  const std::array<std::uint32_t, 4> shape{kSocketHash, sizeof(Key), sizeof(std::uint32_t), sockets};
  SocketMap created(Descriptor(bpf(kMapCreate, shape, "create its BPF socket map")));
  const Descriptor program = load_program(created.handle());
  const std::array<std::uint32_t, 3> attachment{static_cast<std::uint32_t>(created.handle()),
                                                static_cast<std::uint32_t>(program.get()), kSkMsgVerdict};
  bpf(kProgramAttach, attachment, "attach its BPF program");
  return created;
}

void SocketMap::insert(const Socket& socket) const {
  constexpr std::uint64_t kMustBeNew = 1;
  Address peer;
  checked(getpeername(socket.handle(), peer.get(), &peer.length), "getpeername");
  const Key key{htonl(socket.local_address().port()), static_cast<std::uint32_t>(peer.port())};
  const std::uint32_t value = socket.handle();
  const std::array<std::uint64_t, 4> update{static_cast<std::uint64_t>(handle()), address_of(&key),
                                            address_of(&value), kMustBeNew};
  bpf(kMapUpdate, update, "add a socket to its map");
}

}  // namespace socklab
