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

// The room that it takes to write any request of this pattern. Bytes just past its end may be overwritten.
std::size_t longest_request(const RequestPattern& pattern);

class RequestMix {
 public:
  // Only this allocates.
  RequestMix(const std::vector<RequestPattern>& patterns, std::uint64_t seed, Lane lane);
  RequestMix(const RequestMix&) = delete;
  RequestMix& operator=(const RequestMix&) = delete;

  Ticket draw(bool measured);
  // `out` has room for `longest(ticket)`. Returns the size.
  std::uint32_t write(const Ticket& ticket, char* out);

  [[nodiscard]] std::size_t longest(const Ticket& ticket) const { return patterns_[ticket.pattern].longest; }
  // The request's bytes up to its first field.
  [[nodiscard]] std::string_view start(const Ticket& ticket) const {
    const Step& first = patterns_[ticket.pattern].steps[0];
    return {first.text.data(), first.text_size};
  }

 private:
  // A piece, with what its field has become in the request that is being written.
  struct Step : Piece {
    std::size_t text_size;  // `text` is padded to at least one block
    std::uint64_t key = 0;
    std::uint32_t digits = 0;
  };
  struct Pattern {
    std::uint64_t drawn_from;  // it is chosen from this random number on
    std::uint64_t sequence;
    std::size_t longest;
    std::vector<Step> steps{};
    std::vector<Step*> keys{};
  };

  char* write_bytes(std::uint64_t& random, std::size_t size, char* out) const;

  std::uint64_t step_;
  std::array<std::uint64_t, 2> seeds_{};  // of the warm-up, and of the measured requests
  std::array<std::uint64_t, 2> next_;
  std::vector<Pattern> patterns_;
  std::string letters_;  // values are cut from these
};

}  // namespace socklab
