// Small conveniences over Linux's calls.
#pragma once

#include <unistd.h>

#include <csignal>
#include <ctime>

#include "platform/counters.hpp"
#include "platform/sockets.hpp"

namespace socklab {

// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(long number = -1) : number_(static_cast<int>(number)) {}
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }

  ~Descriptor() {
    if (number_ >= 0) ::close(number_);
  }

  [[nodiscard]] int get() const { return number_; }
  int release() { return std::exchange(number_, -1); }

 private:
  int number_;
};

inline timespec to_timespec(Nanos span_ns) { return {span_ns / kSecond, span_ns % kSecond}; }
inline Nanos to_ns(const timespec& time) { return (time.tv_sec * kSecond) + time.tv_nsec; }

inline Nanos read_clock(clockid_t clock) {
  timespec time;
  clock_gettime(clock, &time);
  return to_ns(time);
}

// Passes on the result of a system call that moves messages or waits for them, and counts the call.
template <class Result>
Result counted(Result result) {
  if constexpr (os::kCounts) ++os::calls.all;
  return result;
}

// The same for a call that sends one buffer.
inline ssize_t counted_send(ssize_t sent) {
  if constexpr (os::kCounts) os::calls.sends += sent > 0 ? 1 : 0;
  return counted(sent);
}

// A pointer, as io_uring and BPF take it.
inline std::uint64_t address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

// Empty if no interface has this index.
std::string interface_name(unsigned index);

namespace os {

// Its handler does nothing, so it only makes a wait return early.
constexpr int kInterruptSignal = SIGUSR1;

// The CPUs that the calling thread may run on. The kernel drops those that it does not allow from a request,
// and refuses it, with errno, only if none is left.
constexpr int kMostCpus = 8192;
std::vector<int> allowed_cpus(int thread = 0);
bool set_allowed_cpus(std::span<const int> cpus, int thread = 0);

// Reading /proc and /sys.
constexpr std::size_t kMostFileBytes = 1 << 18;
std::optional<std::string> read_text(const std::string& path, std::size_t limit = kMostFileBytes);
// Empty for a folder that is absent.
std::vector<std::string> names_in(const std::string& folder);
// Adds the text of each readable file that matches `prefix` and then the glob `pattern`, by its path. A
// folder reads as empty text.
using Files = std::map<std::string, std::string>;
void read_files(Files& files, const std::string& prefix, const std::string& pattern,
                std::size_t limit = kMostFileBytes);

// What sysfs says of the RDMA devices, which needs no library. socklab/hosts/facts/rdma_devices.py reads it.
constexpr std::string_view kRdmaClass = "/sys/class/infiniband/";
Files rdma_device_files();

// Shared libraries. A static executable cannot load them, since it has no dynamic loader to ask.
// A library stays loaded until the agent ends.
struct Loader {
  // Null on failure, and error() then says why.
  void* (*load)(const std::string& name);
  // Null unless it is in this process already.
  void* (*find)(const std::string& name);
  void* (*symbol)(void* library, const char* name);
  // With links resolved, since the real file's name carries the version.
  std::string (*file)(void* library);
  std::string (*error)();
};

// Set by the launcher that has one, before serve().
inline const Loader* loader = nullptr;

inline const Loader& loader_for(const std::string& purpose) {
  throw_if(loader == nullptr, "static_agent", purpose);
  return *loader;
}

}  // namespace os

}  // namespace socklab
