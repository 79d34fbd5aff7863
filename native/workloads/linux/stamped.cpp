// The round-trip loops, instantiated for the engine that stamps, so that the others carry none of it.
#include "engines/linux/stamping.hpp"
#include "workloads/closed_loop.hpp"
#include "workloads/open_loop.hpp"
#include "workloads/reply.hpp"

namespace socklab {
namespace {

void require_stampable(const Job& job) {
  const Settings& settings = job.settings();
  const auto refuse = [](bool applies, const std::string& reason, const std::string& remedy) {
    if (applies) throw Unsupported("timestamps " + reason, remedy + ", or timestamps = false");
  };
  refuse(settings.workload != "pingpong" && settings.workload != "paced", "split round trips only",
         R"(set workload = "pingpong" or "paced")");
  refuse(settings.transport != "tcp" && !settings.datagrams(), "come from the kernel's TCP and UDP",
         R"(set transport = "tcp" or "udp")");
  refuse(settings.fast_path, "are taken on packets, and the fast path makes none", "set fast_path = false");
  refuse(settings.batch > 1, "need a call for each message", "set batch = 1");
  refuse(settings.datagrams() && !job.link.connects && settings.threads > 1 && !settings.reuseport,
         "cannot be matched when threads share a socket, and with it one error queue",
         "set reuseport = true or threads = 1 for the receiver");
  refuse(settings.max_samples == 0, "of the two ends are joined through the raw samples",
         "set max_samples above 0");
}

}  // namespace

void play_stamped(const Job& job) {
  require_stampable(job);
  const Settings& settings = job.settings();
  if (job.link.connects) {
    (settings.workload == "paced" ? run_open_loop<StampingEngine> : run_closed_loop<StampingEngine>)(job);
  } else {
    (settings.datagrams() ? run_datagram_replies<StampingEngine> : run_stream_replies<StampingEngine>)(job);
  }
}

}  // namespace socklab
