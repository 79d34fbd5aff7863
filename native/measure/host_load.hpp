// The host's load counters over the time that a trial measured, which slices cut into many windows.
#pragma once

#include <mutex>
#include <sstream>

#include "platform/os.hpp"

namespace socklab {

class HostLoad {
 public:
  // Replaces a window that is still open.
  void open() {
    const std::scoped_lock lock(mutex_);
    opened_ = os::host_load();
    opened_ns_ = os::now_ns();
  }

  // A window that is not `counted` held nothing but a warm-up.
  void close(bool counted = true) {
    const std::scoped_lock lock(mutex_);
    const Nanos opened_ns = std::exchange(opened_ns_, 0);
    if (opened_ns == 0 || !counted) return;
    const std::string text = os::host_load();
    span_ns_ += os::now_ns() - opened_ns;
    closed_ = parse(text);
    add(parse(opened_), -1);
    add(closed_, 1);
  }

  // Two readings whose difference is that of all the windows together.
  [[nodiscard]] std::array<std::string, 2> readings() const { return {rewritten(0), rewritten(1)}; }
  [[nodiscard]] Nanos span_ns() const { return span_ns_; }

 private:
  // The rest of a line, such as the count of each interrupt, is not needed.
  static constexpr std::size_t kMostCounts = 8;

  // Several cgroups have counters of one name, so a key includes the last line that had no counts, which
  // names the cgroup. The name of such a line is all of it.
  struct Line {
    std::string key;
    std::string name;
    std::vector<std::int64_t> counts;
  };

  static std::vector<Line> parse(const std::string& text) {
    std::vector<Line> parsed;
    std::istringstream lines(text);
    std::string heading;
    for (std::string whole; std::getline(lines, whole);) {
      Line& line = parsed.emplace_back();
      std::istringstream words(whole);
      words >> line.name;
      for (std::int64_t count = 0; line.counts.size() < kMostCounts && words >> count;)
        line.counts.push_back(count);
      if (line.counts.empty()) line.name = heading = whole;
      line.key = heading + line.name;
    }
    return parsed;
  }

  void add(const std::vector<Line>& lines, int sign) {
    for (const Line& line : lines) {
      for (std::size_t i = 0; i < line.counts.size(); ++i) totals_[line.key][i] += sign * line.counts[i];
    }
  }

  [[nodiscard]] std::string rewritten(int factor) const {
    std::string text;
    for (const Line& line : closed_) {
      text += line.name;
      for (std::size_t i = 0; i < line.counts.size(); ++i)
        text += ' ' + std::to_string(std::max<std::int64_t>(totals_.at(line.key)[i], 0) * factor);
      text += '\n';
    }
    return text;
  }

  std::mutex mutex_;
  std::string opened_;
  std::vector<Line> closed_;
  Nanos opened_ns_ = 0;
  Nanos span_ns_ = 0;
  std::map<std::string, std::array<std::int64_t, kMostCounts>> totals_;
};

}  // namespace socklab
