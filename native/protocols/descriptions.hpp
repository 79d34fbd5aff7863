// What the controller says about another server's protocol: how to write requests, and where replies end.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace socklab {

// In the order of `FIELDS` in socklab/settings/request_fields.py.
enum class Field : std::uint8_t { kNone, kSequence, kUniform, kZipf, kBytes, kLength };

// Some bytes of a request that never change, and the field that follows them.
struct Piece {
  std::string text;
  Field field = Field::kNone;
  // How many keys there are, how many bytes to write, or the part of a length that never changes.
  std::uint64_t number = 0;
  // A length also counts the digits of the pieces from `first` to just before `end`.
  std::size_t first = 0;
  std::size_t end = 0;
};

struct RequestPattern {
  double weight = 1;
  std::vector<Piece> pieces;
};

// An unsigned integer near the start of a reply. A width of 0 says that there is none.
struct HeaderField {
  std::uint32_t offset = 0;
  std::uint32_t width = 0;
  bool big_endian = true;
};

// A reply ends with `delimiter`, or else has `header` bytes and as many more as `length` says.
struct Framing {
  std::string delimiter;
  std::uint64_t header = 0;
  HeaderField length;
  HeaderField status;
  std::uint64_t ok = 0;
  std::optional<std::uint64_t> miss;
};

}  // namespace socklab
