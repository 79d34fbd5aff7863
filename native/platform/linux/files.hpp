// Reading /proc and /sys.
#pragma once

#include <fcntl.h>

#include <array>
#include <filesystem>
#include <optional>
#include <set>
#include <string>

#include "platform/linux/descriptor.hpp"

namespace socklab::os {

inline std::optional<std::string> read_text(const std::string& path, std::size_t limit = 1 << 18) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (file.get() < 0) return std::nullopt;
  std::string text;
  std::array<char, 4096> chunk;
  while (text.size() < limit) {
    const ssize_t count = read(file.get(), chunk.data(), chunk.size());
    if (count < 0) return std::nullopt;
    if (count == 0) break;
    text.append(chunk.data(), count);
  }
  return text;
}

// Empty for a folder that is absent.
inline std::set<std::string> names_in(const std::string& folder) {
  std::set<std::string> names;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(folder, absent)) {
    names.insert(entry.path().filename());
  }
  return names;
}

}  // namespace socklab::os
