#include "transports/windows/winsock.hpp"

#include <nlohmann/json.hpp>

#include "engines/windows/queue.hpp"
#include "transports/udp.hpp"

namespace socklab {
namespace {

template <class Portable>
class Winsock final : public Portable {
 public:
  explicit Winsock(const Link& link) : Portable(link, calls_for(link)) {}

  [[nodiscard]] Json evidence() const override {
    return with_windows_warnings(Portable::evidence(), this->link());
  }
};

void refuse_if(bool asked, const std::string& key, const char* cause) {
  if (asked)
    throw Unsupported("`" + key + "` cannot act on Windows: " + cause,
                      "leave it unset, or set it only for a role on a Linux host");
}

}  // namespace

const SocketCalls& calls_for(const Link& link) {
  const Settings& settings = link.settings;
  refuse_if(!settings.congestion.empty(), "congestion", "the algorithm is chosen for the whole machine");
  refuse_if(settings.tos >= 0, "tos", "Winsock accepts IP_TOS and leaves the packets unmarked");
  refuse_if(settings.busy_poll_ns > 0, "busy_poll", "there is no SO_BUSY_POLL");
  refuse_if(settings.gso && link.connects, "gso", "this agent does not segment UDP");
  refuse_if(settings.gro && !link.connects, "gro", "this agent does not coalesce UDP");
  refuse_if(settings.zerocopy != "off", "zerocopy", "there is neither MSG_ZEROCOPY nor sendfile");
  refuse_if(settings.cork, "cork", "there is no TCP_CORK");
  refuse_if(settings.skip_copy, "skip_copy", "MSG_TRUNC does not discard a stream's bytes");
  if (settings.engine != "rio") return system_calls();
  probe_rio();
  return win32::registered_calls();
}

void add_warning(Json& evidence, const char* code, const std::string& cause, const char* remedy) {
  evidence["warnings"].push_back({{"code", code}, {"cause", cause}, {"remedy", remedy}});
}

Json with_windows_warnings(Json evidence, const Link& link) {
  if (const std::string wine = win32::wine_version(); !wine.empty()) {
    add_warning(evidence, "wine",
                "an agent ran under Wine " + wine + ", so the times and rates say nothing about Windows",
                "Use the run as a test of function only, and measure on Windows itself.");
  }
  if (link.connects && link.settings.rate > 0 && link.settings.wait != "spin") {
    add_warning(
        evidence, "coarse_timers",
        "Windows' timers count whole milliseconds, so the sender polled for up to 2 ms before each send, "
        "and its CPU time includes that",
        "Take the sender's cost from a workload without a rate.");
  }
  return evidence;
}

std::unique_ptr<Transport> make_tcp(const Link& link) {
  return std::make_unique<Winsock<StreamSockets>>(link);
}

std::unique_ptr<Transport> make_udp(const Link& link) { return std::make_unique<Winsock<Udp>>(link); }

}  // namespace socklab
