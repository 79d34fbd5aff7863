#include "platform/counters.hpp"

#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <nlohmann/json.hpp>
#include <sstream>

#include "platform/linux/interface.hpp"
#include "platform/linux/system.hpp"

namespace socklab::os {
namespace {

Nanos ns_of(const timeval& time) { return (time.tv_sec * kSecond) + (time.tv_usec * kMicrosecond); }

}  // namespace

Totals thread_totals() {
  if (!kCounts) return {};
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  Totals totals{{"system_calls", calls.all},        {"sends", calls.sends},
                {"user_ns", ns_of(usage.ru_utime)}, {"system_ns", ns_of(usage.ru_stime)},
                {"wake_ups", usage.ru_nvcsw},       {"preemptions", usage.ru_nivcsw}};
  // Both files depend on how the kernel was configured. Where it keeps no such statistics, all three are 0.
  std::istringstream schedule(read_text("/proc/thread-self/schedstat").value_or(""));
  if (Nanos ran_ns = 0, waited_ns = 0, runs = 0; schedule >> ran_ns >> waited_ns >> runs && runs > 0)
    totals["runnable_ns"] = waited_ns;
  const std::string details = read_text("/proc/thread-self/sched", 1).value_or("");
  if (const std::size_t line = details.find("\nse.nr_migrations"); line != std::string::npos)
    std::istringstream(details.substr(details.find(':', line) + 1, 32)) >> totals["migrations"];
  return totals;
}

int thread_id() { return static_cast<int>(syscall(SYS_gettid)); }

Json network_counters() {
  if (!kCounts) return nullptr;
  refresh_nic_counters(interface_counters());
  Json counters{{"qdiscs", qdiscs()}};
  for (const char* name : {"snmp", "snmp6", "netstat", "softnet_stat", "dev"}) {
    if (const auto text = read_text(std::string("/proc/net/") + name, 1 << 22)) counters[name] = *text;
  }
  return counters;
}

struct HardwareCounters::State {
  std::vector<std::pair<std::string, Descriptor>> events;
  std::string error = "the trial has no warm-up in which to count";
};

HardwareCounters::HardwareCounters() : state_(std::make_unique<State>()) {}
HardwareCounters::~HardwareCounters() = default;

void HardwareCounters::start(const Json& events, std::span<const int> threads) {
  if (!kCounts) return;
  for (const auto& [name, code] : events.items()) {
    perf_event_attr event{};
    event.size = PERF_ATTR_SIZE_VER0;
    event.type = code.at(0);
    event.config = code.at(1);
    event.read_format = PERF_FORMAT_TOTAL_TIME_RUNNING;
    std::vector<Descriptor> opened;
    for (const int thread : threads) {
      Descriptor counter(syscall(SYS_perf_event_open, &event, thread, -1, -1, PERF_FLAG_FD_CLOEXEC));
      if (counter.get() < 0) {
        const bool absent = errno == ENOENT || errno == EOPNOTSUPP || errno == ENODEV;
        state_->error = absent ? "the host has none" : "perf_event_open: " + describe(errno);
        break;
      }
      opened.push_back(std::move(counter));
    }
    if (opened.size() < threads.size()) continue;
    for (Descriptor& counter : opened) state_->events.emplace_back(name, std::move(counter));
  }
}

// They stay open. Once the host's last one has been closed for a second, opening the next takes milliseconds.
void HardwareCounters::stop() {
  for (const auto& [name, counter] : state_->events) ioctl(counter.get(), PERF_EVENT_IOC_DISABLE, 0);
}

Json HardwareCounters::read() const {
  if (state_->events.empty()) return {{"error", state_->error}};
  std::map<std::string, std::array<std::uint64_t, 2>> sums;
  for (const auto& [name, counter] : state_->events) {
    std::array<std::uint64_t, 2> reading{};
    if (::read(counter.get(), reading.data(), sizeof reading) != sizeof reading) continue;
    sums[name][0] += reading[0];
    sums[name][1] += reading[1];
  }
  return sums;
}

}  // namespace socklab::os
