// What the agent needs from an operating system, sockets apart. CMake picks the folder that defines it.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

namespace socklab {

using Json = nlohmann::json;
using Nanos = std::int64_t;

constexpr Nanos kMicrosecond = 1'000;
constexpr Nanos kMillisecond = 1'000'000;
constexpr Nanos kSecond = 1'000'000'000;
// Far enough from the type's limit that a clock reading can be added to it.
constexpr Nanos kForever = std::numeric_limits<Nanos>::max() / 2;
constexpr std::size_t kCacheLine = 64;

constexpr std::size_t round_up(std::size_t size, std::size_t unit) { return (size + unit - 1) / unit * unit; }

// Tells the CPU that this is a spin loop.
inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

namespace os {

// The monotonic clock, which times everything.
Nanos now_ns();

// Prepares signals and the standard streams. Called once, before any thread starts.
void initialise();
// Reads standard input; 0 at its end.
std::size_t read_input(std::span<std::byte> into);
// Writes all of it to standard output, or ends the process: nobody is left to work for.
void write_output(std::span<const std::byte> bytes);
// Ends the process after this long, whatever its threads are doing. A later call replaces the deadline.
void exit_after(Nanos delay_ns);

extern const char* const kPlatform;
// "platform", "arch" and "pid".
Json identity();
// Raw facts about this host, and about the interface that holds `address` if there is one. On Linux they
// include the files that `request` lists: see socklab/hosts/facts/host_facts.py.
Json facts(const Json& request, const std::string& address);
// Raw whole-host CPU counters, in the format of /proc/stat, and then those of cgroups with a CPU quota.
std::string host_load();
// The traffic of each interface, in the format of /proc/net/dev. Empty where the system does not tell.
std::string interface_counters();
// The bytes of headers that the kernel counts as payload when it limits the segments of a GSO buffer.
std::uint32_t gso_counted_header_bytes();
// Takes the host's lock for the life of the process, or returns the text of whoever holds it.
std::optional<std::string> lock_host(const std::string& path, const std::string& holder);
// Makes room for this many descriptors, or throws.
void reserve_descriptors(std::size_t count);

// Sets the calling thread up to measure: exact timers, and pinned unless `cpu` is negative.
void enter_measuring_thread(int cpu);
// Gives the calling thread its own copy of the process's descriptors, where the system can. Linux then takes
// no reference to a socket in each call. From now on, no other thread sees what this one opens or closes.
void copy_descriptors();
// Makes the wait that `thread` is in return early. It may miss a wait that is about to begin, so repeat it.
void interrupt(std::thread& thread);

struct Usage {
  Nanos thread_cpu_ns = 0;
  Nanos process_cpu_ns = 0;
  std::int64_t context_switches = -1;  // this thread's; negative where the system does not count them
  int cpu = -1;
  int numa_node = -1;
};
Usage usage();

// Sleeps while every word holds 1, until one is woken. Words may lie in memory that processes share.
void sleep_on(std::span<std::atomic<std::uint32_t>* const> words, Nanos max_wait_ns);
void wake(std::atomic<std::uint32_t>& word);

// Zeroed pages, touched in advance so that no loop takes a page fault.
class Memory {
 public:
  Memory() = default;
  explicit Memory(std::size_t size);
  // In huge pages where the system gives them, so that the kernel has fewer pages to look up and to count.
  static Memory huge(std::size_t size);
  // Backed by a nameless file, which can be sent to another process or given to sendfile.
  static Memory shareable(std::size_t size);
  // Maps, and takes over, the file of another process's shareable memory.
  static Memory adopt(int file);

  Memory(Memory&& other) noexcept { swap(other); }
  Memory& operator=(Memory&& other) noexcept {
    swap(other);
    return *this;
  }

  ~Memory();

  [[nodiscard]] std::byte* data() const { return bytes_.data(); }
  [[nodiscard]] std::size_t size() const { return bytes_.size(); }
  [[nodiscard]] int file() const { return file_; }

 private:
  void swap(Memory& other) noexcept {
    std::swap(bytes_, other.bytes_);
    std::swap(file_, other.file_);
  }

  std::span<std::byte> bytes_;
  int file_ = -1;
};

}  // namespace os
}  // namespace socklab
