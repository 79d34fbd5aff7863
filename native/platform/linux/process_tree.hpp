// The descendants of this process, which must be a subreaper so that none can leave.
#pragma once

#include "platform/linux/system.hpp"

namespace socklab::os {

struct TreeUsage {
  Nanos cpu_ns = 0;
  // Of the processes that have ended, whose time the kernel tells only in ticks. Each had some page faults.
  std::uint64_t ended_faults = 0;
  Nanos read_ns = 0;                   // when `cpu_ns` had been read
  std::map<int, Nanos> thread_cpu_ns;  // by thread id
  bool discards_children = false;      // a process ignores SIGCHLD, so the time of its children is lost
};

class ProcessTree {
 public:
  // Parents come before their children.
  std::vector<int> members();
  TreeUsage usage();
  // False if no member is left.
  bool signal(int number, int spared = 0);
  // Kills and reaps them all. False if some outlived the wait.
  bool kill_all(Nanos max_wait_ns);
  // Nothing if the descriptors of a member cannot be read.
  std::optional<bool> holds_socket(std::uint64_t inode);

 private:
  struct Seen {
    std::uint64_t inode;  // of its folder, which tells a pid that is used again
    int depth;            // 0 for a stranger
  };

  std::map<int, Seen> seen_;
};

// The threads that did the work between the two readings, if that is known.
std::optional<std::vector<int>> busy_threads(const TreeUsage& before, const TreeUsage& after);

// The inodes of the sockets that listen on this port, in this network namespace.
std::vector<std::uint64_t> listeners(int port, bool datagrams);

}  // namespace socklab::os
