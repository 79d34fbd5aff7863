// The loader of the launchers that are linked dynamically. Linked statically, dlopen would need the build's
// own glibc on the host.
#pragma once

#include <dlfcn.h>
#include <link.h>

#include <filesystem>

#include "platform/linux/system.hpp"

namespace socklab::os {

constexpr Loader kDynamicLoader{
    .load = [](const std::string& name) { return dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL); },
    .find = [](const std::string& name) { return dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD); },
    .symbol = dlsym,
    .file = [](void* library) -> std::string {
      link_map* map = nullptr;
      if (dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0) return "";
      std::error_code gone;
      const auto real = std::filesystem::canonical(map->l_name, gone);
      return gone ? map->l_name : real.string();
    },
    .error = []() -> std::string {
      const char* text = dlerror();  // NOLINT(concurrency-mt-unsafe): glibc keeps it per thread
      return text != nullptr ? text : "no reason given";
    },
};

}  // namespace socklab::os
