// A thread's task, without an agent around it.
#pragma once

#include "workloads/task.hpp"

namespace socklab::tests {

struct TestTask {
  Spec spec;
  ThreadGroup group;
  Counters counters;
  Settings& settings = spec.hop.settings;
  Task task{spec, spec.hop, group, counters};
};

}  // namespace socklab::tests
