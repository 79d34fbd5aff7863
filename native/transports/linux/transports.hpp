// The transports that only Linux has.
#pragma once

#include "platform/linux/system.hpp"
#include "transports/transport.hpp"

namespace socklab {

// These three need both agents on one kernel.
std::unique_ptr<Transport> make_unix(const Hop& hop);
std::unique_ptr<Transport> make_shm(const Hop& hop);
std::unique_ptr<Transport> make_fast_path(const Hop& hop);
// Throws unless this process may use the fast path.
void probe_fast_path();

std::unique_ptr<Transport> make_mptcp(const Hop& hop);
// Throws unless the kernel has Multipath TCP, and tells of a fallback.
void probe_mptcp();

// The ways onto an RDMA fabric under unchanged socket loops.
std::unique_ptr<Transport> make_rsocket(const Hop& hop);
void probe_rsocket();

std::unique_ptr<Transport> make_smc(const Hop& hop);
void probe_smc();

// Throws unless the library is in this process. Null for a transport that a preload has no part in.
std::unique_ptr<Transport> make_preloaded(const Hop& hop);
void probe_preload();

// Offers descriptors to the peers of the same user, and says in `endpoint` how to fetch them.
void offer_descriptors(std::vector<int> handles, ListenAddress& endpoint);
std::vector<Descriptor> fetch_descriptors(const ListenAddress& endpoint);

// The tables of calls for rsockets.
struct Librdmacm {
  SocketCalls calls;
  std::string file;
};

// The system's librdmacm if `name` is empty. A process has one: later calls return the first.
const Librdmacm& load_librdmacm(const std::string& name);
// The C library's calls, as far as librspreload replaces them.
const SocketCalls& rspreload_calls();

}  // namespace socklab
