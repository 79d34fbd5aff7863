// The receiving side of `flood`. Every server design is this loop under other settings: `threads` and
// `reuseport` decide the sockets, `batch` and the engine the dequeue, `wake_threshold` who is awake, and
// `workers` who does the accounting.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>

#include "engines/ring_buffer.hpp"
#include "measure/sequence.hpp"
#include "workloads/arrival_clock.hpp"
#include "workloads/message.hpp"

namespace socklab {

// The accounting of a flood at its receiver: what arrived, how often, in what order and how evenly.

// One window for each flow of each sender, 16 MiB in all at most. Threads share them, because any
// thread may get any copy of a datagram.
struct FloodWindows {
  explicit FloodWindows(const Hop& hop) {
    const Settings& settings = hop.settings;
    const std::size_t flows = std::size_t{hop.senders} * settings.flows;
    const std::size_t span = std::clamp<std::size_t>(std::bit_floor((1U << 26) / flows), 256, 1 << 21) - 32;
    const bool shared = settings.workers > 1 || (settings.threads > 1 && !settings.reuseport);
    for (std::size_t flow = 0; flow < flows; ++flow) windows.emplace_back(span, shared);
  }
  std::vector<SequenceWindow> windows;
};

class FloodCounter {
 public:
  explicit FloodCounter(const Task& task) : task_(task), sources_(windows_.size()) {
    counters_.peers.resize(task.hop.senders);
    for (Delivery& peer : counters_.peers) {
      if (task.spec.shared_clock) peer.delay.enable();
    }
  }
  FloodCounter(const FloodCounter&) = delete;
  FloodCounter& operator=(const FloodCounter&) = delete;

  ~FloodCounter() {
    for (std::size_t i = 0; i < sources_.size(); ++i) {
      sources_[i].jitter.add_to(counters_.peers[i / task_.settings().flows].jitter);
    }
  }

  // Takes one buffer: a datagram, or several of `segment` bytes. Returns how many were measured ones.
  // Every header is read; datagrams that follow on from each other are then recorded as one run.
  std::uint32_t take(std::span<const std::byte> bytes, std::size_t segment, Nanos now_ns) {
    std::uint32_t measured = 0;
    const std::size_t step = segment != 0 ? segment : bytes.size();
    do {
      const auto first =
          read_datagram<TimedHeader>(format_, task_.hop.token, bytes.first(std::min(step, bytes.size())));
      bytes = bytes.subspan(std::min(step, bytes.size()));
      if (!first || first->sender >= counters_.peers.size() || first->flow >= task_.settings().flows ||
          !first->plausible()) [[unlikely]] {
        ++counters_.strays;
        continue;
      }
      std::uint32_t count = 1;
      for (TimedHeader next = *first; bytes.size() >= step; bytes = bytes.subspan(step), ++count) {
        ++next.sequence;
        if (load<TimedHeader>(bytes.data()) != next) break;
        format_.check(next.sequence, sizeof next, bytes.subspan(sizeof next, step - sizeof next));
      }
      record(*first, count, now_ns);
      measured += first->measured() ? count : 0;
    } while (!bytes.empty());
    return measured;
  }

 private:
  // Order and jitter are judged within what this thread sees: between threads there is no order to see.
  struct Source {
    Jitter jitter;
    std::uint64_t next = 0;  // one past the highest
  };

  void note_arrival(Nanos now_ns) {
    if (counters_.first_arrival_ns.get() == 0) counters_.first_arrival_ns.add(now_ns);
  }

  void record(const TimedHeader& header, std::uint32_t count, Nanos now_ns) {
    const std::size_t index = (std::size_t{header.sender} * task_.settings().flows) + header.flow;
    const SequenceWindow::Marked marked = windows_[index].mark(header.sequence, count);
    const Nanos work_ns = task_.settings().work_ns * marked.fresh;
    clock_.note_read(now_ns);
    if (!header.measured()) {
      note_arrival(now_ns);
      clock_.work(work_ns);
      if (counters_.cpu.counting()) counters_.warm_handled += marked.fresh;
      if (Delivery& peer = counters_.peers[header.sender]; clock_.advance(false) && peer.received > 0)
        peer.warm_bytes += std::uint64_t{marked.fresh} * format_.size();
      counters_.warm_received.add(marked.fresh);
      return;
    }
    if (!counters_.cpu.opened()) [[unlikely]] {
      note_arrival(now_ns);
      clock_.advance(true);
      task_.begin_measuring(now_ns - counters_.paused_ns);
    }
    counters_.cpu.busy();
    Delivery& peer = counters_.peers[header.sender];
    peer.duplicates += marked.duplicates;
    peer.late += marked.expired;
    if (marked.fresh == 0) return;

    Source& source = sources_[index];
    if (header.sequence < source.next) [[unlikely]] {
      peer.reordered += std::min<std::uint64_t>(marked.fresh, source.next - header.sequence);
    }
    source.next = std::max(source.next, header.sequence + count);
    const Nanos delay_ns = now_ns - header.sent_ns;  // plus the clocks' offset
    source.jitter.add(delay_ns, marked.fresh);
    if (task_.spec.shared_clock) peer.delay.record(std::max<Nanos>(delay_ns, 0), marked.fresh);

    clock_.work(work_ns);
    clock_.advance(true);
    peer.received += marked.fresh;
    peer.last_sent_ns = std::max(peer.last_sent_ns, header.sent_ns);
    peer.arrive(clock_.now_ns(), std::uint64_t{marked.fresh} * format_.size());
    counters_.series.at(clock_.now_ns()).messages += marked.fresh;
    counters_.progress.add(marked.fresh);
  }

  const Task& task_;
  Counters& counters_ = task_.counters;
  Format format_{task_.settings().size, task_.settings().verify};
  std::vector<SequenceWindow>& windows_ = task_.group.shared<FloodWindows>(task_.hop).windows;
  std::vector<Source> sources_;
  ArrivalClock clock_{task_};
};

// `workers`: a thread that only reads, and copies datagrams into the queues of threads that only work.
struct WorkerQueues {
  struct Queue {
    explicit Queue(RingBuffer::Shape of) : shape(of), memory(of.bytes()) {}
    RingBuffer::Shape shape;
    os::Memory memory;
    Wakeup work;
  };

  explicit WorkerQueues(const Settings& settings) : room(settings.threads) {
    for (std::uint32_t i = 0; i < settings.workers; ++i) {
      queues.emplace_back(RingBuffer::Shape::of(settings.size + 1, 1 << 20));
    }
  }
  std::deque<Queue> queues;  // worker w is fed by thread w % threads
  std::vector<Wakeup> room;  // one for each of those threads
};

// Sleeps until `found()`, unless the trial is stopping.
template <class Found>
void sleep_until(Wakeup& wakeup, const ThreadGroup& group, Found found) {
  while (!found() && !group.stopping()) {
    wakeup.prepare_to_sleep();
    std::atomic<std::uint32_t>* const word = wakeup.word();
    if (!found()) os::sleep_on({&word, 1}, kTick);
    wakeup.cancel_sleep();
  }
}

// The reading thread's end. With every queue full it waits, and the socket's buffer overflows instead.
class Dispatcher {
 public:
  explicit Dispatcher(const Task& task) : task_(task) {
    for (std::size_t w = task.thread; w < shared_.queues.size(); w += task.settings().threads) {
      WorkerQueues::Queue& queue = shared_.queues[w];
      targets_.push_back({RingBuffer(queue.memory.data(), queue.shape), &queue.work});
    }
    throw_if(targets_.empty(), "reader_without_worker");
  }

  // As FloodCounter::take.
  std::uint32_t take(std::span<const std::byte> bytes, std::size_t segment, Nanos now_ns) {
    clock_.note_read(now_ns);
    std::uint32_t measured = 0;
    do {
      const auto datagram = bytes.first(segment != 0 ? std::min(segment, bytes.size()) : bytes.size());
      bytes = bytes.subspan(datagram.size());
      if (!targets_[turn_].ring.has_room() && !find_room()) break;
      targets_[turn_].ring.push(datagram.first(std::min<std::size_t>(datagram.size(), size_ + 1)));
      if (datagram.size() != size_) continue;
      const auto header = load<Header>(datagram.data());
      measured += header.token == task_.hop.token && header.measured() ? 1 : 0;
    } while (!bytes.empty());
    if (measured > 0) task_.counters.cpu.busy();
    return measured;
  }

  // Wakes the worker that was being fed, and turns to the next.
  void next_worker() {
    targets_[turn_].wakeup->wake();
    turn_ = turn_ + 1 < targets_.size() ? turn_ + 1 : 0;
  }

 private:
  struct Target {
    RingBuffer ring;
    Wakeup* wakeup;
  };

  bool find_room() {
    sleep_until(shared_.room[task_.thread], task_.group, [&] {
      for (std::size_t tries = 0; tries < targets_.size() && !targets_[turn_].ring.has_room(); ++tries)
        next_worker();
      return targets_[turn_].ring.has_room();
    });
    return targets_[turn_].ring.has_room();
  }

  const Task& task_;
  WorkerQueues& shared_ = task_.group.shared<WorkerQueues>(task_.settings());
  std::size_t size_ = task_.settings().size;
  std::vector<Target> targets_;
  std::size_t turn_ = 0;
  ArrivalClock clock_{task_};
};

inline void run_worker(const Task& task) {
  constexpr std::uint32_t kBetweenRings = 32;
  const Settings& settings = task.settings();
  const std::uint32_t worker = task.thread - settings.threads;
  auto& shared = task.group.shared<WorkerQueues>(settings);
  WorkerQueues::Queue& queue = shared.queues[worker];
  RingBuffer ring(queue.memory.data(), queue.shape);
  FloodCounter counter(task);
  task.group.await_start();
  while (!task.group.stopping()) {
    sleep_until(queue.work, task.group, [&] { return ring.peek().has_value(); });
    for (std::uint32_t taken = 0; taken < kBetweenRings && !task.group.stopping(); ++taken) {
      const auto datagram = ring.peek();
      if (!datagram) break;
      counter.take(*datagram, 0, os::now_ns());
      ring.pop();
    }
    shared.room[worker % settings.threads].wake();
  }
  task.counters.cpu.close();
}

// `wake_threshold`: as few threads as the load needs. One is always awake. It wakes another when a
// dequeue is large, and a thread that runs out of work goes to sleep unless it is the last.
class AwakeThreads {
 public:
  explicit AwakeThreads(std::uint32_t threads) : threads_(threads), awake_(threads) {}

  [[nodiscard]] bool several_awake() const { return awake_.load(std::memory_order_relaxed) > 1; }

  void wake_another() {
    if (awake_.load(std::memory_order_relaxed) == threads_) return;
    const std::scoped_lock lock(mutex_);
    if (awake_ == threads_) return;
    ++awake_;
    ++wakeups_;
    woken_.notify_one();
  }

  void sleep() {
    std::unique_lock lock(mutex_);
    if (awake_ == 1 || all_woken_) return;
    --awake_;
    woken_.wait(lock, [&] { return wakeups_ > 0 || all_woken_; });
    if (wakeups_ > 0) --wakeups_;
  }

  // Wakes every thread for good: an engine may hold datagrams for a thread that sleeps.
  void wake_all() {
    const std::scoped_lock lock(mutex_);
    all_woken_ = true;
    woken_.notify_all();
  }

 private:
  std::uint32_t threads_;
  std::atomic<std::uint32_t> awake_;
  std::mutex mutex_;
  std::condition_variable woken_;
  std::uint32_t wakeups_ = 0;
  bool all_woken_ = false;
};

// `Consumer` is a FloodCounter or a Dispatcher.
template <Engine E, class Consumer>
void run_flood_reader(const Task& task) {
  constexpr std::uint32_t kLargestJoined = 65535;
  const Settings& settings = task.settings();
  Counters& counters = task.counters;
  // One byte more than a datagram, so that a longer one shows.
  E engine(task.engine_setup(0, settings.gro ? kLargestJoined : settings.size + 1));
  Consumer consumer(task);
  AwakeThreads* awake =
      settings.wake_threshold > 0 ? &task.group.shared<AwakeThreads>(settings.threads) : nullptr;

  task.group.await_start();
  while (!task.group.stopping()) {
    const bool spare = awake != nullptr && awake->several_awake();
    const std::span<const Completion> completions = engine.reap(spare ? settings.spin_time_ns : kForever);
    if (completions.empty()) {
      counters.cpu.idle();
      if (spare) awake->sleep();
      task.rest_between_turns();
      continue;
    }
    const Nanos now_ns = os::now_ns();
    if (awake != nullptr) {
      std::size_t datagrams = 0;
      for (const Completion& done : completions)
        datagrams += done.segment != 0 ? done.size / done.segment : 1;
      if (datagrams >= settings.wake_threshold) awake->wake_another();
    }
    std::uint32_t measured = 0;
    for (const Completion& done : completions) {
      measured += consumer.take({done.data, done.size}, done.segment, now_ns);
      if (task.group.stopping()) break;
    }
    if constexpr (std::is_same_v<Consumer, Dispatcher>) consumer.next_worker();
    if (measured == 0) continue;
    if (counters.dequeues.count == 0) [[unlikely]]
      counters.drops_before = receive_drops(task.flows[0]->socket);
    counters.dequeues.add(measured);
  }
  counters.cpu.close();
  engine.report(counters.engine);
}

template <Engine E>
void run_flood_receiver(const Task& task) {
  if (task.thread >= task.settings().threads) return run_worker(task);
  (task.settings().workers > 0 ? run_flood_reader<E, Dispatcher> : run_flood_reader<E, FloodCounter>)(task);
}

}  // namespace socklab
