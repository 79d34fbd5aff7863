// The end of a reply in a protocol that the user describes: by a length field, a fixed size or a delimiter.
#pragma once

#include "protocols/reply_reader.hpp"

namespace socklab {

// No reply is kept, so this limit only tells a wrong frame from a slow reply at once.
constexpr std::uint64_t kLongestFrame = std::uint64_t{1} << 30;

// A fixed size is a header without a length field.
class LengthReader final : public ReplyReader {
 public:
  explicit LengthReader(const Framing& framing)
      : framing_(framing),
        fields_end_(std::max({framing.length.offset + framing.length.width,
                              framing.status.offset + framing.status.width, 1U})) {}

  std::optional<Reply> read(std::string_view& bytes) override {
    while (taken_ < fields_end_) {
      if (bytes.empty()) return std::nullopt;
      add_byte(framing_.length, bytes[0], length_);
      add_byte(framing_.status, bytes[0], status_);
      bytes.remove_prefix(1);
      if (++taken_ == fields_end_) left_ = rest_of_reply();
    }
    if (!skip(bytes, left_)) return std::nullopt;
    const std::uint64_t status = status_;
    finish();
    if (status == framing_.ok) return Reply{.kind = Reply::kPlain};
    if (status == framing_.miss) return Reply{.kind = Reply::kNil};
    note_error(status);
    return Reply{.kind = Reply::kError, .error = true};
  }

  std::optional<Reply> finish() override {
    taken_ = 0;
    length_ = status_ = 0;
    return std::nullopt;
  }

  [[nodiscard]] bool inside() const override { return taken_ > 0; }

 private:
  void add_byte(const HeaderField& field, char byte, std::uint64_t& value) const {
    if (taken_ < field.offset || taken_ >= field.offset + field.width) return;
    const std::uint32_t place = taken_ - field.offset;
    const std::uint32_t shift = 8 * (field.big_endian ? field.width - 1 - place : place);
    value |= std::uint64_t{static_cast<unsigned char>(byte)} << shift;
  }

  [[nodiscard]] std::uint64_t rest_of_reply() const {
    if (length_ > kLongestFrame) throw_error("frame_too_long", std::to_string(length_));
    throw_if(framing_.header + length_ < fields_end_, "frame_too_short", length_);
    return framing_.header + length_ - fields_end_;
  }

  void note_error(std::uint64_t status) {
    std::array<char, 20> digits{};
    begin_error();
    add_to_error("status ");
    add_to_error({digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), status).ptr});
  }

  Framing framing_;
  std::uint32_t fields_end_;
  std::uint32_t taken_ = 0;  // up to `fields_end_`
  std::uint64_t length_ = 0;
  std::uint64_t status_ = 0;
  std::uint64_t left_ = 0;
};

// Searches by Knuth, Morris and Pratt, so a delimiter may be split anywhere and may overlap a false start.
class DelimiterReader final : public ReplyReader {
 public:
  explicit DelimiterReader(std::string delimiter)
      : delimiter_(std::move(delimiter)), fallback_(delimiter_.size()) {
    for (std::size_t at = 1; at + 1 < delimiter_.size(); ++at)
      fallback_[at + 1] = extended(fallback_[at], delimiter_[at]);
  }

  std::optional<Reply> read(std::string_view& bytes) override {
    std::size_t at = 0;
    while (at < bytes.size() && matched_ < delimiter_.size()) {
      if (matched_ == 0) at = std::min(bytes.find(delimiter_[0], at), bytes.size() - 1);
      matched_ = extended(matched_, bytes[at++]);
    }
    bytes.remove_prefix(at);
    taken_ += at;
    throw_if(taken_ > kLongestFrame, "no_delimiter");
    if (matched_ < delimiter_.size()) return std::nullopt;
    finish();
    return Reply{.kind = Reply::kPlain};
  }

  std::optional<Reply> finish() override {
    matched_ = 0;
    taken_ = 0;
    return std::nullopt;
  }

  [[nodiscard]] bool inside() const override { return taken_ > 0; }

 private:
  [[nodiscard]] std::size_t extended(std::size_t matched, char byte) const {
    while (matched > 0 && delimiter_[matched] != byte) matched = fallback_[matched];
    return delimiter_[matched] == byte ? matched + 1 : 0;
  }

  std::string delimiter_;
  std::vector<std::size_t> fallback_;  // for each number of matched bytes, the next shorter match
  std::size_t matched_ = 0;
  std::uint64_t taken_ = 0;
};

}  // namespace socklab
