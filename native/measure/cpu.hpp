// CPU time: spending it on purpose, and measuring what a thread spent in the measured phase.
#pragma once

#include "platform/os.hpp"

namespace socklab {

// Stays busy for `work_ns`. Time off the CPU is no work done, so a long gap between readings is not counted.
inline void do_work(Nanos work_ns) {
  constexpr Nanos kLongestStep = 10 * kMicrosecond;
  if (work_ns <= 0) return;
  for (Nanos before_ns = os::now_ns(); work_ns > 0;) {
    const Nanos now_ns = os::now_ns();
    work_ns -= std::min(now_ns - before_ns, kLongestStep);
    before_ns = now_ns;
  }
}

// A receiver cannot know which message is the last, and may spin long after it. So the window closes
// whenever the thread has been idle for a moment, and opens further if more arrives.
class CpuWindow {
 public:
  // The time in which it was open in one slice, and the pauses before that.
  struct Span {
    Nanos begin_ns, end_ns, paused_ns;
  };

  // For a profile. Called before the thread starts, with its own count of the time between slices.
  void keep_spans(const Nanos& paused_ns) {
    constexpr std::size_t kUsualMost = 4096;
    paused_ns_ = &paused_ns;
    spans_.resize(kUsualMost);  // which touches the pages
    spans_.clear();
  }
  [[nodiscard]] std::span<const Span> spans() const { return spans_; }

  // The thread is handling measured messages.
  void busy() {
    if (state_ == State::kBusy) [[likely]]
      return;
    if (state_ == State::kUnopened) {
      begin_ = os::usage();
      begin_ns_ = os::now_ns();
      begin_span();
    } else if (state_ == State::kSuspended) {
      skip_pause();
      begin_span();
    }
    state_ = State::kBusy;
  }

  // The thread found nothing to do.
  void idle() {
    constexpr Nanos kMoment = kMillisecond;
    if (state_ == State::kBusy) {
      state_ = State::kIdle;
      idle_since_ns_ = os::now_ns();
    } else if (state_ == State::kIdle && os::now_ns() - idle_since_ns_ > kMoment) {
      close();
    }
  }

  void close() {
    if (state_ != State::kBusy && state_ != State::kIdle) return;
    end_ = os::usage();
    span_ns_ = os::now_ns() - begin_ns_;
    state_ = State::kClosed;
    if (paused_ns_ != nullptr) spans_.back() = {spans_.back().begin_ns, begin_ns_ + span_ns_, *paused_ns_};
  }

  // A slice has ended, at that time if the thread has slept since. What it spends until it is busy() again is
  // left out.
  void suspend(Nanos ended_ns = kForever) {
    close();
    if (state_ != State::kClosed) return;
    span_ns_ = std::clamp<Nanos>(ended_ns - begin_ns_, 0, span_ns_);
    state_ = State::kSuspended;
    if (paused_ns_ != nullptr) spans_.back().end_ns = std::max(spans_.back().begin_ns, begin_ns_ + span_ns_);
  }

  [[nodiscard]] bool opened() const { return state_ != State::kUnopened; }
  [[nodiscard]] bool counting() const { return opened() && state_ != State::kSuspended; }
  [[nodiscard]] const os::Usage& begin() const { return begin_; }
  [[nodiscard]] const os::Usage& end() const { return end_; }
  [[nodiscard]] Nanos span_ns() const { return span_ns_; }

 private:
  enum class State : std::uint8_t { kUnopened, kBusy, kIdle, kClosed, kSuspended };

  [[gnu::noinline]] void begin_span() {
    if (paused_ns_ != nullptr) spans_.push_back({begin_ns_ + span_ns_, begin_ns_ + span_ns_, *paused_ns_});
  }

  [[gnu::noinline]] void skip_pause() {
    const os::Usage now = os::usage();
    begin_.thread_cpu_ns += now.thread_cpu_ns - end_.thread_cpu_ns;
    begin_.process_cpu_ns += now.process_cpu_ns - end_.process_cpu_ns;
    begin_.context_switches += now.context_switches - end_.context_switches;
    begin_ns_ = os::now_ns() - span_ns_;
  }

  State state_ = State::kUnopened;
  Nanos idle_since_ns_ = 0;
  Nanos begin_ns_ = 0;
  Nanos span_ns_ = 0;
  os::Usage begin_;
  os::Usage end_;
  const Nanos* paused_ns_ = nullptr;
  std::vector<Span> spans_;
};

}  // namespace socklab
