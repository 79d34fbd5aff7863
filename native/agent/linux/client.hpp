// An agent that runs the user's own client once, and hands in its output and its CPU time.
//
//   controller:  client       start                            (stop)
//   agent:            ready        started  heartbeat ...  ended      result
//
// The command ends by itself, or is killed at its deadline, once it has printed too much, or by `stop`. In
// each case, all that it started is gone before the result leaves.
#pragma once

#include "platform/os.hpp"

namespace socklab {

// False for a frame that is unknown or out of turn.
bool handle_client_frame(const std::string& type, const Json& frame);

}  // namespace socklab
