#include "agent/frames.hpp"

#include <array>
#include <bit>
#include <mutex>
#include <nlohmann/json.hpp>
#include <string_view>

#include "platform/errors.hpp"

namespace socklab {
namespace {

static_assert(std::endian::native == std::endian::little,
              "frames and messages are copied as they lie in memory");

constexpr int kMaxDepth = 16;

// False if the input ended before the first byte.
bool read_exactly(const Source& source, std::span<std::byte> into) {
  for (std::size_t filled = 0; filled < into.size();) {
    const std::size_t count = source(into.subspan(filled));
    if (count == 0 && filled == 0) return false;
    if (count == 0) throw std::runtime_error("the input ended inside a frame");
    filled += count;
  }
  return true;
}

}  // namespace

std::optional<Json> read_frame(const Source& source) {
  std::array<std::uint32_t, 2> lengths{};
  if (!read_exactly(source, std::as_writable_bytes(std::span(lengths)))) return std::nullopt;
  if (lengths[0] > kMaxHeadBytes) throw std::runtime_error("a frame's head is over the limit of 4 MiB");
  if (lengths[1] != 0) throw std::runtime_error("a frame to an agent carries no blob");
  std::string text(lengths[0], '\0');
  if (!read_exactly(source, std::as_writable_bytes(std::span(text)))) {
    throw std::runtime_error("the input ended inside a frame");
  }
  Json head = Json::parse(text, [](int depth, Json::parse_event_t, Json&) {
    if (depth > kMaxDepth) throw std::runtime_error("a frame is nested too deeply");
    return true;
  });
  if (!head.is_object() || !head["type"].is_string()) throw std::runtime_error("a frame has no type");
  return head;
}

void write_frame(const Json& head, std::span<const std::span<const std::byte>> pieces) {
  static std::mutex output;
  std::string text = head.dump(-1, ' ', false, Json::error_handler_t::replace);
  std::size_t blob_bytes = 0;
  for (const auto& piece : pieces) blob_bytes += piece.size();
  if (text.size() > kMaxHeadBytes || blob_bytes > kMaxBlobBytes) {
    throw std::runtime_error("the result is too large for a frame: lower max_samples, threads or flows");
  }
  const std::array lengths{static_cast<std::uint32_t>(text.size()), static_cast<std::uint32_t>(blob_bytes)};
  text.insert(0, reinterpret_cast<const char*>(lengths.data()), sizeof lengths);
  const std::scoped_lock lock(output);
  os::write_output(std::as_bytes(std::span(text)));
  for (const auto& piece : pieces) os::write_output(piece);
}

void write_marker() {
  using namespace std::string_view_literals;
  os::write_output(std::as_bytes(std::span("\0socklab-agent-1\n"sv)));
}

Json describe_failure(const std::exception& error) {
  if (const auto* unsupported = dynamic_cast<const Unsupported*>(&error)) {
    return {{"status", "unsupported"}, {"reason", error.what()}, {"remedy", unsupported->remedy()}};
  }
  return {{"status", "failed"}, {"reason", error.what()}};
}

}  // namespace socklab
