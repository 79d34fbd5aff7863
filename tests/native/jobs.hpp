// A thread's job, without an agent around it.
#pragma once

#include "workloads/job.hpp"

namespace socklab::tests {

struct TestJob {
  Spec spec;
  ThreadGroup group;
  Counters counters;
  Settings& settings = spec.hop.settings;
  Job job{spec, spec.hop, group, counters};
};

}  // namespace socklab::tests
