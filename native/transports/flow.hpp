// One connected end, as a transport hands it to an engine.
#pragma once

#include <atomic>

#include "platform/sockets.hpp"

namespace socklab {

struct Flow {
  Socket socket;
  std::uint16_t id = 0;     // among its sender's flows
  std::uint8_t sender = 0;  // the index of the agent that connected
  bool connects = false;    // this end is that agent's
  // Where datagrams go from a socket that cannot be connected, because several receivers answer it.
  std::optional<Address> destination;
  // The rings of `shm`.
  std::byte* shared = nullptr;
  // On a path without back-pressure: how many bytes this end and its peer have read.
  std::atomic<std::uint64_t>* read_here = nullptr;
  const std::atomic<std::uint64_t>* read_by_peer = nullptr;

  // The peer's send call puts its bytes straight into this socket, as on Linux's fast path.
  [[nodiscard]] bool redirected() const { return read_here != nullptr; }
};

}  // namespace socklab
