// `connect`: a new connection for each exchange. An engine serves standing flows, so this uses plain calls.
//
// The receiver closes first, as a web server does. TIME_WAIT then falls on its one port, and a trial leaves
// the sender's ephemeral ports free for the next.
#pragma once

#include "workloads/job.hpp"

namespace socklab {

void run_connects(const Job& job);
void run_accepts(const Job& job);

}  // namespace socklab
