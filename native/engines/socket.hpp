// The `socket` engine: plain calls, which finish inline.
//
// With one flow, `block` sleeps in the receive call and `spin` repeats it, so a round trip is one send and
// one receive. With several flows, with `epoll`, or while a send is held up, it asks for readiness first.
#pragma once

#include "engines/engine.hpp"

namespace socklab {

// Readiness, SpecialSender, BatchReceiver and Alarm are the parts that differ between operating systems.

struct Ready {
  std::uint32_t flow;
  bool readable;  // or ended
  bool writable;
  bool error;
};

// Tells which flows can be read or written.
class Readiness {
 public:
  static constexpr std::size_t kMostReady = 64;

  virtual ~Readiness() = default;
  // Every flow begins watched for reading alone.
  virtual void watch(std::uint32_t flow, bool read, bool write) = 0;
  virtual std::span<const Ready> wait(Nanos max_wait_ns) = 0;
  // Asks that a wait busy poll the NIC for this long before it sleeps. False where that cannot be asked.
  virtual bool busy_poll(Nanos /*span_ns*/) { return false; }
};

// Over the system's scalable interface, for the kernel's own sockets. Null where there is none.
std::unique_ptr<Readiness> make_scalable_readiness(std::span<Flow* const> flows);

// Sends by other means than one plain call a buffer: in batches, or without a copy.
class SpecialSender {
 public:
  virtual ~SpecialSender() = default;
  // Sends what it can without blocking and advances `rest`. Returns 0, or the errno that stopped it.
  virtual int send(const Flow& flow, Remainder& rest) = 0;
  // Reads what the socket's error queue holds.
  virtual void read_errors(const Flow& /*flow*/) {}
  virtual void report(EngineReport& /*report*/) {}
};

// Null where plain calls do. `memory` holds all that will be sent.
std::unique_ptr<SpecialSender> make_special_sender(const EngineSetup& setup, const os::Memory& memory);

// Receives up to `batch` buffers a call, and learns how the kernel joined datagrams.
class BatchReceiver {
 public:
  virtual ~BatchReceiver() = default;
  // Fills the slots from `slot` on, and adds their completions. Returns their number, or -1 with errno.
  virtual int receive(std::uint32_t flow, std::size_t slot, bool sleep, Completions& done) = 0;
};

struct ReceiveSlots {
  std::size_t count;
  std::size_t stride;
  os::Memory memory{count * stride};
  std::vector<Address> sources = std::vector<Address>(count);

  [[nodiscard]] std::byte* at(std::size_t slot) const { return memory.data() + (slot * stride); }
};

std::unique_ptr<BatchReceiver> make_batch_receiver(const EngineSetup& setup, ReceiveSlots& slots);

// Ends the sleeps of the thread that made it. A receive timeout starts and stops a timer for every message,
// while this is only put off now and then.
class Alarm {
 public:
  virtual ~Alarm() = default;
  // It rings after this long, and again at that interval. 0 stops it.
  virtual void set(Nanos interval_ns) = 0;
};

// Null where the system has none, or allows no further timer. A receive timeout then does the same job.
std::unique_ptr<Alarm> make_alarm();

// Empties a socket's error queue, which would otherwise keep it ready for ever.
void discard_errors(const Socket& socket);

class SocketEngine {
 public:
  explicit SocketEngine(const EngineSetup& setup);

  std::byte* send_memory() { return memory_.data(); }

  [[gnu::always_inline]] Posted send(std::uint32_t flow, std::span<const Buffer> buffers) {
    if (buffers.size() > 1 || special_) return send_rest(flow, {buffers});
    const Buffer& buffer = buffers[0];
    const ssize_t sent = setup_.flows[flow]->socket.send(buffer.data, buffer.size, MSG_DONTWAIT, buffer.to);
    if (sent == static_cast<ssize_t>(buffer.size)) [[likely]]
      return {true};
    return send_short(flow, buffers, sent);
  }

  void flush() {}

  [[gnu::always_inline]] std::span<const Completion> reap(Nanos max_wait_ns) {
    if (max_wait_ns < plain_from_ns_) return reap_by_policy(max_wait_ns);
    ssize_t size = 0;
    for (int tries = plain_tries_; tries > 0; --tries) {
      size = first_.receive(slots_.memory.data(), setup_.receive_bytes, plain_flags_, plain_source_);
      if (size >= 0 || errno != EAGAIN) break;
    }
    if (size <= 0) return reap_nothing(size);
    plain_.size = static_cast<std::uint32_t>(size);
    return {&plain_, 1};
  }

  void note_request(Nanos now_ns) {
    if (now_ns >= put_off_ns_) [[unlikely]]
      put_off_alarm(now_ns);
  }
  void rest();

  void finish(std::uint32_t flow) { setup_.flows[flow]->socket.finish_sending(); }
  void adopt(std::uint32_t flow);
  void report(EngineReport& report);

  // For an engine that is built on this one, and makes the calls itself.
  ReceiveSlots& slots() { return slots_; }
  void call_through(std::shared_ptr<SpecialSender> sender, std::shared_ptr<BatchReceiver> receiver) {
    special_ = std::move(sender);
    batch_ = std::move(receiver);
    choose_receive_path();
  }

 private:
  struct State {
    Remainder rest;
    std::uint32_t in_block = 0;  // the bytes that have been read of it
    bool closed = false;
  };

  std::span<const Completion> reap_by_policy(Nanos max_wait_ns);
  std::span<const Completion> reap_nothing(ssize_t size);
  void choose_receive_path();
  void put_off_alarm(Nanos now_ns);
  void set_mode(const Socket& socket) const;
  // Both return the number of slots that they filled.
  std::size_t receive(std::uint32_t flow, std::size_t slot, bool sleep);
  std::size_t complete(std::uint32_t flow, std::size_t slot, ssize_t size);
  void receive_ended(std::uint32_t flow, int code);
  void serve_ready(Nanos max_wait_ns);
  Posted send_short(std::uint32_t flow, std::span<const Buffer> buffers, ssize_t sent);
  Posted send_rest(std::uint32_t flow, Remainder rest);
  bool push(const Flow& flow, Remainder& rest);
  bool recover(const Flow& flow, Remainder& rest, int code) const;
  void rewatch(std::uint32_t flow);

  EngineSetup setup_;
  WaitPolicy policy_;
  bool datagrams_;
  const bool* discard_;
  bool single_;              // one flow, and no readiness asked for
  bool direct_ = false;      // and it is open, with no send held up
  bool redirected_;          // the peer's send needs this socket's lock
  bool busy_polls_ = false;  // readiness took the `busy_poll` setting
  Nanos sleep_directly_ns_;  // a sleep this long may happen in the receive call
  std::uint32_t slots_per_call_;
  os::Memory memory_;
  ReceiveSlots slots_;
  Completions done_;
  std::vector<State> states_;
  std::unique_ptr<Readiness> readiness_;
  std::shared_ptr<SpecialSender> special_;
  std::shared_ptr<BatchReceiver> batch_;
  std::unique_ptr<Alarm> alarm_;  // in place of a receive timeout
  Nanos put_off_ns_ = kForever;   // when to set it anew

  // The commonest reap is one plain receive call, so all about it is worked out in advance.
  const Socket& first_ = setup_.flows[0]->socket;
  Nanos plain_from_ns_ = 0;  // the shortest wait that it serves
  int plain_flags_ = policy_.spins() ? MSG_DONTWAIT : 0;
  // The loop reads the clock after each reap, and a message that came meanwhile would wait for that.
  int plain_tries_ = policy_.spins() && setup_.lockstep ? 16 : 1;
  Address* plain_source_ = setup_.sources ? slots_.sources.data() : nullptr;
  Completion plain_{Event::kReceived, 0, 0, 0, slots_.at(0), plain_source_};
};

static_assert(Engine<SocketEngine>);

}  // namespace socklab
