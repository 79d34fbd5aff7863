// Errors and time, for the program that makes a private link.
#pragma once

#include <cerrno>
#include <cstdint>
#include <ctime>
#include <limits>
#include <string>
#include <system_error>

namespace socklab::link {

using Nanos = std::int64_t;
constexpr Nanos kSecond = 1'000'000'000;
constexpr Nanos kNever = std::numeric_limits<Nanos>::max();

template <class Result>
Result checked(Result result, const std::string& action) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), action);
  return result;
}

inline Nanos now_ns(clockid_t clock = CLOCK_MONOTONIC) {
  timespec now{};
  clock_gettime(clock, &now);
  return (now.tv_sec * kSecond) + now.tv_nsec;
}

}  // namespace socklab::link
