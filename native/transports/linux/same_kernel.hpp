// The transports that need both agents on one kernel, and the hand-over of descriptors that two of them use.
#pragma once

#include <memory>

#include "platform/linux/descriptor.hpp"
#include "transports/transport.hpp"

namespace socklab {

std::unique_ptr<Transport> make_unix(const Link& link);
std::unique_ptr<Transport> make_shm(const Link& link);
std::unique_ptr<Transport> make_fast_path(const Link& link);
// Throws Unsupported unless this process may use the fast path.
void probe_fast_path();

// An abstract Unix address has no file, so nothing is left behind however the agent ends.
Address abstract_address(const std::string& name);
std::string unique_name();

// Offers descriptors to the peers of the same user, and says in `endpoint` how to fetch them.
void offer_descriptors(std::vector<int> handles, Endpoint& endpoint);
std::vector<Descriptor> fetch_descriptors(const Endpoint& endpoint);

}  // namespace socklab
