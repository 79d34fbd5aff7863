// Takes frames from one interface and puts them out on another, through packet sockets.
//
// The kernel copies each frame into a ring and notes its time of arrival, so the moment at which the relay
// gets round to it does not matter. A frame keeps its virtio header, because its checksum may be unfinished.
#pragma once

#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <span>

#include "link/packet.hpp"

namespace socklab::link {

template <class Value>
void set_option(int socket, int name, const Value& value) {
  checked(setsockopt(socket, SOL_PACKET, name, &value, sizeof value), "setting up a packet socket");
}

inline int packet_socket() {
  const int made = checked(socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0), "opening a packet socket");
  set_option(made, PACKET_VNET_HDR, 1);
  return made;
}

inline void bind_to(int socket, const std::string& interface, std::uint16_t protocol) {
  const sockaddr_ll address{AF_PACKET, htons(protocol), static_cast<int>(if_nametoindex(interface.c_str()))};
  errno = ENODEV;
  checked(address.sll_ifindex - 1, interface);
  checked(bind(socket, reinterpret_cast<const sockaddr*>(&address), sizeof address), interface);
}

// What it sends bypasses the qdisc and the packet taps, so no ring sees it again.
inline int open_output(const std::string& interface) {
  const int made = packet_socket();
  set_option(made, PACKET_QDISC_BYPASS, 1);
  bind_to(made, interface, 0);
  return made;
}

class Input {
 public:
  static constexpr int kMostAtOnce = 1024;

  Input(const std::string& interface, std::size_t largest_packet)
      : slot_bytes_(std::bit_ceil(largest_packet + kSlotOverhead)), socket_(packet_socket()) {
    const auto block = std::max<unsigned>(slot_bytes_, 1U << 16);
    set_option(socket_, PACKET_VERSION, int{TPACKET_V2});
    set_option(socket_, PACKET_RX_RING,
               tpacket_req{block, kRingBytes / block, slot_bytes_, kRingBytes / slot_bytes_});
    void* ring = mmap(nullptr, kRingBytes, PROT_READ | PROT_WRITE, MAP_SHARED, socket_, 0);
    checked(ring == MAP_FAILED ? -1 : 0, "mapping a packet ring");
    ring_ = static_cast<std::uint8_t*>(ring);
    bind_to(socket_, interface, ETH_P_ALL);
  }

  [[nodiscard]] int socket() const { return socket_; }

  // Calls `take(frame with its virtio header, its whole length, its arrival on the monotonic clock)` for the
  // frames that wait, up to `kMostAtOnce`, and returns their number.
  template <class Take>
  int drain(Take take) {
    const Nanos offset_ns = now_ns(CLOCK_REALTIME) - now_ns();
    int count = 0;
    for (; count < kMostAtOnce; ++count, next_ = (next_ + slot_bytes_) % kRingBytes) {
      auto& head = *reinterpret_cast<tpacket2_hdr*>(ring_ + next_);
      const std::atomic_ref status(head.tp_status);
      if ((status.load(std::memory_order_acquire) & TP_STATUS_USER) == 0) break;
      const Nanos arrived_ns = (head.tp_sec * kSecond) + head.tp_nsec - offset_ns;
      take(Bytes(ring_ + next_ + head.tp_mac - kVirtioHeader, head.tp_snaplen + kVirtioHeader), head.tp_len,
           std::min(arrived_ns, now_ns()));
      status.store(TP_STATUS_KERNEL, std::memory_order_release);
    }
    return count;
  }

  // The frames that found the ring full since the last call.
  [[nodiscard]] unsigned overflowed() const {
    tpacket_stats counts{};
    socklen_t size = sizeof counts;
    checked(getsockopt(socket_, SOL_PACKET, PACKET_STATISTICS, &counts, &size), "reading a ring's counters");
    return counts.tp_drops;
  }

 private:
  static constexpr unsigned kRingBytes = 32U << 20;
  static constexpr unsigned kSlotOverhead = 128;

  unsigned slot_bytes_;
  int socket_;
  std::uint8_t* ring_ = nullptr;
  std::size_t next_ = 0;
};

}  // namespace socklab::link
