// The engine concept: how operations are posted and completed. Workloads are templates over it.
//
// An engine belongs to one thread, which also constructs it. It serves the flows of its EngineSetup, named
// by their position there.
//
//   send_memory()        At least `send_bytes`, touched, and registered if the engine registers. Every posted
//                        buffer lies in it, or is one of the post's Buffer and Address objects, which stay
//                        put too.
//   send(flow, buffers)  Posts up to `max_buffers` buffers and never blocks. On a stream they go out whole
//                        and in order; otherwise each is a datagram. A post that is not done on return gets
//                        one `kSent` completion, and the flow takes no other post until then.
//   flush()              Hands the kernel what has been posted. reap() does that too.
//   reap(max_wait_ns)    Completions, valid until the next reap. Receiving is always armed, into the engine's
//                        own buffers. It waits by the `wait` policy, for `max_wait_ns` at most, and may
//                        return early with none: on a signal, at the end of `tick_ns`, or after one look
//                        when it spins.
//   drain(flow)          Optional, if the system may still hold copies of posts that are done. It is like a
//                        post that is done once the system holds none.
//   finish(flow)         Ends this direction of a stream. No post may be outstanding.
//   adopt(flow)          Optional. Serves the flow's new socket, which may still be connecting. The old
//                        one has had its `kClosed`, and no post is outstanding.
//   note_request(now_ns) Optional, with rest(). A loop that calls both may set `tells_requests`.
//   rest()               No request is under way, and none may follow for long.
//   report(report)       Says what was in effect. Called once, after the loop.
//
// A broken stream throws. A datagram that was refused is a value.
#pragma once

#include <concepts>

#include "agent/settings.hpp"
#include "measure/counters.hpp"
#include "transports/flow.hpp"

namespace socklab {

struct Buffer {
  const std::byte* data = nullptr;
  std::uint32_t size = 0;
  const Address* to = nullptr;  // for a socket that is not connected
};

struct Posted {
  bool done = false;
  std::uint32_t refused_bytes = 0;
};

enum class Event : std::uint8_t { kReceived, kSent, kClosed };

struct Completion {
  Event event;
  std::uint32_t flow;
  std::uint32_t size;     // bytes received, bytes of the post that were refused, or the errno of a close
  std::uint32_t segment;  // the size of each datagram, if the kernel joined several (GRO); else 0
  const std::byte* data;  // not filled in while `discard` holds
  const Address* from;    // with `sources`
};

struct Task;

struct EngineSetup {
  const Settings* settings = nullptr;
  std::span<Flow* const> flows;
  std::size_t send_bytes = 0;
  std::uint32_t max_buffers = 1;
  // The most that one receive should take. A longer datagram is cut to it.
  std::uint32_t receive_bytes = 0;
  // A receive call asks only for the rest of a block of `receive_bytes`, as a program that reads whole blocks
  // does. The sizes of the reads decide when TCP acknowledges, and BBR's rate depends on that.
  bool reads_blocks = false;
  bool sources = false;  // tell where each datagram came from
  // Each flow has one message under way at a time, and the loop needs no `kSent` before something arrives.
  bool lockstep = false;
  // A sleep that may last this long need not end on the dot, which saves arming a precise timer.
  Nanos tick_ns = kForever;
  bool tells_requests = false;
  // While this points to true, received bytes need not be copied.
  const bool* discard = nullptr;
  // What has been sent from send_memory() never changes afterwards, and each buffer is one message.
  bool constant = false;
  // A reset or a refusal counts as the end of a stream: sends seem to succeed, and what had arrived can still
  // be read.
  bool reconnects = false;
  const Task* task = nullptr;  // for an engine that measures too, or shares a queue with other threads

  [[nodiscard]] bool ends_stream(int code) const {
    return reconnects && (was_reset(code) || code == ECONNREFUSED);
  }
};

template <class E>
concept Engine =
    std::constructible_from<E, const EngineSetup&> &&
    requires(E engine, std::uint32_t flow, std::span<const Buffer> buffers, EngineReport& report) {
      { engine.send_memory() } -> std::same_as<std::byte*>;
      { engine.send(flow, buffers) } -> std::same_as<Posted>;
      engine.flush();
      { engine.reap(Nanos{}) } -> std::same_as<std::span<const Completion>>;
      engine.finish(flow);
      engine.report(report);
    };

// The completions of one reap, in memory that is allocated once.
class Completions {
 public:
  explicit Completions(std::size_t capacity) : entries_(capacity), end_(entries_.data()) {}

  void clear() { end_ = entries_.data(); }
  void received(std::uint32_t flow, const std::byte* data, std::size_t size, const Address* from = nullptr,
                std::uint32_t segment = 0) {
    *end_++ = {Event::kReceived, flow, static_cast<std::uint32_t>(size), segment, data, from};
  }
  void sent(std::uint32_t flow, std::uint32_t refused_bytes = 0) {
    *end_++ = {Event::kSent, flow, refused_bytes, 0, nullptr, nullptr};
  }
  void closed(std::uint32_t flow, int code = 0) {
    *end_++ = {Event::kClosed, flow, static_cast<std::uint32_t>(code), 0, nullptr, nullptr};
  }

  [[nodiscard]] bool any() const { return end_ != entries_.data(); }
  [[nodiscard]] std::size_t room() const { return entries_.data() + entries_.size() - end_; }
  [[nodiscard]] std::span<const Completion> all() const { return {entries_.data(), end_}; }

 private:
  std::vector<Completion> entries_;
  Completion* end_;
};

// What is left of a post that could not go out at once.
struct Remainder {
  std::span<const Buffer> buffers;
  std::uint32_t offset = 0;  // into the first of them
  std::uint32_t refused_bytes = 0;

  [[nodiscard]] bool empty() const { return buffers.empty(); }
  [[nodiscard]] std::span<const std::byte> next() const {
    return {buffers[0].data + offset, buffers[0].size - offset};
  }
  // At most next().size().
  void advance(std::size_t bytes) {
    offset += bytes;
    if (offset < buffers[0].size) return;
    buffers = buffers.subspan(1);
    offset = 0;
  }
};

// The `wait` setting, for any engine that can look without sleeping and can sleep.
class WaitPolicy {
 public:
  explicit WaitPolicy(const Settings& settings)
      : spins_(settings.wait == "spin"),
        spin_time_ns_(settings.wait == "hybrid" ? settings.spin_time_ns : 0) {}

  [[nodiscard]] bool spins() const { return spins_; }

  // `look()` says whether it found anything.
  template <class Look, class Sleep>
  void wait(Nanos max_wait_ns, Look look, Sleep sleep) const {
    if (spins_ || max_wait_ns <= 0) {
      look();
      return;
    }
    if (spin_time_ns_ > 0) {
      if (look()) return;
      const Nanos begin_ns = os::now_ns();
      Nanos spent_ns = 0;
      for (; spent_ns < std::min(spin_time_ns_, max_wait_ns); spent_ns = os::now_ns() - begin_ns) {
        if (look()) return;
      }
      if (spent_ns >= max_wait_ns) return;
      if (max_wait_ns < kForever) max_wait_ns -= spent_ns;
    }
    sleep(max_wait_ns);
  }

 private:
  bool spins_;
  Nanos spin_time_ns_;
};

[[noreturn]] inline void fail_to_send(const Settings& settings, int code) {
  throw_if(settings.gso && (code == EINVAL || code == EMSGSIZE || code == EIO), "gso_refused", Errno{code});
  fail("send", code);
}

}  // namespace socklab
