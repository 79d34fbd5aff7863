// The round-trip loops, compiled for the engine that takes timestamps, so that the others carry none of it.
#include "engines/linux/timestamping.hpp"
#include "workloads/table.hpp"

namespace socklab {

void run_with_timestamps(const Task& task) {
  const Settings& settings = task.settings();
  throw_if(!settings.traits.timestamps, "timestamps_workload");
  throw_if(settings.transport != "tcp" && !settings.datagrams(), "timestamps_transport");
  throw_if(settings.fast_path, "timestamps_fast_path");
  throw_if(settings.batch > 1, "timestamps_batch");
  const bool shared =
      settings.datagrams() && !task.hop.connects && settings.threads > 1 && !settings.reuseport;
  throw_if(shared, "timestamps_shared_socket");
  throw_if(settings.max_samples == 0, "timestamps_samples");
  run_workload<TimestampingEngine>(task);
}

}  // namespace socklab
