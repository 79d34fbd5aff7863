// The `module` launcher: the host's Python imports this file and calls serve().
#include <pybind11/pybind11.h>

#include "agent/serve.hpp"
#include "platform/linux/dynamic_loader.hpp"

PYBIND11_MODULE(_native, module) {
  socklab::os::loader = &socklab::os::kDynamicLoader;
  module.def(
      "serve", [] { return socklab::serve("module"); }, pybind11::call_guard<pybind11::gil_scoped_release>(),
      "Answer frames on standard input until it ends, then end the process.");
}
