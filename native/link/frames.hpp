// Tells what a frame carries, so that the link can tell flows apart, and its drops can be held against a
// trial's own counts.
#pragma once

#include <netinet/in.h>

#include <algorithm>

#include "link/packet.hpp"

namespace socklab::link {

class Classifier {
 public:
  Packet classify(Bytes whole) {
    Packet packet{.bytes = {whole.begin(), whole.end()}};
    const Bytes frame = whole.subspan(kVirtioHeader);
    const auto octet = [&](std::size_t at) { return at < frame.size() ? frame[at] : 0; };
    const auto word = [&](std::size_t at) { return (octet(at) << 8) | octet(at + 1); };
    const int type = word(ETH_HLEN - 2);
    if (type == ETH_P_ARP) packet.content = Content::kNeighbourDiscovery;
    if (type != ETH_P_IP && type != ETH_P_IPV6) return packet;

    const bool ipv4 = type == ETH_P_IP;
    std::size_t at = ETH_HLEN;
    const std::size_t source = at + (ipv4 ? 12 : 8);
    const std::size_t address_bytes = ipv4 ? 4 : 16;
    int protocol = octet(at + (ipv4 ? 9 : 6));
    int offset = 0;
    bool fragment = false;
    std::size_t id = 0;
    if (ipv4) {
      offset = word(at + 6) & 0x1fff;
      fragment = (word(at + 6) & 0x3fff) != 0;
      id = word(at + 4);
      at += std::size_t{4} * (octet(at) & 0xf);
    } else if (at += 40; protocol == IPPROTO_FRAGMENT) {
      protocol = octet(at);
      offset = word(at + 2) >> 3;
      fragment = true;
      id = word(at + 6);
      at += 8;
    }

    std::uint64_t hash = protocol;
    const auto mix = [&](std::size_t from, std::size_t bytes) {
      for (std::size_t i = from; i < from + bytes; i += 2) hash = (hash ^ (hash >> 32) ^ word(i)) * kOdd;
    };
    mix(source, 2 * address_bytes);
    // Only the first fragment has the ports, and all must share a queue.
    if (!fragment && (protocol == IPPROTO_TCP || protocol == IPPROTO_UDP)) mix(at, 4);
    packet.flow = static_cast<std::uint16_t>(hash >> 48);

    // Path N joins the addresses in 10.0.N.0/24 and in fd00:N::/64.
    for (const std::size_t address : {source, source + address_bytes}) {
      if (word(address) == (ipv4 ? 0x0a00 : 0xfd00))
        packet.path = std::max<std::uint8_t>(packet.path, octet(address + (ipv4 ? 2 : 3)));
    }

    if (protocol == IPPROTO_ICMPV6 && (octet(at) == 135 || octet(at) == 136))
      packet.content = Content::kNeighbourDiscovery;
    if (protocol == IPPROTO_TCP) packet.content = Content::kTcp;
    if (protocol != IPPROTO_UDP) return packet;
    // After the UDP header comes that of workloads/message.hpp, whose eighth byte has the flag kMeasured.
    const bool measured = offset == 0 && (octet(at + 8 + 7) & 1) != 0;
    if (fragment && offset == 0) fragmented_[id] = measured ? std::make_shared<bool>(false) : nullptr;
    if (fragment) packet.datagram_lost = fragmented_[id];
    if (measured || packet.datagram_lost) packet.content = Content::kMeasuredDatagram;
    return packet;
  }

 private:
  static constexpr std::uint64_t kOdd = 0x9e3779b97f4a7c15;

  std::vector<std::shared_ptr<bool>> fragmented_{std::size_t{1} << 16};  // by their IP id
};

}  // namespace socklab::link
