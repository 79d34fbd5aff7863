// Tables of calls for rsockets, which differ from the kernel's sockets in how they can be waited for.
#pragma once

#include "platform/sockets.hpp"

namespace socklab {

// From <rdma/rsocket.h>, which the build does not need.
constexpr int kSolRdma = 0x10000;
constexpr int kRdmaSendQueue = 0;
constexpr int kRdmaReceiveQueue = 1;
constexpr int kRdmaInline = 2;

struct Librdmacm {
  SocketCalls calls;
  std::string file;
};

// The system's librdmacm if `name` is empty. A process has one: later calls return the first.
const Librdmacm& load_librdmacm(const std::string& name);
// The C library's calls, as far as librspreload replaces them.
const SocketCalls& rspreload_calls();

// Only a true rsocket has a send queue to tell of.
inline bool is_rsocket(const Socket& socket) { return socket.get(kSolRdma, kRdmaSendQueue).value_or(0) > 0; }

}  // namespace socklab
