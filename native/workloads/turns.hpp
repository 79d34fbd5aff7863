// An agent's turns in a trial that is measured in slices.
//
// In a turn, the sender warms up again, measures one slice, and waits for every reply. It then sends one more
// request, which tells the receiver that the turn has ended, reports to the controller, and sleeps. A
// receiver that blocks needs nothing else. One that polls sleeps too, until the controller gives it the next
// turn.
//
// Where nothing is answered, the controller passes on how much was sent, and waits until the receiver has had
// it all. It also announces each turn to the receiver.
#pragma once

#include <condition_variable>
#include <functional>
#include <optional>

#include "measure/host_load.hpp"
#include "measure/network_window.hpp"

namespace socklab {

struct Turn {
  Nanos slice_ns = kForever;  // with 0, the turn is only a warm-up
  Nanos warm_ns = 0;
  std::uint32_t warm_cycles = 0;  // of all the requests that the loop keeps in flight
  Nanos window_ns = 0;            // a turn without a slice counts its requests in windows of this length
  std::size_t windows = 0;
  Nanos begin_ns = 0;
  Nanos measured_ns = 0;  // in the slices before it
};

using Window = std::pair<Nanos, std::uint64_t>;  // its length, and its requests

struct TurnReport {
  Nanos turn_ns = 0;
  Nanos measured_ns = 0;        // in all slices so far
  bool confirmed = false;       // the receiver answered the last request
  std::vector<Window> windows;  // of one thread
};

class Turns {
 public:
  HostLoad host_load;
  NetworkWindow network;
  std::function<void(const TurnReport&)> on_pause;

  // For the controller's frames.

  // The first turn is under way from the start, and the end of its warm-up waits for this.
  void set_first_slice(Nanos slice_ns) {
    const std::scoped_lock lock(mutex_);
    turn_.slice_ns = slice_ns;
  }
  void give(const Turn& turn) {
    {
      const std::scoped_lock lock(mutex_);
      turn_ = turn;
      turn_.begin_ns = os::now_ns();
      turn_.measured_ns = measured_ns_;
      slice_begin_ns_ = 0;
      warmed_ = 0;
      ++given_;
      resting_ = false;
    }
    changed_.notify_all();
  }
  void stop() {
    const std::scoped_lock lock(mutex_);
    stopped_ = true;
    changed_.notify_all();
  }

  // For the threads of either role.

  void join() {
    const std::scoped_lock lock(mutex_);
    ++threads_;
  }
  void leave() {
    const std::scoped_lock lock(mutex_);
    --threads_;
    changed_.notify_all();
  }
  // The number of the turn that is under way, or 0 between two turns.
  [[nodiscard]] std::uint64_t current() const { return current_.load(std::memory_order_acquire); }
  // Returns that number, and first opens the turn if this is the first sign of it.
  std::uint64_t open() {
    if (const std::uint64_t number = current(); number != 0) return number;
    const std::scoped_lock lock(mutex_);
    if (current_ == 0) {
      host_load.open();
      current_ = ++opened_;
    }
    return current_;
  }
  // A duplicate of the last request changes nothing.
  void close(bool measured, bool rest) {
    const std::scoped_lock lock(mutex_);
    if (current_.exchange(0) == 0) return;
    host_load.close(measured);
    network.close();
    resting_ = rest;
  }
  [[nodiscard]] bool resting() const { return resting_.load(std::memory_order_relaxed); }
  void rest() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !resting_ || stopped_; });
  }

  // For a receiver of one-way traffic.

  // All of a turn's traffic is there, and the last that was timed came at `latest_ns`.
  void end_arrivals(Nanos latest_ns) {
    const std::scoped_lock lock(mutex_);
    if (slice_end_ns_ == 0) slice_end_ns_ = latest_ns;
  }
  // The time between the slices so far, once a slice has begun. The first thread to bring a `measured`
  // message begins it, as of `since_ns`.
  std::optional<Nanos> join_slice(bool measured, Nanos since_ns) {
    if (slice_end_ns_ != 0 && !measured) return std::nullopt;
    const std::scoped_lock lock(mutex_);
    if (current_ == 0) return std::nullopt;
    if (slice_end_ns_ != 0) paused_ns_ += since_ns - slice_end_ns_.exchange(0);
    return paused_ns_;
  }

  // For a sender's threads.

  [[nodiscard]] Turn turn() {
    const std::scoped_lock lock(mutex_);
    return turn_;
  }
  // Each thread counts itself once in a turn. All begin to measure when the last has warmed up.
  void note_warm() { ++warmed_; }
  [[nodiscard]] bool all_warm() const { return warmed_ >= threads_; }
  void note_windows(std::span<const Window> windows) {
    const std::scoped_lock lock(mutex_);
    windows_.assign(windows.begin(), windows.end());
  }
  // The first thread to ask says when the slice began.
  Nanos begin_slice(Nanos now_ns) {
    Nanos unset = 0;
    if (!slice_begin_ns_.compare_exchange_strong(unset, now_ns)) return unset;
    ++slices_;
    return now_ns;
  }
  [[nodiscard]] std::uint64_t slices() const { return slices_; }

  // For a thread whose slice ended at `end_ns`: sleeps until the next turn. False if there is none, because
  // the slices have added up to `duration_ns`, or the trial was stopped.
  //
  // The first thread to come waits for the others, and calls `tell_receiver(measured)`.
  template <class Tell>
  bool pause(Nanos end_ns, Nanos duration_ns, Tell tell_receiver) {
    std::unique_lock lock(mutex_);
    const std::uint64_t given = given_;
    slice_end_ns_ = std::max(slice_end_ns_.load(), end_ns);
    if (paused_++ > 0) {
      changed_.notify_all();
    } else {
      changed_.wait(lock, [&] { return paused_ >= threads_ || stopped_; });
      paused_ = 0;
      const bool measured = slice_begin_ns_ != 0;
      if (measured) measured_ns_ += slice_end_ns_ - slice_begin_ns_;
      if (stopped_ || measured_ns_ >= duration_ns) {
        stopped_ = true;
        changed_.notify_all();
        return false;
      }
      TurnReport report{slice_end_ns_ - turn_.begin_ns, measured_ns_, false, std::exchange(windows_, {})};
      lock.unlock();
      report.confirmed = tell_receiver(measured);
      close(measured, false);
      on_pause(report);
      lock.lock();
    }
    changed_.wait(lock, [&] { return given_ != given || stopped_; });
    if (stopped_) return false;
    lock.unlock();
    open();
    return true;
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  Turn turn_;
  std::vector<Window> windows_;
  bool stopped_ = false;
  std::uint64_t given_ = 0;
  std::uint64_t opened_ = 1;
  std::size_t paused_ = 0;
  std::atomic<Nanos> slice_end_ns_ = 0;
  Nanos paused_ns_ = 0;
  Nanos measured_ns_ = 0;
  std::atomic<bool> resting_ = false;
  std::atomic<std::uint64_t> current_ = 1;
  std::atomic<std::size_t> threads_ = 0;
  std::atomic<std::size_t> warmed_ = 0;
  std::atomic<Nanos> slice_begin_ns_ = 0;
  std::atomic<std::uint64_t> slices_ = 0;
};

}  // namespace socklab
