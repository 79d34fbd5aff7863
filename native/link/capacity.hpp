// The rate of the link over time. It is constant until a trace is started, which then repeats for ever.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "link/system.hpp"

namespace socklab::link {

class Capacity {
 public:
  // How much a trace has carried by a time. The first point is zero, and the last one ends the period.
  struct Point {
    double ns;
    double bits;
  };

  // A rate of 0 is no limit.
  explicit Capacity(double bits_per_s, std::vector<Point> trace = {})
      : bits_per_ns_(bits_per_s / 1e9), trace_(std::move(trace)) {}

  void start_trace(Nanos time_ns) {
    if (!trace_.empty()) start_ns_ = std::min(start_ns_, time_ns);
  }

  [[nodiscard]] double bits_between(Nanos from_ns, Nanos to_ns) const {
    if (to_ns <= start_ns_) return static_cast<double>(to_ns - from_ns) * bits_per_ns_;
    return bits_by(to_ns) - bits_by(from_ns);
  }

  [[nodiscard]] double sending_ns(Nanos from_ns, double bits) const {
    if (bits_per_ns_ == 0) return 0;
    if (start_ns_ == kNever) return bits / bits_per_ns_;
    const double total = bits_by(from_ns) + bits;
    const double end_ns = total <= 0 ? total / bits_per_ns_ : follow(&Point::bits, total, &Point::ns);
    return end_ns - static_cast<double>(from_ns - start_ns_);
  }

 private:
  [[nodiscard]] double bits_by(Nanos time_ns) const {
    const auto ns = static_cast<double>(time_ns - start_ns_);
    return ns <= 0 ? ns * bits_per_ns_ : follow(&Point::ns, ns, &Point::bits);
  }

  // The coordinate `wanted` where `known` first reaches a positive value.
  [[nodiscard]] double follow(double Point::* known, double value, double Point::* wanted) const {
    const Point& period = trace_.back();
    double rest = std::fmod(value, period.*known);
    if (rest == 0) rest = period.*known;
    const auto after = std::ranges::lower_bound(trace_, rest, {}, known);
    const Point& low = *(after - 1);
    const Point& high = *after;
    const double share = (rest - low.*known) / (high.*known - low.*known);
    const double periods = std::round((value - rest) / period.*known);
    return (periods * period.*wanted) + std::lerp(low.*wanted, high.*wanted, share);
  }

  double bits_per_ns_;
  std::vector<Point> trace_;
  Nanos start_ns_ = kNever;
};

}  // namespace socklab::link
