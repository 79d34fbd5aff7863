// The ways onto an RDMA fabric under unchanged socket loops.
#pragma once

#include <memory>

#include "transports/transport.hpp"

namespace socklab {

std::unique_ptr<Transport> make_rsocket(const Link& link);
void probe_rsocket();

std::unique_ptr<Transport> make_smc(const Link& link);
void probe_smc();

// Throws unless the library is in this process. Null for a transport that a preload has no part in.
std::unique_ptr<Transport> make_preloaded(const Link& link);
void probe_preload();

}  // namespace socklab
