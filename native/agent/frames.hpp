// The control channel: frames on standard input and output.
//
// A frame is two little-endian 32-bit lengths, a JSON object with a "type", and a binary blob.
#pragma once

#include <functional>

#include "platform/os.hpp"

namespace socklab {

constexpr std::size_t kMaxHeadBytes = 64 << 20;
constexpr std::size_t kMaxBlobBytes = 256 << 20;

// Fills as much of the span as it can; 0 at the end of input.
using Source = std::function<std::size_t(std::span<std::byte>)>;

// The next frame's head, or nothing at a clean end of input. Throws on a malformed or oversize frame.
std::optional<Json> read_frame(const Source& source);
// Safe from any thread. The blob is the concatenation of `pieces`.
void write_frame(const Json& head, std::span<const std::span<const std::byte>> pieces = {});
void write_error(const std::exception& error);
// Marks where the login shell's output ends and frames begin.
void write_marker();

}  // namespace socklab
