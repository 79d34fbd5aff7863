// What the kernel's sock_diag says of SMC sockets. Nothing else tells SMC-R from its silent fallback to TCP.
#pragma once

#include <map>
#include <string>

#include "platform/sockets.hpp"

namespace socklab {

struct SmcState {
  std::string path;  // smc-r, smc-d or tcp
  std::string device;
  std::string fallback;  // why it is tcp
  std::uint32_t send_buffer = 0;
  std::uint32_t recv_buffer = 0;
};

// The SMC sockets of this network namespace, by inode. Throws Unsupported if the kernel will not tell.
std::map<std::uint64_t, SmcState> smc_states();

}  // namespace socklab
