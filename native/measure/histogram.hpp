// A log-linear histogram: exact below 256 ns, then 128 buckets to each doubling, so that a bucket's
// middle is within 0.4% of anything in it. socklab/results/histogram.py reads the same layout.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>
#include <vector>

#include "platform/os.hpp"

namespace socklab {

class Histogram {
 public:
  static constexpr int kSubBits = 7;

  static constexpr std::size_t bucket_of(std::uint64_t value) {
    const int shift = static_cast<int>(std::bit_width(value | (1U << kSubBits))) - kSubBits - 1;
    return (static_cast<std::size_t>(shift) << kSubBits) + (value >> shift);
  }

  // Allocates the buckets. Only histograms that a workload records into pay for them.
  void enable() { counts_.resize(bucket_of(std::numeric_limits<Nanos>::max()) + 1); }

  // `value_ns` is not negative.
  void record(Nanos value_ns, std::uint64_t times = 1) {
    counts_[bucket_of(value_ns)] += times;
    min_ns_ = std::min(min_ns_, value_ns);
    max_ns_ = std::max(max_ns_, value_ns);
    const auto value = static_cast<double>(value_ns);
    const double weighted = value * static_cast<double>(static_cast<std::int64_t>(times));
    sum_ns_ += weighted;
    sum_of_squares_ += weighted * value;
  }

  [[nodiscard]] const std::vector<std::uint64_t>& counts() const { return counts_; }
  [[nodiscard]] Nanos min_ns() const { return min_ns_; }
  [[nodiscard]] Nanos max_ns() const { return max_ns_; }
  [[nodiscard]] double sum_ns() const { return sum_ns_; }
  [[nodiscard]] double sum_of_squares() const { return sum_of_squares_; }

 private:
  std::vector<std::uint64_t> counts_;
  Nanos min_ns_ = std::numeric_limits<Nanos>::max();
  Nanos max_ns_ = 0;
  double sum_ns_ = 0;
  double sum_of_squares_ = 0;
};

}  // namespace socklab
