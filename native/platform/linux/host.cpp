// Facts about a Linux host, as raw text for the controller to parse.

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/resource.h>
#include <sys/utsname.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <numeric>
#include <sstream>

#include "platform/linux/interface.hpp"
#include "platform/linux/system.hpp"

namespace socklab::os {
namespace {

bool lists_cpu(const std::string& controllers) {
  return ("," + controllers + ",").find(",cpu,") != std::string::npos;
}

// A line of /proc/self/cgroup is ID:CONTROLLERS:PATH, and cgroup v2 lists no controllers.
std::optional<std::string> own_cgroup(bool version_2) {
  std::istringstream lines(read_text("/proc/self/cgroup").value_or(""));
  std::string controllers;
  for (std::string id, path;
       std::getline(std::getline(std::getline(lines, id, ':'), controllers, ':'), path);) {
    if (version_2 ? controllers.empty() : lists_cpu(controllers)) return path;
  }
  return std::nullopt;
}

// No quota reads "max" in cgroup v2, and -1 in v1.
bool has_quota(const std::string& file) {
  const std::string text = read_text(file).value_or("");
  return !text.empty() && text[0] >= '0' && text[0] <= '9';
}

// The folders of this process's cgroup and of its visible ancestors, in cgroup v1 or v2, that have a quota.
std::vector<std::string> cgroups_with_cpu_quota() {
  std::vector<std::string> folders;
  std::istringstream mounts(read_text("/proc/self/mountinfo", 1 << 24).value_or(""));
  for (std::string line; std::getline(mounts, line);) {
    // ID PARENT DEVICE ROOT MOUNT_POINT ... - TYPE SOURCE OPTIONS
    const bool version_2 = line.find(" - cgroup2 ") != std::string::npos;
    const bool version_1 = line.find(" - cgroup ") != std::string::npos;
    if (!version_2 && !(version_1 && lists_cpu(line.substr(line.rfind(' ') + 1)))) continue;
    std::string root;
    std::string mount_point;
    std::istringstream(line) >> root >> root >> root >> root >> mount_point;
    // A container may have only its own cgroup mounted.
    auto below = std::filesystem::path(own_cgroup(version_2).value_or("")).lexically_relative(root);
    if (below.empty() || *below.begin() == "..") continue;
    if (below == ".") below.clear();
    for (;; below = below.parent_path()) {
      const std::string folder = below.empty() ? mount_point : mount_point + "/" + below.string();
      if (has_quota(folder + (version_2 ? "/cpu.max" : "/cpu.cfs_quota_us"))) folders.push_back(folder);
      if (below.empty()) break;
    }
  }
  return folders;
}

// The kernel cuts a request for every CPU down to the cpuset. A thread of its own asks, to keep our mask.
std::vector<int> cpuset_cpus() {
  std::vector<int> cpus(kMostCpus);
  std::iota(cpus.begin(), cpus.end(), 0);
  std::thread([&] {
    set_allowed_cpus(cpus);
    cpus = allowed_cpus();
  }).join();
  return cpus;
}

Json hard_limit(decltype(RLIMIT_NOFILE) resource) {
  rlimit limit{};
  if (getrlimit(resource, &limit) < 0 || limit.rlim_max == RLIM_INFINITY) return nullptr;
  return limit.rlim_max;
}

}  // namespace

const char* const kPlatform = "linux";

Json identity() {
  utsname system{};
  uname(&system);
  return {{"platform", kPlatform}, {"arch", std::string(system.machine)}, {"pid", getpid()}};
}

std::optional<std::string> read_text(const std::string& path, std::size_t limit) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (file.get() < 0) return std::nullopt;
  std::string text;
  std::array<char, 4096> chunk;
  while (text.size() < limit) {
    const ssize_t count = read(file.get(), chunk.data(), chunk.size());
    if (count < 0) return errno == EISDIR ? std::optional(text) : std::nullopt;
    if (count == 0) break;
    text.append(chunk.data(), count);
  }
  return text;
}

std::vector<std::string> names_in(const std::string& folder) {
  std::vector<std::string> names;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(folder, absent)) {
    names.push_back(entry.path().filename());
  }
  return names;
}

// glob(3) is of no use here: linked statically, it needs the build's own glibc.
void read_files(Files& files, const std::string& prefix, const std::string& pattern, std::size_t limit) {
  const std::size_t wildcard = pattern.find_first_of("*?[");
  if (wildcard == std::string::npos) {
    if (const auto text = read_text(prefix + pattern, limit)) files[prefix + pattern] = *text;
    return;
  }
  const std::size_t begin = pattern.rfind('/', wildcard) + 1;
  const std::size_t end = std::min(pattern.find('/', wildcard), pattern.size());
  const std::string folder = prefix + pattern.substr(0, begin);
  for (const std::string& name : names_in(folder)) {
    if (fnmatch(pattern.substr(begin, end - begin).c_str(), name.c_str(), 0) != 0) continue;
    read_files(files, folder + name, pattern.substr(end), limit);
  }
}

// The kernel fills a GID table from its start, and rxe's has 1024 entries, so only the first 70 are read.
Files rdma_device_files() {
  Files files;
  for (const char* pattern :
       {"*/node_desc", "*/parent", "*/device/net/*", "*/ports/*/link_layer", "*/ports/*/state",
        "*/ports/*/gid_attrs/ndevs/?", "*/ports/*/gid_attrs/ndevs/[1-6]?"}) {
    read_files(files, std::string(kRdmaClass), pattern);
  }
  return files;
}

Json facts(const Json& request, const std::string& address) {
  using Patterns = std::map<std::string, std::size_t>;  // with the most bytes to read of each file
  Files files = rdma_device_files();
  for (const auto& [pattern, limit] : request.value("files", Patterns()))
    read_files(files, "", pattern, limit);
  for (const std::string& folder : cgroups_with_cpu_quota()) {
    for (const char* pattern : {"/cpu.max", "/cpu.cfs_*_us"}) read_files(files, folder, pattern);
  }
  const unsigned index = address.empty() ? 0 : interface_of(Address::parse(address, 0));
  const std::string folder = "/sys/class/net/" + interface_name(index) + "/";
  if (read_text(folder + "ifindex") == std::to_string(index) + "\n") {
    for (const auto& [pattern, limit] : request.value("interface_files", Patterns()))
      read_files(files, folder, pattern, limit);
  }
  std::map<std::string, std::string> libraries;
  for (const std::string& name : request.value("libraries", std::vector<std::string>())) {
    if (void* library = loader != nullptr ? loader->load(name) : nullptr)
      libraries[name] = loader->file(library);
  }
  std::error_code absent;
  return {
      {"files", files},
      {"cpus", allowed_cpus()},
      {"cpuset", cpuset_cpus()},
      {"libraries", libraries},
      {"network_namespace", std::filesystem::read_symlink("/proc/self/ns/net", absent).string()},
      {"interface", describe_interface(index)},
      {"interface_settings",
       request.contains("settings_of") ? interface_settings(request["settings_of"]) : Json()},
      {"limits", {{"descriptors", hard_limit(RLIMIT_NOFILE)}, {"locked_bytes", hard_limit(RLIMIT_MEMLOCK)}}}};
}

std::string interface_counters() { return read_text("/proc/net/dev", 1 << 22).value_or(""); }

// socklab/trial/host_load.py reads what follows /proc/stat.
std::string host_load() {
  static const std::vector<std::string> kLimited = cgroups_with_cpu_quota();
  std::string text = read_text("/proc/stat").value_or("");
  for (const std::string& folder : kLimited) {
    text += "\ncgroup " + folder + "\n" + read_text(folder + "/cpu.stat").value_or("");
  }
  return text;
}

// Linux 5.16 stopped counting them. An older kernel may have that fix too, but only a send would tell.
std::uint32_t gso_counted_header_bytes() {
  constexpr std::uint32_t kIpv6AndUdp = 48;
  utsname system{};
  uname(&system);
  return strverscmp(system.release, "5.16") < 0 ? kIpv6AndUdp : 0;
}

}  // namespace socklab::os
