// Merges TCP segments that leave the link together into one packet, as a NIC's receive offload does. The far
// end's kernel runs on the relay's CPU time, and would otherwise limit the link to about 1 Gbit/s.
#pragma once

#include <netinet/in.h>

#include <array>
#include <cstring>
#include <optional>

#include "link/packet.hpp"

namespace socklab::link {

class MergedSegments {
 public:
  explicit MergedSegments(Frame& first) : first_(first), ipv6_(first.size() > kIp && first[kIp] >> 4 == 6) {
    tcp_ = kIp + (ipv6_ ? 40 : 20);
    if (first.size() < tcp_ + 20 || (first[0] & kNeedsChecksum) == 0) return;
    const bool is_tcp = ipv6_ ? word(first, kIp - 2) == ETH_P_IPV6 && first[kIp + 6] == IPPROTO_TCP
                              : word(first, kIp - 2) == ETH_P_IP && first[kIp] == 0x45 &&
                                    first[kIp + 9] == IPPROTO_TCP && word(first, kIp + 6) == kDontFragment;
    headers_ = tcp_ + (std::size_t{4} * (first[tcp_ + 12] >> 4));
    if (!is_tcp || headers_ >= first.size() || first[tcp_ + 13] != kAck) return;
    payload_ = segment_ = first.size() - headers_;
    open_ = true;
  }

  // Returns the payload of `next` if that continues the packet.
  std::optional<std::span<std::uint8_t>> add(Frame& next) {
    if (!open_ || next.size() <= headers_ || next.size() > first_.size() || payload_ + next.size() > 0xffff)
      return std::nullopt;
    const auto same = [&](std::size_t from, std::size_t to) {
      return std::memcmp(&first_[from], &next[from], to - from) == 0;
    };
    // All but the lengths, the IP id, the checksums, the sequence number and the PSH flag must be equal.
    // That includes the ECN bits, so no mark is lost or spread.
    const bool same_ip = ipv6_ ? same(0, kIp + 4) && same(kIp + 6, tcp_)
                               : same(0, kIp + 2) && same(kIp + 6, kIp + 10) && same(kIp + 12, tcp_);
    if (!same_ip || !same(tcp_, tcp_ + 4) || !same(tcp_ + 8, tcp_ + 13) ||
        (next[tcp_ + 13] & ~kPush) != kAck || !same(tcp_ + 14, tcp_ + 16) || !same(tcp_ + 18, headers_) ||
        sequence(next) != static_cast<std::uint32_t>(sequence(first_) + payload_))
      return std::nullopt;
    payload_ += next.size() - headers_;
    flags_ = next[tcp_ + 13];
    open_ = next.size() == first_.size() && flags_ == kAck;
    return std::span(next).subspan(headers_);
  }

  // Makes the first frame's headers those of the whole packet.
  void finish() {
    if (payload_ == segment_) return;
    const std::array<std::uint16_t, 2> sizes{static_cast<std::uint16_t>(headers_ - kVirtioHeader),
                                             static_cast<std::uint16_t>(segment_)};
    first_[1] = ipv6_ ? kGsoTcp6 : kGsoTcp4;
    std::memcpy(&first_[2], sizes.data(), sizeof sizes);
    first_[tcp_ + 13] = flags_;
    const std::size_t added = payload_ - segment_;
    add_to_word(first_, kIp + (ipv6_ ? 4 : 2), added);
    add_to_word(first_, tcp_ + 16, added);  // the unfinished checksum is the sum of the pseudo header
    if (!ipv6_) add_to_word(first_, kIp + 10, 0xffff - added);
  }

 private:
  static constexpr std::uint8_t kNeedsChecksum = 1, kGsoTcp4 = 1, kGsoTcp6 = 4, kAck = 0x10, kPush = 0x08;
  static constexpr std::uint32_t kDontFragment = 0x4000;

  [[nodiscard]] std::uint32_t sequence(const Frame& frame) const {
    return (word(frame, tcp_ + 4) << 16) | word(frame, tcp_ + 6);
  }

  Frame& first_;
  bool ipv6_;
  bool open_ = false;
  std::uint8_t flags_ = kAck;
  std::size_t tcp_ = 0;
  std::size_t headers_ = 0;
  std::size_t segment_ = 0;
  std::size_t payload_ = 0;
};

}  // namespace socklab::link
