// What crosses the data path. Every platform writes the same little-endian layout.
#pragma once

#include "measure/samples.hpp"
#include "platform/errors.hpp"

namespace socklab {

// Sequence numbers begin just below 2^32, so that any 32-bit slip shows in every trial.
constexpr std::uint64_t kFirstSequence = (std::uint64_t{1} << 32) - 50;

struct Header {
  static constexpr std::uint32_t kMaxFlows = 65535, kMaxSenders = 255, kMaxReceivers = 64;
  static constexpr std::uint8_t kMeasured = 1, kReply = 2;
  // Only in the last request of a turn. The second says that the turn had a slice.
  static constexpr std::uint8_t kEndsTurn = 4, kEndsSlice = 8;
  static constexpr int kResponderShift = 2;

  std::uint32_t token;
  std::uint16_t flow;
  std::uint8_t sender;
  std::uint8_t flags;  // kMeasured, kReply, and above them the index of the receiver that replied
  std::uint64_t sequence;

  static constexpr std::uint8_t last_of_turn(bool had_slice) {
    return kEndsTurn | (had_slice ? kEndsSlice : 0);
  }

  bool operator==(const Header&) const = default;
  [[nodiscard]] bool measured() const { return (flags & kMeasured) != 0; }
  [[nodiscard]] bool reply() const { return (flags & kReply) != 0; }
  [[nodiscard]] std::uint32_t responder() const { return flags >> kResponderShift; }
  [[nodiscard]] Header reply_from(std::uint32_t receiver) const {
    return {token, flow, sender,
            static_cast<std::uint8_t>((flags & kMeasured) | kReply | (receiver << kResponderShift)),
            sequence};
  }
};
static_assert(sizeof(Header) == 16);

// A flood's datagrams also carry the sender's clock.
struct TimedHeader : Header {
  Nanos sent_ns;

  bool operator==(const TimedHeader&) const = default;
  // A clock could have given this time, so arithmetic on it cannot overflow.
  [[nodiscard]] bool plausible() const { return sent_ns >= 0 && sent_ns < kForever / 2; }
};
static_assert(sizeof(TimedHeader) == 24);

template <class Value>
Value load(const std::byte* from) {
  Value value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

// Writes and checks messages of one size. With `verify`, the bytes after the header depend on the sequence
// number and on their place; without, they are left as they are.
class Format {
 public:
  Format(std::uint32_t size, bool verify) : size_(size), pattern_(verify ? size + kShifts : 0) {
    Random random(1);
    for (std::byte& byte : pattern_) byte = static_cast<std::byte>(random.next() >> 56);
  }

  [[nodiscard]] std::uint32_t size() const { return size_; }
  [[nodiscard]] bool verifies() const { return !pattern_.empty(); }

  template <class AnyHeader>
  void write(std::byte* message, const AnyHeader& header) const {
    if (verifies()) [[unlikely]]
      std::memcpy(message, expected(header.sequence), size_);
    std::memcpy(message, &header, sizeof header);
  }

  // Writes `count` messages in a row, with the numbers that follow the header's. Copying a header that has
  // just been changed in part would stall the CPU at each one.
  template <class AnyHeader>
  void write_run(std::byte* message, const AnyHeader& first, std::uint32_t count) const {
    const std::size_t size = size_;
    const bool with_pattern = verifies();
    for (std::uint64_t number = first.sequence; count > 0; --count, ++number, message += size) {
      if (with_pattern) [[unlikely]]
        std::memcpy(message, expected(number), size);
      std::memcpy(message, &first, sizeof first);
      std::memcpy(message + offsetof(Header, sequence), &number, sizeof number);
    }
  }

  // `part` lies `offset` bytes into the message, past its header.
  void check(std::uint64_t sequence, std::size_t offset, std::span<const std::byte> part) const {
    if (verifies()) [[unlikely]]
      compare(sequence, offset, part);
  }

 private:
  static constexpr std::uint32_t kShifts = 251;

  [[nodiscard]] const std::byte* expected(std::uint64_t sequence) const {
    return &pattern_[sequence % kShifts];
  }
  [[gnu::noinline]] void compare(std::uint64_t sequence, std::size_t offset,
                                 std::span<const std::byte> part) const {
    if (part.empty() || std::memcmp(part.data(), expected(sequence) + offset, part.size()) == 0) return;
    throw_error("corrupt_payload");
  }

  std::uint32_t size_;
  std::vector<std::byte> pattern_;
};

// Cuts a byte stream into messages, however the bytes were split or joined on the way.
class Framer {
 public:
  // Calls `each(header)` for every message that these bytes complete.
  template <class Each>
  void feed(const Format& format, std::span<const std::byte> bytes, Each each) {
    while (!bytes.empty()) {
      std::size_t taken = format.size();
      if (offset_ == 0 && bytes.size() >= taken) [[likely]] {
        header_ = load<Header>(bytes.data());
        format.check(header_.sequence, sizeof(Header), bytes.subspan(sizeof(Header), taken - sizeof(Header)));
      } else {
        taken = gather(format, bytes);
      }
      bytes = bytes.subspan(taken);
      if (offset_ == 0) each(header_);
    }
  }

  [[nodiscard]] bool inside_message() const { return offset_ != 0; }

 private:
  [[gnu::noinline]] std::size_t gather(const Format& format, std::span<const std::byte> bytes) {
    const bool in_header = offset_ < sizeof(Header);
    const std::size_t taken = std::min(bytes.size(), (in_header ? sizeof(Header) : format.size()) - offset_);
    if (in_header) {
      std::memcpy(reinterpret_cast<std::byte*>(&header_) + offset_, bytes.data(), taken);
    } else {
      format.check(header_.sequence, offset_, bytes.first(taken));
    }
    offset_ = (offset_ + taken) % format.size();
    return taken;
  }

  Header header_{};
  std::size_t offset_ = 0;
};

// The header of a datagram of the right size and trial. Anything else is a stray.
template <class AnyHeader = Header>
std::optional<AnyHeader> read_datagram(const Format& format, std::uint32_t token,
                                       std::span<const std::byte> bytes) {
  if (bytes.size() != format.size()) return std::nullopt;
  const auto header = load<AnyHeader>(bytes.data());
  if (header.token != token) return std::nullopt;
  format.check(header.sequence, sizeof header, bytes.subspan(sizeof header));
  return header;
}

}  // namespace socklab
