// What one thread is given to do, and the little that an agent's threads have in common.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>

#include "engines/engine.hpp"
#include "platform/sockets.hpp"
#include "transports/flow.hpp"
#include "workloads/turns.hpp"

namespace socklab {

// A number that changes while the bytes that were given to this socket move on.
inline std::uint64_t send_progress(const Socket& socket) {
  if (!socket) return 0;
  const auto state = tcp_state(socket);
  return state ? state->bytes_acked : send_queue_bytes(socket).value_or(0);
}

// Tells a slow path from a dead one: nothing may come back for long while a large message is still leaving.
class StallWatch {
 public:
  explicit StallWatch(Nanos limit_ns) : limit_ns_(limit_ns) {}

  // Whether nothing has been heard, and `read_progress()` has not changed, for the whole limit. The kernel
  // is asked only once a wait has grown long.
  template <class Read>
  bool stalled(Nanos now_ns, Nanos received_ns, Read read_progress) {
    if (now_ns - received_ns < interval_ns()) return false;
    const std::uint64_t before = std::exchange(progress_, read_progress());
    if (std::exchange(read_ns_, now_ns) > received_ns && before != progress_) moved_ns_ = now_ns;
    return now_ns - std::max(received_ns, moved_ns_) > limit_ns_;
  }

  // How often it needs to be asked.
  [[nodiscard]] Nanos interval_ns() const { return limit_ns_ / 8; }

 private:
  Nanos limit_ns_;
  std::uint64_t progress_ = 0;
  Nanos read_ns_ = 0;
  Nanos moved_ns_ = 0;
};

// Starts and stops an agent's measuring threads together.
class ThreadGroup {
 public:
  Turns turns;
  // Where the calling thread wants them. MinGW cannot link a thread-local object that needs a constructor.
  static inline constinit thread_local os::Totals* totals_at_start = nullptr;

  // For a thread that has set itself up: waits for the start, and returns its time.
  Nanos await_start() {
    if (totals_at_start != nullptr) *totals_at_start = os::thread_totals();
    std::unique_lock lock(mutex_);
    ++ready_;
    changed_.notify_all();
    started_.wait(lock, [&] { return start_ns_ != 0; });
    return start_ns_;
  }
  // For a thread that has ended, well or badly.
  void note_ended() {
    const std::scoped_lock lock(mutex_);
    ++left_;
    changed_.notify_all();
  }

  // False if a thread ended instead.
  bool await_ready(std::size_t threads) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return ready_ == threads || left_ > 0; });
    return left_ == 0;
  }
  // The threads count their warm-up from `due_ns`, if that is given.
  Nanos start(Nanos due_ns = 0) {
    const std::scoped_lock lock(mutex_);
    start_ns_ = due_ns != 0 ? due_ns : os::now_ns();
    started_.notify_all();
    return start_ns_;
  }

  [[nodiscard]] Nanos start_ns() const { return start_ns_; }

  // A load is to stop sending, and drain as if its time were up.
  void wind_down() { winding_down_.store(true); }
  [[nodiscard]] bool winding_down() const {
    return winding_down_.load(std::memory_order_relaxed) || stopping();
  }
  void stop() {
    stopping_.store(true);
    turns.stop();
  }
  [[nodiscard]] bool stopping() const { return stopping_.load(std::memory_order_relaxed); }

  // A warm-up goes on until this time at least. kForever holds it until the controller has decided.
  void warm_up_until(Nanos time_ns) { warm_until_ns_.store(time_ns); }
  // The time at which a thread should next ask, or one that is past if it may begin to measure.
  [[nodiscard]] Nanos warm_until(Nanos now_ns) const {
    return std::min(warm_until_ns_.load(), now_ns + kMillisecond);
  }
  // For a path on which the scenario's default is too short. Called before the warm-up ends.
  void extend_duration(Nanos duration_ns) { duration_ns_.store(duration_ns); }
  [[nodiscard]] Nanos duration_ns(const Settings& settings) const {
    return std::max(settings.duration_ns, duration_ns_.load());
  }

  // When the agent's measured phase began, and when its sending did: the first thread to ask says when.
  Nanos origin(Nanos now_ns) { return first_of(origin_ns_, now_ns); }
  [[nodiscard]] Nanos origin() const { return origin_ns_; }
  Nanos sending_origin(Nanos now_ns) { return first_of(sending_origin_ns_, now_ns); }

  // The one object of this type that the threads share, for designs that call for sharing.
  template <class State, class... Arguments>
  State& shared(const Arguments&... arguments) {
    static const char kKey = 0;
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<void>& state = states_[&kKey];
    if (!state) state = std::make_shared<State>(arguments...);
    return *static_cast<State*>(state.get());
  }

 private:
  static Nanos first_of(std::atomic<Nanos>& time_ns, Nanos now_ns) {
    Nanos unset = 0;
    return time_ns.compare_exchange_strong(unset, now_ns) ? now_ns : unset;
  }

  alignas(kCacheLine) std::atomic<bool> stopping_ = false;
  std::atomic<bool> winding_down_ = false;
  std::atomic<Nanos> origin_ns_ = 0;
  std::atomic<Nanos> sending_origin_ns_ = 0;
  std::atomic<Nanos> warm_until_ns_ = 0;
  std::atomic<Nanos> duration_ns_ = 0;
  alignas(kCacheLine) std::mutex mutex_;
  std::condition_variable changed_;
  std::condition_variable started_;
  std::size_t ready_ = 0;
  std::size_t left_ = 0;
  Nanos start_ns_ = 0;
  std::map<const void*, std::shared_ptr<void>> states_;
};

// A front tier's way to its backend, whatever the engine and transport of that hop.
class Backend {
 public:
  virtual ~Backend() = default;
  // Makes one page's calls, one after the other.
  virtual void call(bool measured) = 0;
  // The calls are unmeasured again, until one is measured.
  virtual void begin_turn() = 0;
  virtual void end_turn(bool had_slice) = 0;
  virtual void finish() = 0;
};

class Transport;

struct Task {
  const Spec& spec;
  const Hop& hop;
  ThreadGroup& group;
  Counters& counters;
  std::uint32_t thread = 0;  // workers are numbered after the threads
  std::vector<Flow*> flows;
  Transport* transport = nullptr;
  std::function<std::unique_ptr<Backend>()> make_backend;
  // All threads have the same `flows`. The engine lends a stream to one of them at a time, between two reaps.
  bool shared_flows = false;

  [[nodiscard]] const Settings& settings() const { return hop.settings; }
  [[nodiscard]] Nanos duration_ns() const { return group.duration_ns(settings()); }

  // This thread's part of something that the threads divide.
  [[nodiscard]] std::uint64_t share_of(std::uint64_t total) const {
    return (total / settings().threads) + (thread < total % settings().threads ? 1 : 0);
  }
  // `count` is for each sender, also where a receiver streams back to several.
  [[nodiscard]] std::uint64_t quota() const {
    const std::uint64_t count = settings().count * (hop.connects ? 1 : hop.senders);
    return count == 0 ? std::numeric_limits<std::uint64_t>::max() : share_of(count);
  }
  [[nodiscard]] std::uint64_t seed() const { return spec.seed + (std::uint64_t{hop.index} << 16) + thread; }

  [[nodiscard]] EngineSetup engine_setup(std::size_t send_bytes, std::size_t receive_bytes) const {
    constexpr std::size_t kMostBytes = std::size_t{1} << 30;
    throw_if(send_bytes > kMostBytes, "send_memory");
    return {.settings = &settings(),
            .flows = flows,
            .send_bytes = send_bytes,
            .receive_bytes = static_cast<std::uint32_t>(receive_bytes),
            .task = this};
  }

  // Opens this thread's CPU window and time series.
  void begin_measuring(Nanos now_ns) const {
    constexpr Nanos kIntervals = 100;
    counters.cpu.busy();
    counters.series.begin(group.origin(now_ns), std::max(duration_ns() / kIntervals, kMillisecond));
  }

  // Ends a sender's turn. False if no other follows.
  template <class Tell>
  [[nodiscard]] bool pause(Nanos end_ns, Tell tell_receiver) const {
    counters.cpu.suspend();
    Output& output = counters.output;
    if (output.first_warm < 0) {
      output.first_warm = static_cast<std::int64_t>(output.warm);
      output.first_turn = static_cast<std::int64_t>(output.warm + output.sent);
    }
    return group.turns.pause(end_ns, settings().count == 0 ? duration_ns() : kForever, tell_receiver);
  }

  // For a receiver of one-way traffic that has found nothing. One that polls sleeps until the next turn.
  void rest_between_turns() const {
    if (!group.turns.resting()) return;
    counters.cpu.suspend();
    group.turns.rest();
  }

  // A limit that the user did not set also allows for TCP's timeouts. They grow with the round trip, and the
  // last flows of a drain may have been backing off for as long as the trial has lasted.
  [[nodiscard]] bool stalled(StallWatch& watch, Nanos now_ns, Nanos received_ns,
                             bool draining = false) const {
    constexpr Nanos kRoundTrips = 10;
    constexpr Nanos kLongestBackoff = 130 * kSecond;
    const bool silent = watch.stalled(now_ns, received_ns, [&] {
      std::uint64_t sum = 0;
      for (const Flow* flow : flows) sum += send_progress(flow->socket);
      return sum;
    });
    if (!silent || !settings().auto_stall_timeout || settings().datagrams()) return silent;
    const Nanos lasted_ns = draining ? received_ns - group.start_ns() : 0;
    return now_ns - received_ns >
           std::min(std::max(kRoundTrips * PathDelay::of(flows).srtt_ns, 2 * lasted_ns), kLongestBackoff);
  }

  // `waiting` flows are owed a reply. Where the others have had all of theirs, the error says so.
  [[noreturn]] void fail_stalled(std::size_t waiting = 0) const {
    throw_if(waiting > 0 && waiting < flows.size(), "flows_stalled",
             settings().stall_timeout_ns / kMillisecond, waiting, flows.size());
    throw_error("stalled", settings().stall_timeout_ns / kMillisecond);
  }
};

using Loop = void (*)(const Task&);

// The longest that a thread with a deadline of its own sleeps at a time.
constexpr Nanos kTick = 100 * kMillisecond;

// How many messages of a stream one post or one receive holds, when up to `wanted` may be waiting.
inline std::uint32_t messages_at_once(std::uint32_t size, std::size_t wanted, std::size_t flows) {
  const std::size_t bytes = std::min<std::size_t>(64 << 10, (8 << 20) / flows);
  return std::clamp<std::size_t>(bytes / size, 1, wanted);
}

inline std::size_t stream_receive_bytes(std::uint32_t size, std::size_t wanted) {
  return std::min<std::size_t>(std::size_t{size} * wanted, std::max(64U << 10, std::min(size, 256U << 10)));
}

}  // namespace socklab
