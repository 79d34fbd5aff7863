#include "platform/linux/process_tree.hpp"

#include <dirent.h>
#include <sys/wait.h>

#include <charconv>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace socklab::os {
namespace {

// The fields of /proc/PID/stat, by their numbers in proc(5). All are 0 for a process that is gone.
class Stat {
 public:
  static constexpr int kParent = 4, kChildFaults = 11, kChildUser = 16, kChildSystem = 17, kThreads = 20,
                       kIgnored = 33;

  explicit Stat(int pid) {
    const std::string text = read_text("/proc/" + std::to_string(pid) + "/stat", 1024).value_or("");
    std::size_t space = text.rfind(") ");
    for (std::size_t number = 3; number < fields_.size() && space != std::string::npos; ++number) {
      space = text.find(' ', space + 1);
      if (space != std::string::npos) std::from_chars(&text[space + 1], &text[text.size()], fields_[number]);
    }
  }
  std::uint64_t operator[](int number) const { return fields_[number]; }

 private:
  std::array<std::uint64_t, kIgnored + 1> fields_{};
};

// A file for each thread is read while the trial runs, so a process with more threads is passed over.
constexpr std::uint64_t kMostThreadsRead = 256;

void read_threads(int pid, std::map<int, Nanos>& cpu_ns) {
  const std::string folder = "/proc/" + std::to_string(pid) + "/task/";
  for (const std::string& id : names_in(folder)) {
    if (Nanos ran_ns = 0; std::istringstream(read_text(folder + id + "/schedstat").value_or("")) >> ran_ns)
      cpu_ns[std::stoi(id)] = ran_ns;
  }
}

}  // namespace

// Only new processes are read, so that a look costs little on a host with thousands.
std::vector<int> ProcessTree::members() {
  std::map<int, Seen> now;
  std::map<int, int> parents;
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir("/proc"), closedir);
  if (!folder) fail("reading /proc", errno);
  while (const dirent* entry =
             readdir(folder.get())) {  // NOLINT(concurrency-mt-unsafe): it is our own stream
    int pid = 0;
    std::from_chars(entry->d_name, entry->d_name + std::strlen(entry->d_name), pid);
    if (pid == 0) continue;
    const auto known = seen_.find(pid);
    const bool same = known != seen_.end() && known->second.inode == entry->d_ino;
    now[pid] = {entry->d_ino, same ? known->second.depth : 0};
    if (!same) parents[pid] = static_cast<int>(Stat(pid)[Stat::kParent]);
  }
  const int root = getpid();
  now[root].depth = 1;
  for (bool grew = true; std::exchange(grew, false);) {
    for (const auto& [pid, parent] : parents) {
      const auto above = now.find(parent);
      if (now[pid].depth != 0 || above == now.end() || above->second.depth == 0) continue;
      now[pid].depth = above->second.depth + 1;
      grew = true;
    }
  }
  // A process whose parent ended during the look has another by now.
  for (const auto& [pid, parent] : parents) {
    if (now[pid].depth == 0 && parent != 0 && static_cast<int>(Stat(pid)[Stat::kParent]) != parent)
      now.erase(pid);
  }
  seen_ = std::move(now);
  std::vector<int> found;
  for (const auto& [pid, seen] : seen_) {
    if (seen.depth > 1) found.push_back(pid);
  }
  std::ranges::stable_sort(found, {}, [&](int pid) { return seen_[pid].depth; });
  return found;
}

TreeUsage ProcessTree::usage() {
  const Nanos tick_ns = kSecond / sysconf(_SC_CLK_TCK);
  TreeUsage usage;
  std::vector<int> threaded;
  for (const int pid : members()) {
    const Stat stat(pid);
    clockid_t clock = 0;
    timespec time{};
    if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &time) != 0) continue;
    usage.cpu_ns += to_ns(time);
    usage.cpu_ns += static_cast<Nanos>(stat[Stat::kChildUser] + stat[Stat::kChildSystem]) * tick_ns;
    usage.ended_faults += stat[Stat::kChildFaults];
    if (stat[Stat::kThreads] == 1) {
      usage.thread_cpu_ns[pid] = to_ns(time);
    } else if (stat[Stat::kThreads] <= kMostThreadsRead) {
      threaded.push_back(pid);
    }
    usage.discards_children = usage.discards_children || ((stat[Stat::kIgnored] >> (SIGCHLD - 1)) & 1) != 0;
  }
  usage.read_ns = now_ns();
  for (const int pid : threaded) read_threads(pid, usage.thread_cpu_ns);
  return usage;
}

bool ProcessTree::signal(int number, int spared) {
  std::vector<int> pids = members();
  std::erase(pids, spared);
  for (const int pid : pids) kill(pid, number);
  return !pids.empty();
}

bool ProcessTree::kill_all(Nanos max_wait_ns) {
  for (const Nanos limit_ns = now_ns() + max_wait_ns; now_ns() < limit_ns;) {
    signal(SIGKILL);
    pid_t reaped = 1;
    while (reaped > 0) reaped = waitpid(-1, nullptr, WNOHANG);
    if (reaped < 0 && errno == ECHILD) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return false;
}

std::optional<bool> ProcessTree::holds_socket(std::uint64_t inode) {
  const std::string wanted = "socket:[" + std::to_string(inode) + "]";
  bool unread = false;
  for (const int pid : members()) {
    std::error_code error;
    std::filesystem::directory_iterator file("/proc/" + std::to_string(pid) + "/fd", error);
    for (; !error && file != end(file); file.increment(error)) {
      std::error_code hidden;
      if (read_symlink(file->path(), hidden) == wanted) return true;
      unread = unread || hidden == std::errc::permission_denied;
    }
    unread = unread || error;
  }
  return unread ? std::nullopt : std::optional(false);
}

std::optional<std::vector<int>> busy_threads(const TreeUsage& before, const TreeUsage& after) {
  // A thread with a smaller part of the work only keeps house.
  const Nanos least_ns = (after.cpu_ns - before.cpu_ns) / 50;
  Nanos elsewhere_ns = after.cpu_ns - before.cpu_ns;  // as in processes that have ended
  std::vector<int> busy;
  for (const auto& [id, ran_ns] : after.thread_cpu_ns) {
    const Nanos worked_ns = ran_ns - (before.thread_cpu_ns.contains(id) ? before.thread_cpu_ns.at(id) : 0);
    if (worked_ns > least_ns) busy.push_back(id);
    elsewhere_ns -= worked_ns > least_ns ? worked_ns : 0;
  }
  return elsewhere_ns > 10 * least_ns ? std::nullopt : std::optional(busy);
}

std::vector<std::uint64_t> listeners(int port, bool datagrams) {
  std::vector<std::uint64_t> inodes;
  const std::string path = datagrams ? "/proc/self/net/udp" : "/proc/self/net/tcp";
  for (const char* family : {"", "6"}) {
    std::ifstream table(path + family);
    std::string line;
    std::getline(table, line);
    while (std::getline(table, line)) {
      // NUMBER: ADDRESS:PORT PEER STATE QUEUES TIMER RETRANSMITS UID PROBES INODE
      std::string local;
      std::string state;
      std::string other;
      std::uint64_t inode = 0;
      std::istringstream(line) >> other >> local >> other >> state >> other >> other >> other >> other >>
          other >> inode;
      if (!datagrams && state != "0A") break;  // TCP lists its listeners first
      if (std::stoi(local.substr(local.rfind(':') + 1), nullptr, 16) == port) inodes.push_back(inode);
    }
  }
  return inodes;
}

}  // namespace socklab::os
