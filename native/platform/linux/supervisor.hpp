// Runs a command under a second process, the supervisor, which kills all that the command started once this
// process is gone, however that came about.
#pragma once

#include "platform/linux/system.hpp"

namespace socklab::os {

struct Supervised {
  // `news` gives one int for each event: the command's wait status, and then this once nothing of it is left.
  static constexpr int kAllEnded = -1;

  int supervisor = 0;
  Descriptor output;  // the command's stdout, and its stderr unless the streams are apart
  Descriptor errors;
  Descriptor cpu_ns;  // gives the CPU time of all the command's processes, as the supervisor exits
  Descriptor news;
  Descriptor release;  // closing it makes the supervisor kill what is left, remove the folder, and exit
};

enum class Streams : std::uint8_t { kJoined, kApart };

// Call it while this process has one thread. `scratch` is for make_scratch(), or is empty.
Supervised start_supervised(const std::string& command, const std::vector<int>& cpus,
                            const std::string& scratch, Streams streams = Streams::kJoined);

}  // namespace socklab::os
