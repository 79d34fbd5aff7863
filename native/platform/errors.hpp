// The two ways in which an operation gives up. Would-block, loss and timeout are values instead.
#pragma once

#include <cerrno>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>

#include "system_errors.hpp"

namespace socklab {

// This host cannot run the case as it was asked for.
class Unsupported : public std::runtime_error {
 public:
  Unsupported(const std::string& reason, std::string remedy)
      : std::runtime_error(reason), remedy_(std::move(remedy)) {}
  [[nodiscard]] const std::string& remedy() const { return remedy_; }

 private:
  std::string remedy_;
};

inline std::string describe(int code) { return errno_category().message(code); }

[[noreturn]] inline void fail(const std::string& operation, int code) {
  throw std::system_error(code, errno_category(), operation);
}

// Passes a call's result through, or throws with the operation and errno.
template <class Result>
Result checked(Result result, const char* operation) {
  if (result < 0) {
    const int code = errno;
    fail(operation, code);
  }
  return result;
}

}  // namespace socklab
