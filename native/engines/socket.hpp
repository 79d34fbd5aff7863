// The `socket` engine: plain calls, which finish inline.
//
// With one flow, `block` sleeps in the receive call and `spin` repeats it, so a round trip is one send and
// one receive. With several flows, with `epoll`, or while a send is held up, it asks for readiness first.
#pragma once

#include "engines/socket_parts.hpp"

namespace socklab {

class SocketEngine {
 public:
  explicit SocketEngine(const EngineSetup& setup);

  std::byte* send_memory() { return memory_.data(); }

  Posted send(std::uint32_t flow, std::span<const Buffer> buffers) {
    if (buffers.size() > 1 || special_) return send_rest(flow, {buffers});
    const Buffer& buffer = buffers[0];
    const ssize_t sent = setup_.flows[flow]->socket.send(buffer.data, buffer.size, MSG_DONTWAIT, buffer.to);
    if (sent == static_cast<ssize_t>(buffer.size)) [[likely]]
      return {true};
    return send_short(flow, buffers, sent);
  }

  void flush() {}

  std::span<const Completion> reap(Nanos patience_ns) {
    done_.clear();
    policy_.wait(
        patience_ns,
        [&] {
          if (!direct_) {
            serve_ready(0);
          } else if (receive(0, 0, false) == 0 && pause_ns_ > 0) {
            pause();
          }
          return done_.any();
        },
        [&](Nanos sleep_ns) {
          if (direct_ && sleep_ns >= sleep_directly_ns_) {
            receive(0, 0, true);
          } else {
            serve_ready(sleep_ns >= setup_.tick_ns ? setup_.tick_ns : sleep_ns);
          }
        });
    return done_.all();
  }

  void finish(std::uint32_t flow);
  void report(EngineReport& report);

  // For an engine that is built on this one, and makes the calls itself.
  ReceiveSlots& slots() { return slots_; }
  void call_through(std::unique_ptr<SpecialSender> sender, std::unique_ptr<BatchReceiver> receiver) {
    special_ = std::move(sender);
    batch_ = std::move(receiver);
  }

 private:
  struct State {
    Remainder rest;
    bool closed = false;
  };

  // Returns the number of slots that it filled.
  std::size_t receive(std::uint32_t flow, std::size_t slot, bool sleep) {
    if (batch_) return receive_batch(flow, slot, sleep);
    Address* from = setup_.sources ? &slots_.sources[slot] : nullptr;
    const int flags = (sleep ? 0 : MSG_DONTWAIT) | (*discard_ ? MSG_TRUNC : 0);
    const ssize_t size =
        setup_.flows[flow]->socket.receive(slots_.at(slot), setup_.receive_bytes, flags, from);
    if (size > 0 || (size == 0 && datagrams_)) {
      done_.received(flow, slots_.at(slot), size, from);
      return 1;
    }
    if (size == 0 || errno != EAGAIN) receive_ended(flow, size == 0 ? 0 : errno);
    return 0;
  }

  std::size_t receive_batch(std::uint32_t flow, std::size_t slot, bool sleep);
  void receive_ended(std::uint32_t flow, int code);
  void serve_ready(Nanos patience_ns);
void pause() const;
  Posted send_short(std::uint32_t flow, std::span<const Buffer> buffers, ssize_t sent);
  Posted send_rest(std::uint32_t flow, Remainder rest);
  bool push(const Flow& flow, Remainder& rest);
  bool survive(const Flow& flow, Remainder& rest, int code) const;
  void rewatch(std::uint32_t flow);

  EngineSetup setup_;
  WaitPolicy policy_;
  bool datagrams_;
  const bool* discard_;
  bool single_;              // one flow, and no readiness asked for
  bool direct_;              // and it is open, with no send held up
  Nanos pause_ns_;  // between two looks
  Nanos sleep_directly_ns_;  // a sleep this long may happen in the receive call
  std::uint32_t slots_per_call_;
  os::Memory memory_;
  ReceiveSlots slots_;
  Completions done_;
  std::vector<State> states_;
  std::unique_ptr<Readiness> readiness_;
  std::unique_ptr<SpecialSender> special_;
  std::unique_ptr<BatchReceiver> batch_;
};

static_assert(Engine<SocketEngine>);

}  // namespace socklab
