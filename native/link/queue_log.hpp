// The queue over time, as running totals at even steps. The steps double whenever the log is full.
#pragma once

#include <vector>

#include "link/system.hpp"

namespace socklab::link {

class QueueLog {
 public:
  struct Totals {
    Nanos time_ns = 0;
    double byte_ns = 0;  // the integral of the queue's length
    double waited_ns = 0;
    std::uint64_t packets = 0;
  };

  // The queue had this length from the last call until now.
  void pass(Nanos time_ns, std::size_t bytes) {
    if (entries_.empty()) entries_.push_back(now_ = {time_ns});
    const auto reach = [&](Nanos until_ns) {
      now_.byte_ns += static_cast<double>(bytes) * static_cast<double>(until_ns - now_.time_ns);
      now_.time_ns = until_ns;
    };
    while (entries_.back().time_ns + step_ns_ <= time_ns) {
      reach(entries_.back().time_ns + step_ns_);
      entries_.push_back(now_);
      if (entries_.size() <= kMostSteps) continue;
      for (std::size_t i = 0; i <= kMostSteps / 2; ++i) entries_[i] = entries_[2 * i];
      entries_.resize((kMostSteps / 2) + 1);
      step_ns_ *= 2;
    }
    reach(time_ns);
  }

  void note_wait(Nanos waited_ns) {
    now_.waited_ns += static_cast<double>(waited_ns);
    ++now_.packets;
  }

  [[nodiscard]] std::vector<Totals> entries() const {
    std::vector<Totals> all = entries_;
    all.push_back(now_);
    return all;
  }

 private:
  static constexpr std::size_t kMostSteps = 8192;

  Nanos step_ns_ = 1'000'000;
  Totals now_;
  std::vector<Totals> entries_;
};

}  // namespace socklab::link
