// The bytes that a thread sends to another server, laid out in its engine's send memory.
//
// All flows send one fixed request from the same memory, or each has a buffer for those that it draws from a
// mix.
#pragma once

#include "workloads/requests.hpp"
#include "workloads/server_replies.hpp"

namespace socklab {

// The part of a flow's state that says what it has yet to send.
struct OutboxFlow : RequestFlow {
  std::uint64_t posted = kFirstSequence;

  // With a mix: a ring like that of `Pending`, and the requests from `written_from` on that `out` holds.
  Ticket* tickets = nullptr;
  char* out = nullptr;
  std::uint64_t written_from = 0;
  std::uint32_t written = 0;
  std::uint32_t written_bytes = 0;
};

class ServerOutbox {
 public:
  static RequestSizes sizes(const Task& task, std::uint32_t window) {
    const Settings& settings = task.settings();
    const std::size_t size = settings.request.size();
    const std::uint32_t at_once = at_once_of(settings, window);
    return {at_once,
            (at_once * size) + on_connect_bytes(task) + (task.flows.size() * flow_bytes(task, window)),
            std::clamp<std::size_t>((32 << 20) / task.flows.size(), 4096, 64 << 10), true};
  }

  static std::size_t on_connect_bytes(const Task& task) {
    std::size_t bytes = 0;
    for (const std::string& text : task.settings().on_connect) bytes += text.size();
    return bytes;
  }

  // `memory` has the size that `sizes` asks for. `mixed` is null if every request is the same.
  ServerOutbox(const Task& task, std::uint32_t window, std::byte* memory, MixedRequests* mixed)
      : mix_(mixed != nullptr ? &mixed->mix() : nullptr),
        mask_(std::bit_ceil(window) - 1),
        at_once_(at_once_of(task.settings(), window)),
        flow_bytes_(flow_bytes(task, window)),
        fixed_{memory, static_cast<std::uint32_t>(task.settings().request.size())},
        tickets_(mixed != nullptr ? task.flows.size() * (mask_ + 1) : 0) {
    const auto store = [&](std::string_view text) {
      std::memcpy(memory, text.data(), text.size());
      return Buffer{std::exchange(memory, memory + text.size()), static_cast<std::uint32_t>(text.size())};
    };
    for (std::size_t i = 0; i < at_once_; ++i) store(task.settings().request);
    for (const std::string& text : task.settings().on_connect) on_connect_.push_back(store(text));
    flow_memory_ = reinterpret_cast<char*>(memory);
  }

  void give_memory(std::uint32_t flow, OutboxFlow& state) {
    if (mix_ == nullptr) return;
    state.tickets = &tickets_[flow * (mask_ + 1)];
    state.out = flow_memory_ + (flow * flow_bytes_);
  }

  [[nodiscard]] const std::vector<Buffer>& on_connect() const { return on_connect_; }
  [[nodiscard]] std::uint32_t fixed_size() const { return fixed_.size; }
  [[nodiscard]] Ticket& ticket(const OutboxFlow& state, std::uint64_t number) const {
    return state.tickets[number & mask_];
  }

  // Makes the flow's next `count` requests.
  void prepare(OutboxFlow& state, std::uint32_t count, bool measured) {
    if (mix_ == nullptr) return;
    for (std::uint64_t number = state.next; number < state.next + count; ++number)
      ticket(state, number) = mix_->draw(measured);
    write_unposted(state, state.next + count);
  }

  // Points the flow's `buffer` at its next requests, and returns their number.
  std::uint64_t fill_buffer(OutboxFlow& state) {
    if (mix_ != nullptr) {
      if (state.written_from != state.posted) write_unposted(state, state.next);
      state.buffer = {reinterpret_cast<const std::byte*>(state.out), state.written_bytes};
      return state.written;
    }
    const std::uint64_t count = std::min<std::uint64_t>(state.next - state.posted, at_once_);
    state.buffer = {fixed_.data, static_cast<std::uint32_t>(count * fixed_.size)};
    return count;
  }

 private:
  static std::uint32_t at_once_of(const Settings& settings, std::uint32_t window) {
    return messages_at_once(settings.requests.empty() ? settings.request.size() : settings.size, window, 1);
  }

  // The size of each flow's own buffer, which is 0 without a mix.
  static std::size_t flow_bytes(const Task& task, std::uint32_t window) {
    const std::size_t longest = MixedRequests::longest(task.settings());
    return longest == 0 ? 0 : longest * messages_at_once(longest, window, task.flows.size());
  }

  // Fills the flow's buffer with as many as fit of the unposted requests before `end`.
  [[gnu::noinline]] void write_unposted(OutboxFlow& state, std::uint64_t end) {
    std::uint64_t number = state.posted;
    std::uint32_t bytes = 0;
    for (; number < end; ++number) {
      Ticket& next = ticket(state, number);
      if (bytes + mix_->longest(next) > flow_bytes_) break;
      next.size = mix_->write(next, state.out + bytes);
      bytes += next.size;
    }
    state.written_from = state.posted;
    state.written = static_cast<std::uint32_t>(number - state.posted);
    state.written_bytes = bytes;
  }

  RequestMix* mix_;
  std::uint64_t mask_;
  std::uint32_t at_once_;
  std::size_t flow_bytes_;
  Buffer fixed_;  // the first of `at_once_` copies
  std::vector<Ticket> tickets_;
  std::vector<Buffer> on_connect_;
  char* flow_memory_ = nullptr;
};

}  // namespace socklab
