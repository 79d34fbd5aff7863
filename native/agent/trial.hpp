// One agent's part in one trial.
//
//   controller:  prepare               start                     stop (to a role that answers)
//   agent:          prepared   ready      started  heartbeat ...     result
//
// Only a listening agent says `prepared`. A background load ends on `wind_down`.
//
// `error` replaces `prepared` or `ready`. From `start` on there is always a result, with the counts so far.
#pragma once

#include <memory>

#include "platform/os.hpp"

namespace socklab {

class Trial {
 public:
  virtual ~Trial() = default;
  virtual void start() = 0;
  virtual void wind_down() = 0;
  virtual void stop(const Json& frame) = 0;
};

// Sets the trial up on threads of its own. The object must live as long as the process.
std::unique_ptr<Trial> begin_trial(const Json& prepare);

}  // namespace socklab
