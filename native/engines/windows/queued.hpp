// The `iocp` and `rio` engines, which differ only in their Queue. One dequeue takes up to `batch` results.
//
// Receives are posted ahead, lent to the workload when they finish, and posted again by the next reap.
// With `shared_flows` all threads dequeue from one queue. A datagram then belongs to whoever dequeued it.
// A stream is held by that thread until its next reap, and what others dequeue for it meanwhile waits there.
//
// RIO sends copies. Over TCP, a post is therefore done at once if the flow's window has room for another.
#pragma once

#include "engines/windows/queue_buffers.hpp"

namespace socklab {

class QueuedEngine {
 public:
  explicit QueuedEngine(const EngineSetup& setup);

  std::byte* send_memory() { return buffers_.pooled() ? own_memory_.data() : buffers_.send_memory(); }
  Posted send(std::uint32_t flow, std::span<const Buffer> buffers);
  void flush() {}
  std::span<const Completion> reap(Nanos max_wait_ns);
  Posted drain(std::uint32_t flow);
  void finish(std::uint32_t flow) { setup_.flows[flow]->socket.finish_sending(); }
  void report(EngineReport& report);

 private:
  bool send_from_pool(std::span<const Buffer> buffers);
  void post(std::span<const Buffer> buffers);
  bool collect(std::size_t count);
  bool hold(Operation& operation);
  void release_streams();
  void take(Operation& operation);
  void on_send(Operation& send);
  void on_datagram(Operation& receive);
  void on_stream(Operation& receive);

  EngineSetup setup_;
  WaitPolicy policy_;
  bool datagrams_;
  bool holds_;  // streams are shared
  std::uint32_t most_sending_ = 0;
  QueueBuffers& buffers_;
  os::Memory own_memory_;
  std::vector<Operation*> posting_;
  std::vector<Operation*> dequeued_;
  std::vector<Operation*> in_use_;
  std::vector<std::uint32_t> held_;
  std::span<const Buffer> blocked_post_;  // a post that found the pool empty
  Completions done_;
};

static_assert(Engine<QueuedEngine>);

}  // namespace socklab
