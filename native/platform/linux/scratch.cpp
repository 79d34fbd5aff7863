#include "platform/linux/scratch.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <filesystem>

namespace socklab::os {
namespace {

constexpr int kFolderFlags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;

}  // namespace

Descriptor make_scratch(const std::string& parent) {
  constexpr mode_t kMode = 0711;  // a server's workers may run as another user
  remove_abandoned_scratch();
  checked(mkdir(parent.c_str(), kMode), "making {scratch}");
  Descriptor folder(checked(open(parent.c_str(), kFolderFlags), "opening {scratch}"));
  checked(flock(folder.get(), LOCK_SH), "locking {scratch}");
  checked(mkdirat(folder.get(), "files", kMode), "making {scratch}");
  return folder;
}

void remove_abandoned_scratch() {
  for (const std::string& name : names_in("/tmp")) {
    if (!name.starts_with("socklab-scratch.")) continue;
    const std::string parent = "/tmp/" + name;
    const Descriptor folder(open(parent.c_str(), kFolderFlags));
    struct stat status{};
    if (fstat(folder.get(), &status) < 0 || status.st_uid != geteuid()) continue;
    // One without `files` is being made, and is about to be locked.
    if (faccessat(folder.get(), "files", F_OK, 0) < 0 || flock(folder.get(), LOCK_EX | LOCK_NB) < 0) continue;
    std::error_code ignored;  // the next run tries again
    std::filesystem::remove_all(parent, ignored);
  }
}

}  // namespace socklab::os
