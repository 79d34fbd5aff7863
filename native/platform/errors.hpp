// How an operation gives up. Would-block, loss and timeout are values instead.
#pragma once

#include <cerrno>
#include <stdexcept>

#include "platform/os.hpp"

namespace socklab {

// The system's words for a value of errno.
std::string describe(int code);

// An argument of a message that is a value of errno.
struct Errno {
  int code = errno;
};

// A code and its arguments, divided by ASCII's unit separator. socklab/hosts/agent_messages.py has the
// wording of each code, and says whether an error means that the case is unsupported or that it failed.
struct Message {
  template <class... Arguments>
  explicit Message(std::string code, const Arguments&... arguments) : text(std::move(code)) {
    (add(arguments), ...);
  }
  void add(std::string_view argument) { (text += '\x1f') += argument; }
  void add(std::int64_t number) { add(std::to_string(number)); }
  void add(Errno error) { add(describe(errno_code = error.code)); }

  std::string text;
  int errno_code = 0;
};

struct Error : std::runtime_error {
  explicit Error(const Message& message) : std::runtime_error(message.text), errno_code(message.errno_code) {}
  int errno_code;
};

// 0 if no call of the system has failed.
inline int errno_of(const std::exception& error) {
  const auto* ours = dynamic_cast<const Error*>(&error);
  return ours != nullptr ? ours->errno_code : 0;
}

template <class... Arguments>
[[noreturn, gnu::noinline]] void throw_error(const char* code, const Arguments&... arguments) {
  throw Error(Message(code, arguments...));
}

template <class... Arguments>
void throw_if(bool condition, const char* code, const Arguments&... arguments) {
  if (condition) throw_error(code, arguments...);
}

[[noreturn]] inline void fail(std::string_view operation, int code) {
  throw_error("call_failed", operation, Errno{code});
}

// Passes a call's result through, or throws with the operation and errno.
template <class Result>
Result checked(Result result, const char* operation) {
  if (result < 0) fail(operation, errno);
  return result;
}

}  // namespace socklab
