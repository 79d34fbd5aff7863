// A queue with all the operations and buffers of its flows: one thread's, or a whole team's.
//
// A station lasts as long as the process. Receives stay posted when the loop ends, and RIO gives their
// buffers back only when the socket closes.
#pragma once

#include <exception>

#include "engines/ring_buffer.hpp"
#include "engines/windows/queue.hpp"

namespace socklab {

class Station {
 public:
  // What one flow has under way. On a shared stream it is its holder's alone, apart from what `lock` guards.
  struct alignas(kCacheLine) Line {
    std::span<Operation> receives;
    std::span<Operation> sends;
    std::uint32_t turn = 0;  // the receive that holds a stream's next bytes
    std::uint32_t sending = 0;
    std::uint32_t refused_bytes = 0;
    bool closed = false;

    win32::Lock lock;
    const void* holder = nullptr;
    Operation* waiting = nullptr;  // dequeued by other threads, for the holder
  };

  explicit Station(const EngineSetup& setup);

  Queue& queue() { return *queue_; }
  Line& line(std::uint32_t flow) { return lines_[flow]; }
  [[nodiscard]] std::byte* send_memory() const { return send_memory_.data(); }
  [[nodiscard]] std::size_t receive_count() const { return receives_.size(); }

  // Points a send at this buffer, or at a copy of it in the operation's own slot.
  void load(Operation& send, const Buffer& buffer) const;

  // Threads that share a datagram socket draw their sends from one pool, since any of them may dequeue one.
  [[nodiscard]] bool pooled() const { return pooled_; }
  bool draw(std::span<Operation*> into);
  void give_back(Operation& send);

  // Posts these receives again, or passes them to the thread that does.
  void repost(std::span<Operation* const> receives);

 private:
  void lay_out_receives(const EngineSetup& setup);
  void lay_out_sends();
  void post_by_flow(std::span<Operation* const> receives);
  void run_reposter();

  bool pooled_;
  bool copies_;
  bool constant_;
  bool reposter_;
  std::size_t send_slot_bytes_;
  QueueShape shape_;
  os::Memory send_memory_;
  os::Memory receive_slots_;
  os::Memory send_slots_;
  std::vector<Operation> receives_;
  std::vector<Operation> sends_;
  std::vector<Line> lines_;
  std::unique_ptr<Queue> queue_;

  alignas(kCacheLine) win32::Lock pool_lock_;
  std::vector<Operation*> pool_;

  alignas(kCacheLine) std::atomic<Operation*> returned_ = nullptr;  // a stack, for the reposter
  std::atomic<bool> reposter_failed_ = false;
  std::exception_ptr reposter_failure_;
  Doorbell reposter_bell_;
};

}  // namespace socklab
