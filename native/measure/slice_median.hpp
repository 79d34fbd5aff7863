// The median delay of each slice, from what the threads' histograms have gained since the slice before it.
#pragma once

#include <cmath>
#include <numeric>

#include "measure/histogram.hpp"

namespace socklab {

class SliceMedian {
 public:
  void add(const Histogram& histogram) {
    if (histogram.max_ns == 0) return;
    const std::size_t end = Histogram::bucket_of(histogram.max_ns) + 1;
    gained_.resize(std::max(gained_.size(), end));
    for (std::size_t bucket = 0; bucket < end; ++bucket) gained_[bucket] += histogram.counts[bucket];
  }

  // Of all that were added since the last call, or 0 without a delay. A bucket's values are taken to be
  // evenly spread, because the differences between two cases can be smaller than a bucket.
  double take() {
    seen_.resize(gained_.size());
    for (std::size_t bucket = 0; bucket < gained_.size(); ++bucket)
      gained_[bucket] -= std::exchange(seen_[bucket], gained_[bucket]);
    double rank = static_cast<double>(std::reduce(gained_.begin(), gained_.end())) / 2;
    double median_ns = 0;
    for (std::size_t bucket = 0; rank > 0; ++bucket) {
      const auto count = static_cast<double>(gained_[bucket]);
      if (count >= rank) median_ns = std::lerp(least_in(bucket), least_in(bucket + 1), rank / count);
      rank -= count;
    }
    std::ranges::fill(gained_, 0);
    return median_ns;
  }

 private:
  static double least_in(std::size_t bucket) {
    const std::size_t shift = std::max<std::size_t>(bucket >> Histogram::kSubBits, 1) - 1;
    return static_cast<double>((bucket - (shift << Histogram::kSubBits)) << shift);
  }

  std::vector<std::uint64_t> gained_;
  std::vector<std::uint64_t> seen_;
};

}  // namespace socklab
