#include "transports/linux/smc_diag.hpp"

#include <linux/netlink.h>
#include <linux/smc_diag.h>
#include <linux/sock_diag.h>

#include <charconv>
#include <cstring>
#include <vector>

#include "platform/linux/descriptor.hpp"

namespace socklab {
namespace {

using Bytes = std::span<const std::byte>;

// What is missing at the end reads as zero, as netlink structures grow between kernels.
template <class Value>
Value as(Bytes bytes) {
  Value value{};
  std::memcpy(&value, bytes.data(), std::min(sizeof value, bytes.size()));
  return value;
}

Bytes after(Bytes bytes, std::size_t size) {
  return bytes.subspan(std::min<std::size_t>(NLMSG_ALIGN(size), bytes.size()));
}

// The codes are SMC_CLC_DECL_* of Linux's net/smc/smc_clc.h; the upper half names the family.
std::string explain(std::uint32_t code) {
  static const std::map<std::uint32_t, const char*> kFamilies{
      {0x0101, "out of memory"},
      {0x0201, "the RDMA link timed out"},
      {0x0202, "the second RDMA link timed out"},
      {0x0300, "a configuration error"},
      {0x0301, "the peer does not speak SMC"},
      {0x0302, "IPsec is in use"},
      {0x0303, "no usable RDMA device, or no enterprise id in common"},
      {0x0304, "the two ends have no SMC mode in common"},
      {0x0306, "a socket option that SMC lacks"},
      {0x0307, "the two ends are in different subnets"},
      {0x030a, "no active RDMA link"},
      {0x030c, "the two ends have no SMC version in common"},
      {0x0500, "the peer declined"},
      {0x0999, "an internal error of the kernel"},
  };
  std::array<char, 9> digits{};
  std::to_chars(digits.data(), digits.data() + 8, code, 16);
  const std::string hex = "0x" + std::string(8 - std::strlen(digits.data()), '0') + digits.data();
  const auto found = kFamilies.find(code >> 16);
  return found == kFamilies.end() ? "reason " + hex : std::string(found->second) + " (" + hex + ")";
}

SmcState parse(const smc_diag_msg& head, Bytes attributes) {
  SmcState state{.path = "tcp"};
  if (head.diag_mode == SMC_DIAG_MODE_SMCR) state.path = "smc-r";
  if (head.diag_mode == SMC_DIAG_MODE_SMCD) state.path = "smc-d";
  while (attributes.size() >= sizeof(nlattr)) {
    const auto attribute = as<nlattr>(attributes);
    if (attribute.nla_len < sizeof attribute || attribute.nla_len > attributes.size()) break;
    const Bytes value = after(attributes.first(attribute.nla_len), sizeof attribute);
    if (attribute.nla_type == SMC_DIAG_LGRINFO) {
      const auto group = as<smc_diag_lgrinfo>(value);
      const auto* name = reinterpret_cast<const char*>(group.lnk[0].ibname);
      state.device.assign(name, strnlen(name, sizeof group.lnk[0].ibname));
    } else if (attribute.nla_type == SMC_DIAG_CONNINFO) {
      const auto connection = as<smc_diag_conninfo>(value);
      state.send_buffer = connection.sndbuf_size;
      state.recv_buffer = connection.rmbe_size;
    } else if (attribute.nla_type == SMC_DIAG_FALLBACK && state.path == "tcp") {
      const auto fallback = as<smc_diag_fallback>(value);
      state.fallback = explain(fallback.reason);
      if (fallback.peer_diagnosis != 0) state.fallback += ": " + explain(fallback.peer_diagnosis);
    }
    attributes = after(attributes, attribute.nla_len);
  }
  return state;
}

[[noreturn]] void refuse(int code) {
  throw Unsupported("the kernel does not tell which path its SMC sockets take: " + describe(code),
                    "run `modprobe smc_diag` on the host");
}

}  // namespace

std::map<std::uint64_t, SmcState> smc_states() {
  struct {
    nlmsghdr head;
    smc_diag_req body;
  } request{};
  request.head = {sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | NLM_F_DUMP, 1, 0};
  request.body.diag_family = AF_SMC;
  request.body.diag_ext = (1U << (SMC_DIAG_CONNINFO - 1)) | (1U << (SMC_DIAG_LGRINFO - 1));
  const Descriptor netlink(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  if (netlink.get() < 0 || send(netlink.get(), &request, sizeof request, 0) < 0) refuse(errno);

  std::map<std::uint64_t, SmcState> states;
  std::vector<std::byte> buffer(1 << 16);
  while (true) {
    Bytes rest(buffer.data(), checked(recv(netlink.get(), buffer.data(), buffer.size(), 0), "sock_diag"));
    while (!rest.empty()) {
      const auto head = as<nlmsghdr>(rest);
      if (head.nlmsg_len < sizeof head || head.nlmsg_len > rest.size()) refuse(EBADMSG);
      const Bytes body = after(rest.first(head.nlmsg_len), sizeof head);
      if (head.nlmsg_type == NLMSG_DONE || head.nlmsg_type == NLMSG_ERROR) {
        if (const int code = -as<int>(body); code > 0) refuse(code);
        return states;
      }
      const auto socket = as<smc_diag_msg>(body);
      states[socket.diag_inode] = parse(socket, after(body, sizeof socket));
      rest = after(rest, head.nlmsg_len);
    }
  }
}

}  // namespace socklab
