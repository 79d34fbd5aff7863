// socklab reads none of the counters of Windows' network, or of its hardware.
#include "platform/counters.hpp"

#include <nlohmann/json.hpp>

#include "platform/windows/win32.hpp"

namespace socklab::os {

int thread_id() { return static_cast<int>(GetCurrentThreadId()); }

Json network_counters() { return nullptr; }

struct HardwareCounters::State {
  std::string error = "Windows offers none to programs";
};

HardwareCounters::HardwareCounters() : state_(std::make_unique<State>()) {}
HardwareCounters::~HardwareCounters() = default;
void HardwareCounters::start(const Json& /*events*/, std::span<const int> /*threads*/) {}
void HardwareCounters::stop() {}
Json HardwareCounters::read() const { return {{"error", state_->error}}; }

}  // namespace socklab::os
