// The end of an HTTP/1.1 response, by RFC 9112, section 6.3. A status that is not expected is an error.
#pragma once

#include "protocols/reply_reader.hpp"

namespace socklab {

class HttpReader final : public ReplyReader {
 public:
  void await(std::string_view request, const Statuses& expected) override {
    answers_head_ = request.starts_with("HEAD ");
    expected_ = &expected;
  }

  std::optional<Reply> read(std::string_view& bytes) override {
    while (!bytes.empty()) {
      if (!step(bytes)) continue;
      state_ = State::kStatus;
      interim_ = false;
      return reply(head_.closes);
    }
    return std::nullopt;
  }

  std::optional<Reply> finish() override {
    const bool ends_body = state_ == State::kUntilClose;
    state_ = State::kStatus;
    interim_ = false;
    line_ = {};
    if (!ends_body) return std::nullopt;
    return reply(true);
  }

  [[nodiscard]] bool inside() const override { return state_ != State::kStatus || interim_ || line_.begun(); }

 private:
  enum class State : std::uint8_t {
    kStatus,
    kField,
    kBody,
    kChunkSize,
    kChunk,
    kChunkEnd,
    kTrailer,
    kUntilClose
  };

  struct Head {
    std::uint64_t status = 0;
    bool closes = false;
    bool old = false;  // HTTP/1.0, which closes unless it says otherwise
    bool encoded = false;
    bool chunked = false;
    std::optional<std::uint64_t> length;
  };

  static constexpr std::string_view kVersion = "HTTP/1.";

  [[nodiscard]] bool is_error() const { return head_.status >= 200 && !(*expected_)[head_.status]; }
  [[nodiscard]] Reply reply(bool closes) const {
    return {.kind = static_cast<std::uint16_t>(head_.status), .error = is_error(), .closes = closes};
  }

  // True if the response has ended.
  bool step(std::string_view& bytes) {
    switch (state_) {
      case State::kBody:
        return skip(bytes, left_);
      case State::kChunk:
        if (skip(bytes, left_)) state_ = State::kChunkEnd;
        return false;
      case State::kUntilClose:
        bytes = {};
        return false;
      default:
        break;
    }
    const bool whole = line_.take(bytes);
    const std::string_view line = line_.text();
    if (state_ == State::kStatus && !kVersion.starts_with(line.substr(0, kVersion.size()))) refuse();
    return whole && take_line(line);
  }

  bool take_line(std::string_view line) {
    switch (state_) {
      case State::kStatus:
        if (!line.empty()) take_status(line);
        return false;
      case State::kField:
        if (line.empty()) return end_head();
        take_field(line);
        return false;
      case State::kChunkSize:
        left_ = length_in(trimmed(line.substr(0, line.find(';'))), 16, line.find(';') == line.npos);
        state_ = left_ == 0 ? State::kTrailer : State::kChunk;
        return false;
      case State::kChunkEnd:
        if (!line.empty()) refuse();
        state_ = State::kChunkSize;
        return false;
      default:
        return line.empty();
    }
  }

  // HTTP/1.1 200 OK
  void take_status(std::string_view line) {
    if (line.size() < 12 || (line[7] != '0' && line[7] != '1') || line[8] != ' ') refuse();
    if (line.size() > 12 && line[12] != ' ') refuse();
    head_ = {.status = length_in(line.substr(9, 3), 10, false), .old = line[7] == '0'};
    if (head_.status < 100 || head_.status == 101) refuse();  // after 101 the connection is no longer HTTP
    if (is_error()) {
      begin_error();
      add_to_error(line);
    }
    state_ = State::kField;
  }

  void take_field(std::string_view line) {
    const std::size_t colon = line.find(':');
    if (colon == line.npos) {
      if (!line_.cut() && line[0] != ' ' && line[0] != '\t') refuse();
      return;
    }
    const std::string_view name = line.substr(0, colon);
    const std::string_view value = line.substr(colon + 1);
    if (equals(name, "content-length")) {
      for_each_word(value, [&](std::string_view word) {
        const std::uint64_t length = length_in(word, 10, true);
        if (head_.length.value_or(length) != length) refuse();
        head_.length = length;
      });
    } else if (equals(name, "transfer-encoding")) {
      head_.encoded = true;
      for_each_word(value, [&](std::string_view word) { head_.chunked = equals(word, "chunked"); });
    } else if (equals(name, "connection")) {
      for_each_word(value, [&](std::string_view word) {
        head_.closes = head_.closes || equals(word, "close");
        head_.old = head_.old && !equals(word, "keep-alive");
      });
    }
  }

  bool end_head() {
    head_.closes = head_.closes || head_.old;
    if (head_.status < 200) {
      interim_ = true;
      state_ = State::kStatus;
      return false;
    }
    if (answers_head_ || head_.status == 204 || head_.status == 304) return true;
    if (head_.encoded || !head_.length) {
      state_ = head_.chunked ? State::kChunkSize : State::kUntilClose;
      return false;
    }
    left_ = *head_.length;
    state_ = State::kBody;
    return left_ == 0;
  }

  template <class Each>
  void for_each_word(std::string_view list, Each each) const {
    if (line_.cut()) refuse();
    for (std::size_t comma = 0; comma != list.npos; list.remove_prefix(comma + 1)) {
      comma = list.find(',');
      each(trimmed(list.substr(0, comma)));
    }
  }

  // `ends_line` says that the number may go on in the part of the line that was not kept.
  [[nodiscard]] std::uint64_t length_in(std::string_view digits, int base, bool ends_line) const {
    const auto length = parse_length(digits, base);
    if (!length || (ends_line && line_.cut())) refuse();
    return *length;
  }

  static std::string_view trimmed(std::string_view text) {
    text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
    return text.substr(0, text.find_last_not_of(" \t") + 1);
  }

  static bool equals(std::string_view text, std::string_view lower) {
    return std::ranges::equal(text, lower,
                              [](char a, char b) { return (a >= 'A' && a <= 'Z' ? a + 32 : a) == b; });
  }

  [[noreturn]] void refuse() const { throw_error("not_a_reply", "HTTP/1.1", printable(line_.text())); }

  bool answers_head_ = false;
  const Statuses* expected_ = nullptr;
  State state_ = State::kStatus;
  bool interim_ = false;  // a 1xx response has come, and the final one is still owed
  Head head_;
  std::uint64_t left_ = 0;
  Line line_;
};

}  // namespace socklab
