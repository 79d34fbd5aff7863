// An agent that runs somebody else's server or proxy for one trial, and counts the CPU time of its processes.
//
//   controller:  reserve          launch             start         measure            wind_down  stop
//   agent:            reserved        prepared ready    started          heartbeat ...                result
//
// `reserve` finds the port, which the command needs. `wind_down` says that the traffic has ended. In a trial
// with slices, `turn` and `pause` are each answered by `counted`, so that no reading falls into a slice. A
// result may come at any time after `launch`.
#pragma once

#include "platform/os.hpp"

namespace socklab {

// False for a frame that is unknown or out of turn.
bool handle_program_frame(const std::string& type, const Json& frame);

}  // namespace socklab
