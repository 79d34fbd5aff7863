// The loading phase. It is a trial of its own in small, whose connections are closed and whose counts are
// dropped before the measured flows are opened. So it is in no figure, whatever the workload.
#pragma once

#include "agent/hops.hpp"

namespace socklab {

// Calls `note_progress()` about once a second while it goes on. The loop itself gives up on a stall.
template <class Note>
void run_loading(const Spec& spec, Note note_progress) {
  Hops hops(spec, Part());
  hops.connect();
  ThreadGroup group;
  Counters counters;
  const Task task = hops.task_for(0, group, counters, counters);
  group.turns.join();
  group.start();

  std::mutex mutex;
  std::condition_variable changed;
  bool ended = false;
  std::exception_ptr failure;
  const std::jthread loader([&] {
    try {
      hops.loop()(task);
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    const std::scoped_lock lock(mutex);
    ended = true;
    changed.notify_all();
  });
  std::unique_lock lock(mutex);
  while (!changed.wait_for(lock, std::chrono::seconds(1), [&] { return ended; })) note_progress();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace socklab
