// A BPF socket hash whose program hands each send straight to the peer socket's receive queue.
//
// It touches only the sockets that are put into it, is pinned nowhere, and goes with its last descriptor.
#pragma once

#include "platform/linux/descriptor.hpp"
#include "platform/sockets.hpp"

namespace socklab {

class SocketMap {
 public:
  // Throws Unsupported without the privilege or the kernel's support.
  static SocketMap create(std::uint32_t sockets);
  explicit SocketMap(Descriptor map = Descriptor()) : map_(std::move(map)) {}

  // From now on its sends bypass the stack. They fail, rather than fall back, until its peer is in too.
  void insert(const Socket& socket) const;
  [[nodiscard]] int handle() const { return map_.get(); }

 private:
  Descriptor map_;
};

}  // namespace socklab
