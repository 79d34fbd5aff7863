#include "protocols/request_mix.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

namespace socklab {
namespace {

constexpr std::size_t kMostDigits = 20;
constexpr std::size_t kValueStarts = 256 << 10;
constexpr std::size_t kLettersInADraw = 10;
constexpr std::uint64_t kGoldenStep = 0x9E3779B97F4A7C15ULL;

// SplitMix64, by Steele, Lea and Flood.
std::uint64_t next_random(std::uint64_t& state) {
  std::uint64_t bits = state += kGoldenStep;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL;
  return bits ^ (bits >> 31);
}

std::uint64_t scaled(std::uint64_t bits, std::uint64_t bound) {
  return static_cast<std::uint64_t>((static_cast<__uint128_t>(bits) * bound) >> 64);
}

// Rank r, from 1 to `keys`, has a probability proportional to 1/r. Each doubling of the rank is proposed
// equally often, and a rank within it is accepted with the probability (the doubling's first rank)/r. That is
// exact, needs no table, and gives the same keys on every platform.
std::uint64_t zipf_key(std::uint64_t& random, std::uint64_t keys) {
  while (true) {
    const std::uint64_t bits = next_random(random);
    const std::uint64_t first = std::uint64_t{1} << scaled(bits, std::bit_width(keys));
    const std::uint64_t rank = first | (bits & (first - 1));
    if (scaled(next_random(random), rank) < first && rank <= keys) return rank - 1;
  }
}

// They need no quoting in a URL, a header or a JSON string.
void write_letters(std::uint64_t& random, std::size_t count, char* out) {
  constexpr std::string_view kLetters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
  std::uint64_t bits = 0;
  for (std::size_t at = 0; at < count; ++at, bits >>= 6) {
    if (at % kLettersInADraw == 0) bits = next_random(random);
    out[at] = kLetters[bits % kLetters.size()];
  }
}

// Without a branch, since the lengths of drawn keys cannot be predicted.
std::uint32_t count_digits(std::uint64_t value) {
  static constexpr auto kPowers = [] {
    std::array<std::uint64_t, kMostDigits> powers{1};
    for (std::size_t i = 1; i < powers.size(); ++i) powers[i] = 10 * powers[i - 1];
    return powers;
  }();
  const auto fewest = static_cast<std::uint32_t>(std::bit_width(value | 1)) * 1233 >> 12;  // log10(2)
  return fewest + ((value | 1) >= kPowers[fewest] ? 1 : 0);
}

char* write_digits(std::uint64_t value, std::uint32_t digits, char* out) {
  for (char* at = out + digits; at != out; value /= 10) *--at = static_cast<char>('0' + (value % 10));
  return out + digits;
}

}  // namespace

std::size_t longest_request(const RequestPattern& pattern) {
  std::size_t size = 0;
  for (const Piece& piece : pattern.pieces)
    size += piece.text.size() + (piece.field == Field::kBytes ? piece.number : kMostDigits);
  return size;
}

RequestMix::RequestMix(const std::vector<RequestPattern>& patterns, std::uint64_t seed, Lane lane)
    : patterns_(patterns), step_(lane.step), next_{lane.first, lane.first} {
  for (std::uint64_t& each : seeds_) each = next_random(seed);
  double total = 0;
  for (const RequestPattern& pattern : patterns) total += pattern.weight;
  double before = 0;
  for (const RequestPattern& pattern : patterns) {
    states_.push_back(
        {static_cast<std::uint64_t>(before / total * 0x1p63), lane.first, longest_request(pattern)});
    before += pattern.weight;
    numbers_.resize(std::max(numbers_.size(), pattern.pieces.size()));
    for (const Piece& piece : pattern.pieces) {
      if (piece.field == Field::kBytes)
        letters_.resize(std::max<std::size_t>(letters_.size(), piece.number + kValueStarts));
    }
  }
  write_letters(seed, letters_.size(), letters_.data());
}

Ticket RequestMix::draw(bool measured) {
  const std::size_t phase = measured ? 1 : 0;
  std::uint64_t place = seeds_[phase] + (next_[phase] * kGoldenStep);
  next_[phase] += step_;
  Ticket ticket{.random = next_random(place)};
  for (std::size_t i = 1; i < states_.size(); ++i)
    ticket.pattern += ticket.random >> 1 >= states_[i].drawn_from ? 1 : 0;
  ticket.sequence = states_[ticket.pattern].sequence;
  states_[ticket.pattern].sequence += step_;
  return ticket;
}

std::uint32_t RequestMix::write(const Ticket& ticket, char* out) {
  const std::vector<Piece>& pieces = patterns_[ticket.pattern].pieces;
  std::uint64_t random = ticket.random;
  // A length stands before what it counts, so the keys are drawn first.
  Number* number = numbers_.data();
  for (const Piece& piece : pieces) {
    const auto of = [](std::uint64_t value) { return Number{value, count_digits(value)}; };
    *number = {};
    if (piece.field == Field::kSequence) *number = of(ticket.sequence);
    if (piece.field == Field::kUniform) *number = of(scaled(next_random(random), piece.number));
    if (piece.field == Field::kZipf) *number = of(zipf_key(random, piece.number));
    ++number;
  }
  char* at = out;
  number = numbers_.data();
  for (const Piece& piece : pieces) {
    at = std::ranges::copy(piece.text, at).out;
    if (piece.field == Field::kBytes) {
      at = write_bytes(random, piece.number, at);
    } else if (piece.field == Field::kLength) {
      std::uint64_t length = piece.number;
      for (std::size_t i = piece.first; i < piece.end; ++i) length += numbers_[i].digits;
      at = write_digits(length, count_digits(length), at);
    } else {
      at = write_digits(number->value, number->digits, at);
    }
    ++number;
  }
  return static_cast<std::uint32_t>(at - out);
}

// A value begins with letters of its own, so that values do not repeat even where they serve as keys.
char* RequestMix::write_bytes(std::uint64_t& random, std::size_t size, char* out) const {
  const std::size_t own = std::min(size, kLettersInADraw);
  write_letters(random, own, out);
  std::memcpy(out + own, &letters_[next_random(random) % kValueStarts], size - own);
  return out + size;
}

}  // namespace socklab
