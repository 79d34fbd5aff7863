// Finds where each reply of another server ends, in fixed memory, however the bytes were split or joined.
#pragma once

#include <bitset>
#include <charconv>

#include "platform/errors.hpp"
#include "protocols/descriptions.hpp"

namespace socklab {

// What is known of the reply that has just ended.
struct Reply {
  static constexpr std::size_t kKinds = 1000;
  // A framed reply has one of these kinds.
  static constexpr std::uint16_t kPlain = '+';
  static constexpr std::uint16_t kNil = '_';
  static constexpr std::uint16_t kError = '-';

  // The HTTP status, or the character with which the Redis type begins. Every nil has that of RESP3.
  std::uint16_t kind = 0;
  bool error = false;
  bool starting = false;  // the error says that the server is not ready yet
  bool closes = false;    // no further reply follows on this connection
};

// Collects a line that may arrive in pieces, and keeps its start.
class Line {
 public:
  static constexpr std::size_t kMostKept = 200;

  // Takes bytes up to a line feed. True once the line is whole; the next call then begins another.
  bool take(std::string_view& bytes) {
    if (std::exchange(whole_, false)) length_ = 0;
    const std::size_t end = bytes.find('\n');
    const std::string_view piece = bytes.substr(0, end);
    whole_ = end != std::string_view::npos;
    bytes.remove_prefix(piece.size() + (whole_ ? 1 : 0));
    if (whole_ && length_ == 0) [[likely]] {
      start_ = piece.data();
    } else {
      if (length_ < kMostKept) piece.copy(&kept_[length_], kMostKept - length_);
      start_ = kept_.data();
    }
    returned_ = piece.empty() ? returned_ && length_ > 0 : piece.back() == '\r';
    length_ += piece.size();
    return whole_;
  }

  // Its start, without the line's end. It is valid for as long as the bytes that were last taken.
  [[nodiscard]] std::string_view text() const { return {start_, std::min(full_length(), kMostKept)}; }
  [[nodiscard]] bool cut() const { return full_length() > kMostKept; }
  [[nodiscard]] bool ends_with_return() const { return returned_; }
  [[nodiscard]] bool begun() const { return !whole_ && full_length() > 0; }

 private:
  [[nodiscard]] std::size_t full_length() const { return length_ - (returned_ ? 1 : 0); }

  std::array<char, kMostKept> kept_{};
  const char* start_ = nullptr;
  std::size_t length_ = 0;
  bool whole_ = false;
  bool returned_ = false;
};

// A server's text, made safe for a message.
inline std::string printable(std::string_view text) {
  std::string shown(text.substr(0, Line::kMostKept));
  std::ranges::replace_if(shown, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
  return shown;
}

// Nothing unless all of the text is digits, and the number is small enough to be added to and doubled.
inline std::optional<std::uint64_t> parse_length(std::string_view digits, int base = 10) {
  std::uint64_t number = 0;
  const char* const end = std::to_address(digits.end());
  const auto parsed = std::from_chars(std::to_address(digits.begin()), end, number, base);
  if (parsed.ec != std::errc() || parsed.ptr != end || number >> 56 != 0) return std::nullopt;
  return number;
}

// Drops up to `left` bytes. True once none are left.
inline bool skip(std::string_view& bytes, std::uint64_t& left) {
  const std::size_t count = std::min<std::uint64_t>(left, bytes.size());
  bytes.remove_prefix(count);
  left -= count;
  return left == 0;
}

// The HTTP statuses that are no error.
using Statuses = std::bitset<Reply::kKinds>;

// One for each flow.
class ReplyReader {
 public:
  ReplyReader() { last_error_.reserve(Line::kMostKept); }
  virtual ~ReplyReader() = default;
  // Says what the following replies answer. `expected` must outlive them.
  virtual void await(std::string_view /*request*/, const Statuses& /*expected*/) {}
  // Takes bytes up to the end of one reply, and returns it if it has ended. Throws for what is no reply.
  virtual std::optional<Reply> read(std::string_view& bytes) = 0;
  // The connection has ended. Returns the reply that this completes, if any, and forgets one that it cuts
  // off.
  virtual std::optional<Reply> finish() = 0;
  // Whether a reply has begun and has not ended.
  [[nodiscard]] virtual bool inside() const = 0;

  // The start of the latest error reply, or empty.
  [[nodiscard]] std::string last_error() const { return printable(last_error_); }

 protected:
  void begin_error() { last_error_.clear(); }
  void add_to_error(std::string_view text) {
    last_error_ += text.substr(0, Line::kMostKept - last_error_.size());
  }

 private:
  std::string last_error_;
};

// Throws for a protocol that has no reader.
std::unique_ptr<ReplyReader> make_reply_reader(const std::string& protocol, const Framing& framing = {});

}  // namespace socklab
