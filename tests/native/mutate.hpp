// Damage for the fuzzers.
#pragma once

#include <array>
#include <vector>

#include "measure/samples.hpp"

namespace socklab::tests {

using Bytes = std::vector<std::byte>;

// A few edits: flipped bits, telling bytes, cuts and repeats. The copy is exactly as large as its contents,
// so that AddressSanitizer sees a read past the end.
inline Bytes mutated(Bytes bytes, Random& random) {
  constexpr std::array<int, 10> kTelling{0, 0x7f, 0x80, 0xff, '"', '\\', '{', '[', '-', '9'};
  for (std::uint64_t edits = 1 + random.below(4); edits > 0 && !bytes.empty(); --edits) {
    const auto at = bytes.begin() + static_cast<std::ptrdiff_t>(random.below(bytes.size()));
    const auto end = at + 1 + static_cast<std::ptrdiff_t>(random.below(bytes.end() - at));
    if (const std::uint64_t kind = random.below(8); kind < 3) {
      *at ^= std::byte{1} << random.below(8);
    } else if (kind < 6) {
      *at = static_cast<std::byte>(kTelling[random.below(kTelling.size())]);
    } else if (kind == 6) {
      bytes.erase(at, end);
    } else {
      const Bytes piece(at, end);
      bytes.insert(at, piece.begin(), piece.end());
    }
  }
  return {bytes.begin(), bytes.end()};
}

}  // namespace socklab::tests
