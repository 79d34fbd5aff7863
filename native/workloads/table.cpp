#include "workloads/table.hpp"

namespace socklab {

template void run_workload<SocketEngine>(const Task& task);

WorkloadTraits find_workload_traits(const std::string& name) {
  for (const Workload& row : workloads<SocketEngine>()) {
    if (row.name == name) return row.traits;
  }
  throw_error("unknown_workload", name);
}

}  // namespace socklab
