// The `standalone` launcher, linked to the host's C library so that it can load the host's OpenSSL.
#include <sys/random.h>

#include <cstdlib>

#include "agent/serve.hpp"
#include "platform/linux/dynamic_loader.hpp"

// The linker puts this in the place of arc4random, for which alone libstdc++ would need glibc 2.36.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming,cert-dcl37-c,cert-dcl51-cpp)
extern "C" std::uint32_t __wrap_arc4random() {
  std::uint32_t value = 0;
  if (getrandom(&value, sizeof value, 0) != sizeof value) std::abort();
  return value;
}

int main() {
  socklab::os::loader = &socklab::os::kDynamicLoader;
  return socklab::serve("standalone");
}
