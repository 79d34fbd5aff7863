// Random loss, as Gilbert's chain of two states: whether a packet is lost depends on the one before it.
#pragma once

#include <algorithm>
#include <random>

namespace socklab::link {

class Loss {
 public:
  // `burst` is the mean number of packets that are lost in a row, or 0 for independent losses.
  Loss(double share, double burst, std::uint64_t seed)
      : after_loss_(burst > 0 && share < 1 ? 1 - (1 / burst) : share),
        after_arrival_(burst > 0 && share < 1 ? std::min(share / (burst * (1 - share)), 1.0) : share),
        chance_(share),
        random_(seed) {}

  bool strikes() {
    const bool lost = chance_ > 0 && std::bernoulli_distribution(chance_)(random_);
    chance_ = lost ? after_loss_ : after_arrival_;
    return lost;
  }

 private:
  double after_loss_;
  double after_arrival_;
  double chance_;
  std::mt19937_64 random_;
};

}  // namespace socklab::link
