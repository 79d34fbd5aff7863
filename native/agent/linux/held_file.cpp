#include "agent/held_file.hpp"

#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "platform/linux/system.hpp"

namespace socklab {

std::string hold_file(const std::string& text) {
  const int file =
      static_cast<int>(checked(syscall(SYS_memfd_create, "socklab", MFD_CLOEXEC), "memfd_create"));
  checked(fchmod(file, S_IRUSR), "fchmod");
  if (checked(write(file, text.data(), text.size()), "write") != std::ssize(text)) fail("write", ENOSPC);
  return "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(file);
}

}  // namespace socklab
