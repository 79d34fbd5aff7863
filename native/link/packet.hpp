// A frame on its way through the link.
#pragma once

#include <linux/if_ether.h>

#include <memory>
#include <span>
#include <vector>

#include "link/system.hpp"

namespace socklab::link {

using Bytes = std::span<const std::uint8_t>;
using Frame = std::vector<std::uint8_t>;  // with its virtio header

constexpr std::size_t kVirtioHeader = 10;
constexpr std::size_t kIp = kVirtioHeader + ETH_HLEN;

inline std::uint32_t word(const Frame& frame, std::size_t at) { return (frame[at] << 8) | frame[at + 1]; }

// In ones' complement.
inline void add_to_word(Frame& frame, std::size_t at, std::size_t value) {
  std::size_t sum = word(frame, at) + value;
  sum = (sum & 0xffff) + (sum >> 16);
  frame[at] = static_cast<std::uint8_t>(sum >> 8);
  frame[at + 1] = static_cast<std::uint8_t>(sum);
}

enum class Content : std::uint8_t { kOther, kNeighbourDiscovery, kTcp, kMeasuredDatagram };

struct Packet {
  Frame bytes;
  Nanos arrived_ns = 0;
  Nanos due_ns = 0;
  std::shared_ptr<bool> datagram_lost;  // shared by the fragments of a measured datagram
  std::uint16_t flow = 0;               // a hash of the addresses, the protocol and the ports
  std::uint8_t path = 0;                // which pair of addresses it travels between
  Content content = Content::kOther;
  bool marked = false;

  [[nodiscard]] std::size_t length() const { return bytes.size() - kVirtioHeader; }

  // Sets Congestion Experienced (RFC 3168). Returns false if the sender did not offer ECN.
  bool mark() {
    if (bytes.size() < kIp + 20) return false;
    const std::uint32_t type = word(bytes, kIp - 2);
    const int shift = type == ETH_P_IPV6 ? 4 : 0;
    const int codepoint = (bytes[kIp + 1] >> shift) & 3;
    if ((type != ETH_P_IP && type != ETH_P_IPV6) || codepoint == 0) return false;
    bytes[kIp + 1] |= 3 << shift;
    if (type == ETH_P_IP) {  // RFC 1624: the checksum is the complement of a sum that has grown
      const auto complement = [&] { bytes[kIp + 10] ^= 0xff, bytes[kIp + 11] ^= 0xff; };
      complement();
      add_to_word(bytes, kIp + 10, 3 - codepoint);
      complement();
    }
    return marked = true;
  }
};

}  // namespace socklab::link
