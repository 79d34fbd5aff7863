// The `uring` engine.
//
// Files are registered. With `multishot`, one receive a flow stays armed and takes its buffers from a
// provided ring; it ends whenever that ring runs dry, and is armed again. Without, each flow has one buffer
// and a receive is posted for every completion. The buffers of a post on a stream are linked, since
// unlinked sends may overtake each other.
#pragma once

#include "engines/engine.hpp"
#include "engines/linux/gro.hpp"
#include "engines/linux/uring_queues.hpp"

namespace socklab {

class UringEngine {
 public:
  explicit UringEngine(const EngineSetup& setup);

  std::byte* send_memory() { return memory_.data(); }
  Posted send(std::uint32_t flow, std::span<const Buffer> buffers);
  void flush() { queues_.submit(); }
  std::span<const Completion> reap(Nanos patience_ns);
  void finish(std::uint32_t flow);
  void report(EngineReport& report);

 private:
  enum class Kind : std::uint8_t { kReceive, kSend };

  struct Message {
    msghdr header{};
    iovec vector{};
  };

  struct State {
    Remainder rest;
    std::uint32_t in_flight = 0;
    std::uint32_t posted_bytes = 0;
    std::uint32_t sent_bytes = 0;
    bool fed = false;  // its receive has had a buffer since it was armed
    Message receive;
    GroControl control{};
  };

  void register_memory();
  void provide_buffers();
  void recycle();
  void arm(std::uint32_t flow);
  void post(std::uint32_t flow);
  uring::Entry& entry_for(Kind kind, std::uint32_t flow, std::uint8_t opcode);
  bool collect();
  void on_receive(std::uint32_t flow, const uring::Result& result);
  void deliver(std::uint32_t flow, std::uint32_t slot, std::uint32_t size);
  void on_send(std::uint32_t flow, const uring::Result& result);
  [[nodiscard]] std::byte* slot_data(std::uint32_t slot) const {
    return slots_ + (std::size_t{slot} * stride_);
  }

  EngineSetup setup_;
  WaitPolicy policy_;
  bool datagrams_;
  bool polled_;  // receives do not wait, and are repeated
  bool multishot_;
  bool fixed_;  // registered buffers
  bool zerocopy_;
  bool gro_;
  bool envelopes_;        // receives are recvmsg, for a source or a GRO size
  std::uint32_t prefix_;  // bytes before the payload in a slot
  std::uint32_t stride_;
  std::uint32_t slot_count_;
  os::Memory memory_;  // what is sent, then the slots
  std::byte* slots_;
  os::Memory buffer_ring_;
  std::uint16_t ring_tail_ = 0;
  std::vector<State> states_;
  std::vector<Message> addressed_;   // max_buffers for each flow that sends to addresses
  std::vector<Address> sources_;     // one a slot
  std::vector<std::uint16_t> lent_;  // slots that the workload holds until the next reap
  std::vector<std::uint32_t> unarmed_;
  std::uint32_t hungry_ = 0;        // at its front: flows whose receive has just ended without a buffer
  std::uint32_t prompt_sends_ = 0;  // posted since the last wait, and sure to finish at once
  std::uint64_t rearms_ = 0;
  std::uint64_t notifications_due_ = 0;
  std::uint64_t notified_ = 0;
  std::uint64_t copied_ = 0;
  Completions done_;
  uring::Queues queues_;  // last, so that it is closed before the memory that it uses
};

static_assert(Engine<UringEngine>);

}  // namespace socklab
