// Shared libraries. Only the module can load them: a static executable has no dynamic loader to ask.
#pragma once

#include <string>

#include "platform/errors.hpp"

namespace socklab::os {

// A library stays loaded until the agent ends.
struct Loader {
  // Null on failure, and error() then says why.
  void* (*load)(const std::string& name);
  // Null unless it is in this process already.
  void* (*find)(const std::string& name);
  void* (*symbol)(void* library, const char* name);
  // With links resolved, since the real file's name carries the version.
  std::string (*file)(void* library);
  std::string (*error)();
};

// Set by the launcher that has one, before serve().
inline const Loader* loader = nullptr;

inline const Loader& loader_for(const std::string& purpose) {
  if (loader != nullptr) return *loader;
  throw Unsupported(purpose + " needs a shared library, which the static standalone agent cannot load",
                    R"(give the host this machine's version of Python, and set launcher = "module")");
}

}  // namespace socklab::os
