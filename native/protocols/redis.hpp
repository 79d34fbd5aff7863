// The end of a Redis reply, in RESP2 or RESP3. A push is no reply, and an attribute belongs to the next.
//
// Only the number of values that are still owed is kept, so nesting takes no memory. An aggregate that is
// streamed has no count, and puts that number aside until it ends.
#pragma once

#include "protocols/reply_reader.hpp"

namespace socklab {

class RedisReader final : public ReplyReader {
 public:
  std::optional<Reply> read(std::string_view& bytes) override {
    while (!bytes.empty()) {
      if (!step(bytes) || owed_ > 0 || streams_ > 0) continue;
      const char type = std::exchange(type_, 0);
      if (type == '>') continue;
      return Reply{.kind = static_cast<std::uint16_t>(type),
                   .error = type == '-' || type == '!',
                   .starting = type == '-' && loading_};
    }
    return std::nullopt;
  }

  std::optional<Reply> finish() override {
    state_ = State::kType;
    type_ = 0;
    in_parts_ = false;
    owed_ = streams_ = 0;
    line_ = {};
    return std::nullopt;
  }

  [[nodiscard]] bool inside() const override {
    return state_ != State::kType || owed_ > 0 || streams_ > 0 || line_.begun();
  }

 private:
  enum class State : std::uint8_t { kType, kBlob, kBlobEnd, kPart };

  // True if this has completed a value or the start of an aggregate.
  bool step(std::string_view& bytes) {
    if (state_ == State::kBlob) {
      if (type_ == '!') add_to_error(bytes.substr(0, left_));
      if (skip(bytes, left_)) state_ = State::kBlobEnd;
      return false;
    }
    const bool whole = line_.take(bytes);
    const std::string_view line = line_.text();
    const std::string_view starts = state_ == State::kType ? "+-:$*_#,(!=%~>|." : ";";
    if (!line.empty() && (state_ == State::kBlobEnd || starts.find(line[0]) == starts.npos)) refuse();
    if (!whole) return false;
    if (!line_.ends_with_return() || (line.empty() && state_ != State::kBlobEnd)) refuse();
    if (state_ == State::kType) return take_value(line[0], line.substr(1));
    if (state_ == State::kPart) {
      left_ = length_in(line.substr(1));
      in_parts_ = left_ > 0;
      state_ = in_parts_ ? State::kBlob : State::kType;
    } else {
      state_ = in_parts_ ? State::kPart : State::kType;
    }
    return state_ == State::kType;
  }

  bool take_value(char type, std::string_view rest) {
    if (type == '.') {
      if (owed_ > 0 || streams_ == 0 || !rest.empty()) refuse();
      owed_ = set_aside_[--streams_];
      return true;
    }
    owed_ = std::max<std::uint64_t>(owed_, 1);
    if (type == '|') return owe(2 * length_in(rest));
    if (--owed_ == 0 && streams_ == 0 && type_ == 0) note_outermost(type, rest);
    switch (type) {
      case '$':
      case '!':
      case '=':
        return begin_blob(type, rest);
      case '*':
      case '~':
      case '>':
      case '%':
        return begin_aggregate(type, rest);
      case ':':
        if (rest.starts_with('-') || rest.starts_with('+')) rest.remove_prefix(1);
        if (rest.empty() || rest.find_first_not_of("0123456789") != rest.npos) refuse();
        return true;
      case '#':
        if (rest != "t" && rest != "f") refuse();
        return true;
      case '_':
        if (!rest.empty()) refuse();
        return true;
      default:
        return true;
    }
  }

  void note_outermost(char type, std::string_view rest) {
    type_ = (type == '$' || type == '*') && rest == "-1" ? '_' : type;
    if (type == '-' || type == '!') begin_error();
    if (type != '-') return;
    loading_ = rest.starts_with("LOADING");
    add_to_error(rest);
  }

  bool begin_blob(char type, std::string_view rest) {
    if (type == '$' && rest == "-1") return true;
    in_parts_ = type == '$' && rest == "?";
    left_ = in_parts_ ? 0 : length_in(rest);
    state_ = left_ > 0 ? State::kBlob : State::kBlobEnd;
    if (in_parts_) state_ = State::kPart;
    return false;
  }

  bool begin_aggregate(char type, std::string_view rest) {
    if (type == '*' && rest == "-1") return true;
    if (rest != "?") return owe((type == '%' ? 2 : 1) * length_in(rest));
    if (streams_ == set_aside_.size()) refuse();
    set_aside_[streams_++] = std::exchange(owed_, 0);
    return true;
  }

  bool owe(std::uint64_t values) {
    owed_ += values;
    if (owed_ >> 60 != 0) refuse();
    return true;
  }

  [[nodiscard]] std::uint64_t length_in(std::string_view digits) const {
    const auto length = parse_length(digits);
    if (!length || line_.cut()) refuse();
    return *length;
  }

  [[noreturn]] void refuse() const { throw_error("not_a_reply", "Redis", printable(line_.text())); }

  State state_ = State::kType;
  char type_ = 0;  // of the outermost value, once that has begun
  bool loading_ = false;
  bool in_parts_ = false;
  std::uint64_t owed_ = 0;
  std::uint64_t left_ = 0;
  std::size_t streams_ = 0;
  std::array<std::uint64_t, 32> set_aside_{};
  Line line_;
};

}  // namespace socklab
