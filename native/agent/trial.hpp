// One agent's part in one trial.
//
//   controller:  prepare               start                  measure                 stop
//   agent:          prepared   ready      started  warming ...        heartbeat ...        result
//
// Only a listening agent says `prepared`, and then `accepted` once it has its flows. Only one that answers is
// told to `stop`. `warming` and `measure` occur where the controller decides how long the warm-up lasts. A
// background load ends on `wind_down`.
//
// A `measure` with `slice_ns` cuts the trial into turns, which workloads/turns.hpp describes. The sender says
// `paused` after each but the last. `turn` begins the next, and `pause` stands in for a last request that was
// lost. A receiver of one-way traffic answers `announce` before each turn, and `settle` after it, with
// `counted`.
//
// `start` and `measure` may have `at_ns`, a time on this agent's clock, so that many agents act together. The
// answer `started` then comes at once.
//
// A process holds one trial for each part (part.hpp). `drop` frees one that has handed in its result. Any
// other stays until the process ends.
//
// `error` replaces `prepared` or `ready`. From `start` on there is always a result, with the counts so far.
// `ended` precedes it, as soon as the traffic is over.
#pragma once

#include "platform/os.hpp"

namespace socklab {

// `prepare` sets the trial up, on threads of its own. False for a frame that is unknown or out of turn.
bool handle_trial_frame(const std::string& type, const Json& frame);

}  // namespace socklab
