// `workers`: a thread that only reads, and copies datagrams into the queues of threads that only work.
#pragma once

#include <deque>

#include "engines/ring_buffer.hpp"
#include "workloads/ledger.hpp"

namespace socklab {

struct WorkerQueues {
  struct Queue {
    explicit Queue(RingBuffer::Shape of) : shape(of), memory(of.bytes()) {}
    RingBuffer::Shape shape;
    os::Memory memory;
    Doorbell work;
  };

  explicit WorkerQueues(const Settings& settings) : room(settings.threads) {
    for (std::uint32_t i = 0; i < settings.workers; ++i) {
      queues.emplace_back(RingBuffer::Shape::of(settings.size + 1, 1 << 20));
    }
  }
  std::deque<Queue> queues;    // worker w is fed by thread w % threads
  std::vector<Doorbell> room;  // one for each of those threads
};

// Sleeps until `found()`, unless the trial is stopping.
template <class Found>
void sleep_until(Doorbell& bell, const Team& team, Found found) {
  while (!found() && !team.stopping()) {
    bell.announce();
    std::atomic<std::uint32_t>* const word = bell.word();
    if (!found()) os::sleep_on({&word, 1}, kTick);
    bell.withdraw();
  }
}

// The reading thread's end. With every queue full it waits, and the socket's buffer overflows instead.
class Feeder {
 public:
  explicit Feeder(const Job& job)
      : job_(job), shared_(job.team.shared<WorkerQueues>(job.settings())), size_(job.settings().size) {
    for (std::size_t w = job.thread; w < shared_.queues.size(); w += job.settings().threads) {
      WorkerQueues::Queue& queue = shared_.queues[w];
      outlets_.push_back({RingBuffer(queue.memory.data(), queue.shape), &queue.work});
    }
    if (outlets_.empty())
      throw Unsupported("a reading thread has no worker", "set `workers` to at least `threads`");
  }

  // As Ledger::take.
  std::uint32_t take(std::span<const std::byte> bytes, std::size_t segment, Nanos /*now_ns*/) {
    std::uint32_t measured = 0;
    do {
      const auto datagram = bytes.first(segment != 0 ? std::min(segment, bytes.size()) : bytes.size());
      bytes = bytes.subspan(datagram.size());
      if (!outlets_[turn_].ring.has_room() && !find_room()) break;
      outlets_[turn_].ring.push(datagram.first(std::min<std::size_t>(datagram.size(), size_ + 1)));
      if (datagram.size() != size_) continue;
      const auto header = load<Header>(datagram.data());
      measured += header.token == job_.link.token && header.measured() ? 1 : 0;
    } while (!bytes.empty());
    if (measured > 0) job_.tally.cpu.busy();
    return measured;
  }

  // Wakes the worker that was being fed, and turns to the next.
  void pass_on() {
    outlets_[turn_].bell->ring();
    turn_ = turn_ + 1 < outlets_.size() ? turn_ + 1 : 0;
  }

 private:
  struct Outlet {
    RingBuffer ring;
    Doorbell* bell;
  };

  bool find_room() {
    sleep_until(shared_.room[job_.thread], job_.team, [&] {
      for (std::size_t tries = 0; tries < outlets_.size() && !outlets_[turn_].ring.has_room(); ++tries)
        pass_on();
      return outlets_[turn_].ring.has_room();
    });
    return outlets_[turn_].ring.has_room();
  }

  const Job& job_;
  WorkerQueues& shared_;
  std::size_t size_;
  std::vector<Outlet> outlets_;
  std::size_t turn_ = 0;
};

inline void run_worker(const Job& job) {
  constexpr std::uint32_t kBetweenRings = 32;
  const Settings& settings = job.settings();
  const std::uint32_t worker = job.thread - settings.threads;
  auto& shared = job.team.shared<WorkerQueues>(settings);
  WorkerQueues::Queue& queue = shared.queues[worker];
  RingBuffer ring(queue.memory.data(), queue.shape);
  Ledger ledger(job);
  job.team.await_start();
  while (!job.team.stopping()) {
    sleep_until(queue.work, job.team, [&] { return ring.peek().has_value(); });
    for (std::uint32_t taken = 0; taken < kBetweenRings && !job.team.stopping(); ++taken) {
      const auto datagram = ring.peek();
      if (!datagram) break;
      ledger.take(*datagram, 0, os::now_ns());
      ring.pop();
    }
    shared.room[worker % settings.threads].ring();
  }
  job.tally.cpu.close();
}

}  // namespace socklab
