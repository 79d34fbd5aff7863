#include "protocols/request_mix.hpp"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstring>
#include <ranges>
#include <utility>

namespace socklab {
namespace {

constexpr std::size_t kMostDigits = 20;
constexpr std::size_t kBlock = 16;  // a copy of this size is one instruction, and needs no call
static_assert(kBlock <= kMostDigits && std::endian::native == std::endian::little);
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
  const int doublings = std::bit_width(keys);
  while (true) {
    const std::uint64_t bits = next_random(random);
    const std::uint64_t first = std::uint64_t{1} << scaled(bits, doublings);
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

// Up to eight digits take no loop: all halves of a word are split at once, into 4, 2 and 1 digits.
[[gnu::always_inline]] inline char* write_digits(std::uint64_t value, std::uint32_t digits, char* out) {
  if (digits > 8) [[unlikely]]
    return std::to_chars(out, out + digits, value).ptr;
  const std::uint64_t fours = (value / 10'000) | ((value % 10'000) << 32);
  const std::uint64_t hundreds = ((fours * 10'486) >> 20) & 0x0000007F0000007FULL;
  const std::uint64_t twos = hundreds | ((fours - (100 * hundreds)) << 16);
  const std::uint64_t tens = ((twos * 103) >> 10) & 0x000F000F000F000FULL;
  const std::uint64_t ones = tens | ((twos - (10 * tens)) << 8);
  const std::uint64_t text = (ones | 0x3030303030303030ULL) >> (64 - (8 * digits));
  std::memcpy(out, &text, sizeof text);
  return out + digits;
}

// Most lengths are those of keys, and have one digit.
char* write_length(std::uint64_t length, char* out) {
  if (length >= 10) return write_digits(length, count_digits(length), out);
  *out = static_cast<char>('0' + length);
  return out + 1;
}

// `text` has at least one block.
char* write_text(const char* text, std::size_t size, char* out) {
  std::memcpy(out, text, kBlock);
  if (size > kBlock) std::memcpy(out + kBlock, text + kBlock, size - kBlock);
  return out + size;
}

bool is_key(Field field) {
  return field == Field::kSequence || field == Field::kUniform || field == Field::kZipf;
}

}  // namespace

std::size_t longest_request(const RequestPattern& pattern) {
  std::size_t size = 0;
  for (const Piece& piece : pattern.pieces)
    size += piece.text.size() + kMostDigits + (piece.field == Field::kBytes ? piece.number : 0);
  return size;
}

RequestMix::RequestMix(const std::vector<RequestPattern>& patterns, std::uint64_t seed, Lane lane)
    : step_(lane.step), next_{lane.first, lane.first} {
  for (std::uint64_t& each : seeds_) each = next_random(seed);
  double total = 0;
  for (const RequestPattern& pattern : patterns) total += pattern.weight;
  double before = 0;
  patterns_.reserve(patterns.size());
  for (const RequestPattern& pattern : patterns) {
    Pattern& own = patterns_.emplace_back(
        Pattern{static_cast<std::uint64_t>(before / total * 0x1p63), lane.first, longest_request(pattern)});
    before += pattern.weight;
    own.steps.reserve(pattern.pieces.size());  // so that `keys` can point into it
    for (const Piece& piece : pattern.pieces) {
      Step& step = own.steps.emplace_back(Step{piece, piece.text.size()});
      step.text.resize(std::max(step.text_size, kBlock));
      if (is_key(piece.field)) own.keys.push_back(&step);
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
  Pattern* drawn = patterns_.data();
  for (const Pattern& each : patterns_ | std::views::drop(1)) {
    if (ticket.random >> 1 < each.drawn_from) break;
    ++ticket.pattern;
    ++drawn;
  }
  ticket.sequence = std::exchange(drawn->sequence, drawn->sequence + step_);
  return ticket;
}

std::uint32_t RequestMix::write(const Ticket& ticket, char* out) {
  const Pattern& pattern = patterns_[ticket.pattern];
  std::uint64_t random = ticket.random;
  // A length stands before what it counts, so the keys are drawn first.
  for (Step* step : pattern.keys) {
    if (step->field == Field::kZipf) {
      step->key = zipf_key(random, step->number);
    } else {
      step->key =
          step->field == Field::kUniform ? scaled(next_random(random), step->number) : ticket.sequence;
    }
    step->digits = count_digits(step->key);
  }
  char* at = out;
  for (const Step& step : pattern.steps) {
    at = write_text(step.text.data(), step.text_size, at);
    if (step.digits > 0) {
      at = write_digits(step.key, step.digits, at);
    } else if (step.field == Field::kLength) {
      std::uint64_t length = step.number;
      for (std::size_t i = step.first; i < step.end; ++i) length += pattern.steps[i].digits;
      at = write_length(length, at);
    } else if (step.field == Field::kBytes) {
      at = write_bytes(random, step.number, at);
    }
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
