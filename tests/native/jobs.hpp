// A thread's job, without an agent around it.
#pragma once

#include "workloads/job.hpp"

namespace socklab::tests {

struct Stand {
  Spec spec;
  Team team;
  Tally tally;
  Settings& settings = spec.link.settings;
  Job job{spec, spec.link, team, tally};
};

}  // namespace socklab::tests
