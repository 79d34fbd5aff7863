#include "agent/frames.hpp"

#include <mutex>
#include <nlohmann/json.hpp>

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
    if (count == 0) throw_error("frame_cut");
    filled += count;
  }
  return true;
}

}  // namespace

std::optional<Json> read_frame(const Source& source) {
  std::array<std::uint32_t, 2> lengths{};
  if (!read_exactly(source, std::as_writable_bytes(std::span(lengths)))) return std::nullopt;
  throw_if(lengths[0] > kMaxHeadBytes, "frame_too_large", kMaxHeadBytes >> 20);
  throw_if(lengths[1] != 0, "frame_with_blob");
  std::string text(lengths[0], '\0');
  throw_if(!read_exactly(source, std::as_writable_bytes(std::span(text))), "frame_cut");
  Json head = Json::parse(text, [](int depth, Json::parse_event_t, Json&) {
    throw_if(depth > kMaxDepth, "frame_too_deep");
    return true;
  });
  throw_if(!head.is_object() || !head["type"].is_string(), "frame_without_type");
  return head;
}

void write_frame(const Json& head, std::span<const std::span<const std::byte>> pieces) {
  static std::mutex output;
  std::string text = head.dump(-1, ' ', false, Json::error_handler_t::replace);
  std::size_t blob_bytes = 0;
  for (const auto& piece : pieces) blob_bytes += piece.size();
  throw_if(text.size() > kMaxHeadBytes || blob_bytes > kMaxBlobBytes, "result_too_large");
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

void write_error(const std::exception& error) {
  write_frame({{"type", "error"}, {"error", error.what()}, {"errno", errno_of(error)}});
}

}  // namespace socklab
