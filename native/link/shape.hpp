// One direction of the link, as the controller describes it in hosts/link.py.
#pragma once

#include <sstream>

#include "link/capacity.hpp"
#include "link/fq_codel.hpp"

namespace socklab::link {

struct Shape {
  static constexpr std::size_t kWords = 14;

  std::vector<Nanos> delays_ns;  // of each path, with spaces between them
  Nanos jitter_ns;
  double bits_per_s;                   // 0 is no limit
  std::vector<Capacity::Point> trace;  // the word is the number of points
  double queue_bytes;
  std::string aqm;
  bool ecn;
  double loss;
  double loss_burst;  // 0 for independent losses
  double reorder;
  Nanos overtaking_ns;  // how long a packet waits to be overtaken
  std::size_t largest_packet;
  Nanos tolerance_ns;  // how much too late a frame may leave
  Nanos behind_ns;     // and how much too late it must be for the link to count as behind

  static Shape parse(std::span<const std::string> words) {
    std::vector<Nanos> delays_ns;
    std::istringstream delays(words[0]);
    for (Nanos delay_ns = 0; delays >> delay_ns;) delays_ns.push_back(delay_ns);
    return {delays_ns,
            std::stoll(words[1]),
            std::stod(words[2]),
            std::vector<Capacity::Point>(std::stoul(words[3])),
            std::stod(words[4]),
            words[5],
            words[6] == "1",
            std::stod(words[7]),
            std::stod(words[8]),
            std::stod(words[9]),
            std::stoll(words[10]),
            std::stoul(words[11]),
            std::stoll(words[12]),
            std::stoll(words[13])};
  }

  [[nodiscard]] std::size_t largest_frame() const { return largest_packet + ETH_HLEN; }

  [[nodiscard]] std::unique_ptr<Discipline> discipline() const {
    if (aqm == "fifo") return std::make_unique<Fifo>();
    if (aqm == "codel") return std::make_unique<Codel>(largest_frame(), ecn);
    if (aqm == "fq_codel") return std::make_unique<FqCodel>(largest_frame(), ecn);
    throw std::invalid_argument("there is no queue discipline " + aqm);
  }
};

}  // namespace socklab::link
