// Makes network namespaces, enters them, and ends what was left running in them.
#pragma once

#include <fcntl.h>
#include <sched.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <span>
#include <vector>

#include "link/system.hpp"

namespace socklab::link {

inline void write_file(const char* path, const std::string& text) {
  const int file = checked(open(path, O_WRONLY | O_CLOEXEC), path);
  checked(write(file, text.data(), text.size()), path);
  close(file);
}

// A process without CAP_SYS_ADMIN needs a user namespace, in which it is root.
inline void gain_privileges() {
  if (unshare(CLONE_NEWNET) == 0) return;
  const std::string user = std::to_string(geteuid());
  const std::string group = std::to_string(getegid());
  checked(unshare(CLONE_NEWUSER), "making a user namespace");
  write_file("/proc/self/setgroups", "deny");
  write_file("/proc/self/uid_map", "0 " + user + " 1");
  write_file("/proc/self/gid_map", "0 " + group + " 1");
}

// Enters a new namespace, and returns the descriptor that keeps it.
inline int new_namespace() {
  checked(unshare(CLONE_NEWNET), "making a network namespace");
  return checked(open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC), "opening the network namespace");
}

inline void enter(int descriptor) {
  checked(setns(descriptor, CLONE_NEWNET), "entering a network namespace");
}

// 0 if the file is gone, or is not ours to look at.
inline ino_t inode_of(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 ? status.st_ino : 0;
}

// Enters the namespace that another process keeps under this descriptor.
inline void enter_that_of(const std::string& pid, const std::string& descriptor) {
  const std::string user = "/proc/" + pid + "/ns/user";
  const std::string net = "/proc/" + pid + "/fd/" + descriptor;
  const int space = checked(open(net.c_str(), O_RDONLY | O_CLOEXEC), "the link has ended");
  if (inode_of(user) != inode_of("/proc/self/ns/user"))
    checked(setns(open(user.c_str(), O_RDONLY | O_CLOEXEC), CLONE_NEWUSER), "entering the user namespace");
  enter(space);
}

// Kills every other process in these namespaces, such as a daemon that a `setup` command started. Scripts
// that undo changes have deadlines of their own, and get to finish first. A server's supervisor ends by
// itself once its agent has been killed, and removes the scratch folder on its way.
inline void empty_namespaces(std::span<const int> descriptors) {
  std::vector<ino_t> ours;
  for (const int descriptor : descriptors)
    ours.push_back(inode_of("/proc/self/fd/" + std::to_string(descriptor)));
  for (bool found = true; found;) {
    std::vector<std::pair<pid_t, int>> members;  // each with the signal that it gets
    bool undoing = false;
    for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
      const auto pid = static_cast<pid_t>(std::strtol(entry.path().filename().c_str(), nullptr, 10));
      const ino_t space = pid > 0 && pid != getpid() ? inode_of(entry.path() / "ns/net") : 0;
      if (space == 0 || std::ranges::find(ours, space) == ours.end()) continue;
      std::string arguments;
      std::getline(std::ifstream(entry.path() / "cmdline"), arguments, '\xff');
      members.emplace_back(pid, arguments.starts_with("socklab-supervisor") ? SIGCONT : SIGKILL);
      undoing = undoing || arguments.find("socklab-undo-") != std::string::npos;
    }
    found = undoing;
    for (const auto& [pid, number] : members) found = undoing || kill(pid, number) == 0 || found;
    if (found) usleep(5000);
  }
}

}  // namespace socklab::link
