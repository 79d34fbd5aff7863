// A queue with all the operations and buffers of its flows: one thread's, or one that all threads share.
//
// It lasts as long as the process. Receives stay posted when the loop ends, and RIO gives their
// buffers back only when the socket closes.
#pragma once

#include <exception>

#include "engines/ring_buffer.hpp"
#include "engines/windows/queue.hpp"
#include "workloads/task.hpp"

namespace socklab {

// A slot is an Address, and on the next cache line its data: RIO wants both in registered memory.
constexpr std::size_t kSlotHead = kCacheLine;
static_assert(sizeof(Address) <= kSlotHead && sizeof(Address::bytes) >= sizeof(SOCKADDR_INET));

// For the slots of one direction, where their number is ours to pick.
constexpr std::size_t kBudget = 64 << 20;

// RIO has no socket buffers behind its requests: a send over TCP may finish only when it is acknowledged. So
// a flow keeps this many bytes posted, as a socket's buffer would hold them.
constexpr std::size_t kWindowBytes = 4 << 20;

inline bool keeps_window(const EngineSetup& setup) {
  return setup.settings->engine == "rio" && !setup.settings->datagrams() && !setup.lockstep;
}

inline std::size_t stride_for(std::size_t bytes) { return kSlotHead + round_up(bytes, kCacheLine); }

inline Address* address_in_slot(std::byte* data) { return reinterpret_cast<Address*>(data - kSlotHead); }

// How many slots of a flow hold a window, within the budget and the number of slots of a whole queue.
inline std::size_t slots_in_window(const EngineSetup& setup, std::size_t window_bytes,
                                   std::size_t slot_bytes) {
  constexpr std::size_t kMostSlots = 1024;
  const std::size_t affordable = std::min(kMostSlots, kBudget / stride_for(slot_bytes)) / setup.flows.size();
  return std::min(round_up(window_bytes, slot_bytes) / slot_bytes, affordable);
}

inline std::uint32_t receives_a_flow(const EngineSetup& setup) {
  const Settings& settings = *setup.settings;
  const std::size_t flows = setup.flows.size();
  if (settings.ring_buffers != 0) return std::max<std::size_t>(settings.ring_buffers / flows, 1);
  // The end of a stream that only sends asks for tiny receives, and needs no window of them.
  if (keeps_window(setup) && settings.traits.byte_stream && setup.receive_bytes > kCacheLine)
    return std::max<std::size_t>(slots_in_window(setup, kWindowBytes, setup.receive_bytes), 2);
  // A stream waits in the socket's buffer. RIO is given a second receive, for while the first is being read.
  if (!settings.datagrams()) return settings.engine == "rio" ? 2 : 1;
  if (settings.traits.one_way && setup.flows[0]->connects) return 1;
  constexpr std::size_t kFew = 4;
  if (setup.lockstep) return kFew;
  const std::size_t threads = setup.task->shared_flows ? settings.threads : 1;
  const std::size_t wanted = std::clamp<std::size_t>(2 * threads * settings.batch, 1024, 32768);
  return std::max(std::min(wanted, kBudget / stride_for(setup.receive_bytes)) / flows, kFew);
}

inline std::size_t largest_send(const EngineSetup& setup) {
  if (setup.send_bytes == 0) return 0;
  return setup.constant ? setup.settings->size : setup.send_bytes / (setup.flows.size() * setup.max_buffers);
}

inline QueueShape shape_for(const EngineSetup& setup, bool pooled) {
  const std::uint32_t receives = receives_a_flow(setup);
  std::size_t sends = setup.send_bytes == 0 ? 0 : setup.max_buffers;
  // A send's completion may lie behind one for every receive, and each of those is answered first.
  if (pooled && sends > 0)
    sends += std::min<std::size_t>(receives, kBudget / stride_for(largest_send(setup)));
  if (keeps_window(setup) && sends > 0) {
    const int asked = setup.settings->send_buffer;
    // By default, the next post never has to wait for the one before it.
    const std::size_t window = asked > 0 ? asked : std::max(kWindowBytes, 2 * sends * largest_send(setup));
    sends = std::max(sends, slots_in_window(setup, window, largest_send(setup)));
  }
  return {{setup.flows.begin(), setup.flows.end()},
          receives,
          static_cast<std::uint32_t>(sends),
          setup.task->shared_flows || setup.settings->reposter};
}

inline os::Memory slots_for(std::size_t count, std::size_t bytes) {
  constexpr std::size_t kMostBytes = std::size_t{1} << 30;
  throw_if(count * stride_for(bytes) > kMostBytes, "queue_memory");
  return os::Memory(count * stride_for(bytes));
}

class QueueBuffers {
 public:
  // What one flow has under way. On a shared stream it is its holder's alone, apart from what `lock` guards.
  struct alignas(kCacheLine) FlowState {
    std::span<Operation> receives;
    std::span<Operation> sends;
    std::uint32_t turn = 0;  // the receive that holds a stream's next bytes
    std::uint32_t sending = 0;
    std::uint32_t refused_bytes = 0;
    bool closed = false;
    // `sends` is a ring, of which `sending` are in flight. Without a window it holds one post.
    std::uint32_t oldest_send = 0;
    std::uint32_t awaited_room = 0;  // how many sends must be free for the `kSent` that is owed, or 0

    win32::Lock lock;
    const void* holder = nullptr;
    Operation* waiting = nullptr;  // dequeued by other threads, for the holder
  };

  explicit QueueBuffers(const EngineSetup& setup)
      : pooled_(setup.task->shared_flows && setup.settings->datagrams()),
        // While RIO sends from a registration, no part of it may be used for anything else. So each send
        // has a registration of its own.
        copies_(pooled_ || setup.settings->engine == "rio"),
        constant_(setup.constant),
        reposter_(setup.settings->reposter),
        send_slot_bytes_(largest_send(setup)),
        shape_(shape_for(setup, pooled_)),
        send_memory_(pooled_ ? 0 : setup.send_bytes),
        receive_slots_(slots_for(setup.flows.size() * shape_.receives, setup.receive_bytes)),
        send_slots_(slots_for(copies_ ? setup.flows.size() * shape_.sends : 0, send_slot_bytes_)),
        receives_(setup.flows.size() * shape_.receives),
        sends_(setup.flows.size() * shape_.sends),
        states_(setup.flows.size()),
        queue_(
            (setup.settings->engine == "rio" ? make_rio_queue : make_iocp_queue)(*setup.settings, shape_)) {
    for (std::size_t flow = 0; flow < states_.size(); ++flow) {
      states_[flow].receives = std::span(receives_).subspan(flow * shape_.receives, shape_.receives);
      states_[flow].sends = std::span(sends_).subspan(flow * shape_.sends, shape_.sends);
      states_[flow].lock.enable(setup.task->shared_flows);
    }
    pool_lock_.enable(pooled_);
    lay_out_sends();
    lay_out_receives(setup);
    if (reposter_) std::thread([this] { run_reposter(); }).detach();
  }

  Queue& queue() { return *queue_; }
  FlowState& flow_state(std::uint32_t flow) { return states_[flow]; }
  [[nodiscard]] std::byte* send_memory() const { return send_memory_.data(); }
  [[nodiscard]] std::size_t receive_count() const { return receives_.size(); }

  // Points a send at this buffer, or at a copy of it in the operation's own slot.
  void load(Operation& send, const Buffer& buffer) const {
    send.size = buffer.size;
    if (!copies_) {  // the system only reads them
      send.data = const_cast<std::byte*>(buffer.data);
      send.address = const_cast<Address*>(buffer.to);
      return;
    }
    throw_if(buffer.size > send_slot_bytes_, "buffer_over_slot");
    if (!constant_ || send.copy_of != buffer.data) std::memcpy(send.data, buffer.data, buffer.size);
    send.copy_of = buffer.data;
    send.address = buffer.to == nullptr ? nullptr : std::construct_at(address_in_slot(send.data), *buffer.to);
  }

  // Threads that share a datagram socket take their sends from one pool, since any may dequeue one.
  [[nodiscard]] bool pooled() const { return pooled_; }

  bool take_sends(std::span<Operation*> into) {
    const std::scoped_lock lock(pool_lock_);
    if (pool_.size() < into.size()) return false;
    std::ranges::copy(std::span(pool_).last(into.size()), into.begin());
    pool_.resize(pool_.size() - into.size());
    return true;
  }

  void return_send(Operation& send) {
    const std::scoped_lock lock(pool_lock_);
    pool_.push_back(&send);
  }

  // Posts these receives again, or passes them to the thread that does.
  void repost(std::span<Operation* const> receives) {
    if (!reposter_) {
      post_by_flow(receives);
      return;
    }
    if (reposter_failed_.load(std::memory_order_acquire)) std::rethrow_exception(reposter_failure_);
    for (std::size_t i = 1; i < receives.size(); ++i) receives[i - 1]->next = receives[i];
    Operation* top = returned_.load(std::memory_order_relaxed);
    do {
      receives.back()->next = top;
    } while (!returned_.compare_exchange_weak(top, receives.front()));
    reposter_wakeup_.wake();
  }

 private:
  void lay_out_receives(const EngineSetup& setup) {
    const std::size_t stride = stride_for(setup.receive_bytes);
    queue_->register_memory(receives_, {receive_slots_.data(), receive_slots_.size()});
    std::vector<Operation*> all;
    all.reserve(receives_.size());
    for (Operation& receive : receives_) {
      receive.flow = all.size() / shape_.receives;
      receive.data = receive_slots_.data() + (all.size() * stride) + kSlotHead;
      receive.size = setup.receive_bytes;
      if (setup.sources) receive.address = std::construct_at(address_in_slot(receive.data));
      all.push_back(&receive);
    }
    post_by_flow(all);
  }

  void lay_out_sends() {
    const std::size_t stride = stride_for(send_slot_bytes_);
    for (std::size_t i = 0; i < sends_.size(); ++i) {
      Operation& send = sends_[i];
      send.sends = true;
      send.flow = i / shape_.sends;
      if (pooled_) pool_.push_back(&send);
      if (!copies_) continue;
      std::byte* slot = send_slots_.data() + (i * stride);
      send.data = slot + kSlotHead;
      queue_->register_memory({&send, 1}, {slot, stride});
    }
  }

  void post_by_flow(std::span<Operation* const> receives) {
    while (!receives.empty()) {
      std::size_t count = 1;
      while (count < receives.size() && receives[count]->flow == receives[0]->flow) ++count;
      queue_->post(receives.first(count));
      receives = receives.subspan(count);
    }
  }

  // Takes all that has been returned in one exchange, so the I/O threads never wait for a request queue.
  void run_reposter() {
    std::vector<Operation*> receives;
    receives.reserve(receives_.size());
    try {
      while (true) {
        receives.clear();
        for (Operation* each = returned_.exchange(nullptr); each != nullptr; each = each->next)
          receives.push_back(each);
        post_by_flow(receives);
        if (!receives.empty()) continue;
        reposter_wakeup_.prepare_to_sleep();
        std::atomic<std::uint32_t>* const word = reposter_wakeup_.word();
        if (returned_.load() == nullptr) os::sleep_on({&word, 1}, kForever);
        reposter_wakeup_.cancel_sleep();
      }
    } catch (const std::exception&) {
      reposter_failure_ = std::current_exception();
      reposter_failed_.store(true, std::memory_order_release);
    }
  }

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
  std::vector<FlowState> states_;
  std::unique_ptr<Queue> queue_;

  alignas(kCacheLine) win32::Lock pool_lock_;
  std::vector<Operation*> pool_;

  alignas(kCacheLine) std::atomic<Operation*> returned_ = nullptr;  // a stack, for the reposter
  std::atomic<bool> reposter_failed_ = false;
  std::exception_ptr reposter_failure_;
  Wakeup reposter_wakeup_;
};

}  // namespace socklab
