// Draws requests from a weighted mix, and writes the digits of their fields between the controller's bytes.
//
// The threads of all senders take the requests' numbers in turn, and a request follows from the seed and its
// number alone. So nothing is replayed, however long a trial is and however many keys it has. The warm-up has
// numbers of its own, so that its length does not change what is drawn for the measured requests.
#pragma once

#include <array>
#include <string_view>

#include "protocols/descriptions.hpp"

namespace socklab {

// All that it takes to write one request, and to write it again on a new connection.
struct Ticket {
  std::uint64_t random = 0;
  std::uint64_t sequence = 0;
  std::uint32_t pattern = 0;
  std::uint32_t size = 0;  // once it has been written
};

// A thread takes the numbers `first`, `first + step`, and so on.
struct Lane {
  std::uint64_t first = 0;
  std::uint64_t step = 1;
};

// The most bytes that a request of this pattern can have.
std::size_t longest_request(const RequestPattern& pattern);

class RequestMix {
 public:
  // The patterns must outlive it. Only this allocates.
  RequestMix(const std::vector<RequestPattern>& patterns, std::uint64_t seed, Lane lane);

  Ticket draw(bool measured);
  // `out` has room for `longest(ticket)`. Returns the size.
  std::uint32_t write(const Ticket& ticket, char* out);

  [[nodiscard]] std::size_t longest(const Ticket& ticket) const { return states_[ticket.pattern].longest; }
  // The request's bytes up to its first field.
  [[nodiscard]] std::string_view start(const Ticket& ticket) const {
    return patterns_[ticket.pattern].pieces[0].text;
  }

 private:
  struct PatternState {
    std::uint64_t drawn_from;  // it is chosen from this random number on
    std::uint64_t sequence;
    std::size_t longest;
  };
  struct Number {
    std::uint64_t value;
    std::uint32_t digits;
  };

  char* write_bytes(std::uint64_t& random, std::size_t size, char* out) const;

  const std::vector<RequestPattern>& patterns_;
  std::uint64_t step_;
  std::array<std::uint64_t, 2> seeds_{};  // of the warm-up, and of the measured requests
  std::array<std::uint64_t, 2> next_;
  std::vector<PatternState> states_;
  std::vector<Number> numbers_;  // of the request that is being written, by piece
  std::string letters_;          // values are cut from these
};

}  // namespace socklab
