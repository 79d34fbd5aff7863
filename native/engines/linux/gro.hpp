// The control message that says how the kernel joined datagrams.
#pragma once

#include <cstring>

#include "platform/sockets.hpp"

namespace socklab {

constexpr int kUdpSegment = 103;  // UDP_SEGMENT, Linux 4.18
constexpr int kUdpGro = 104;      // UDP_GRO, Linux 5.0

struct alignas(cmsghdr) GroControl {
  std::array<char, CMSG_SPACE(sizeof(int))> bytes;
};

// The size of each datagram in the buffer, or 0 if it holds just one.
inline std::uint32_t gro_segment(const void* control, std::size_t length) {
  if (length < CMSG_LEN(sizeof(int))) return 0;
  cmsghdr header;
  std::memcpy(&header, control, sizeof header);
  if (header.cmsg_level != IPPROTO_UDP || header.cmsg_type != kUdpGro) return 0;
  std::uint32_t segment = 0;
  std::memcpy(&segment, static_cast<const char*>(control) + CMSG_LEN(0), sizeof segment);
  return segment;
}

}  // namespace socklab
