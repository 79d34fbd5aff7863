// Small conveniences over Linux's calls.
#pragma once

#include <unistd.h>

#include <ctime>
#include <utility>

#include "platform/os.hpp"

namespace socklab {

// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(long number = -1) : number_(static_cast<int>(number)) {}
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) ::close(number_);
  }

  [[nodiscard]] int get() const { return number_; }
  int release() { return std::exchange(number_, -1); }

 private:
  int number_;
};

inline timespec to_timespec(Nanos span_ns) { return {span_ns / kSecond, span_ns % kSecond}; }

}  // namespace socklab
