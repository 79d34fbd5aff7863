// `wake_threshold`: as few threads as the load needs. One is always on duty; it calls another when a
// dequeue is large, and a thread that runs out of work goes off duty unless it is the last.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>

namespace socklab {

class Crew {
 public:
  explicit Crew(std::uint32_t threads) : threads_(threads), on_duty_(threads) {}

  [[nodiscard]] bool several_on_duty() const { return on_duty_.load(std::memory_order_relaxed) > 1; }

  void call_another() {
    if (on_duty_.load(std::memory_order_relaxed) == threads_) return;
    const std::scoped_lock lock(mutex_);
    if (on_duty_ == threads_) return;
    ++on_duty_;
    ++calls_;
    called_.notify_one();
  }

  void rest() {
    std::unique_lock lock(mutex_);
    if (on_duty_ == 1 || dismissed_) return;
    --on_duty_;
    called_.wait(lock, [&] { return calls_ > 0 || dismissed_; });
    if (calls_ > 0) --calls_;
  }

  // Brings every thread back for good: an engine may hold datagrams for a thread that is off duty.
  void dismiss() {
    const std::scoped_lock lock(mutex_);
    dismissed_ = true;
    called_.notify_all();
  }

 private:
  std::uint32_t threads_;
  std::atomic<std::uint32_t> on_duty_;
  std::mutex mutex_;
  std::condition_variable called_;
  std::uint32_t calls_ = 0;
  bool dismissed_ = false;
};

}  // namespace socklab
