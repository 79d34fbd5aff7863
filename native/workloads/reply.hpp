// The server of every round-trip workload, and with a backend the front tier of `tiered`.
#pragma once

#include "workloads/message.hpp"
#include "workloads/task.hpp"

namespace socklab {

// What serving a request costs, apart from the transport.
class RequestHandler {
 public:
  explicit RequestHandler(const Task& task)
      : request(task.settings().size, task.settings().verify),
        reply(task.settings().response_size, task.settings().verify),
        counters_(task.counters),
        turns_(task.group.turns),
        polls_(task.settings().polls()),
        work_ns_(task.settings().work_ns),
        backend_(task.make_backend ? task.make_backend() : nullptr),
        slow_(work_ns_ > 0 || backend_) {}

  // Requests take long enough that each reply should leave before the next is served.
  [[nodiscard]] bool slow() const { return slow_; }

  void serve(const Header& header) {
    if (header.measured()) [[likely]] {
      ++counters_.answered;
    } else if (!note_unmeasured(header)) {
      return;
    }
    if (!slow_) return;
    if (header.measured()) counters_.cpu.busy();
    do_work(work_ns_);
    if (backend_) backend_->call(header.measured());
  }

  // After the replies have left, so that the bookkeeping is in no round trip.
  void account(std::uint64_t requests) {
    if (requests == 0) {
      counters_.cpu.idle();
      return;
    }
    counters_.progress.add(requests);
    if (counters_.answered == answered_) return;
    counters_.dequeues.add(counters_.answered - std::exchange(answered_, counters_.answered));
    counters_.cpu.busy();
  }

  // Whether the turn has ended for a thread that polls. It then finishes its sends, and calls rest().
  [[nodiscard]] bool resting() const { return turns_.resting(); }
  void rest() {
    counters_.cpu.suspend();
    turns_.rest();
  }

  void finish() {
    counters_.cpu.close();
    if (backend_) backend_->finish();
  }

  const Format request;
  const Format reply;

 private:
  // False for the last request of a turn, which takes no work.
  [[gnu::noinline]] bool note_unmeasured(const Header& header) {
    if ((header.flags & Header::kEndsTurn) != 0) {
      const bool had_slice = (header.flags & Header::kEndsSlice) != 0;
      counters_.cpu.suspend();
      turns_.close(had_slice, polls_);
      if (backend_) backend_->end_turn(had_slice);
      return false;
    }
    // Only one thread saw the last turn end. The others have slept since.
    if (const std::uint64_t turn = turns_.open(); std::exchange(turn_, turn) != turn) {
      counters_.cpu.suspend();
      answered_before_turn_ = counters_.answered;
      if (backend_) backend_->begin_turn();
    }
    if (counters_.answered > answered_before_turn_) ++counters_.warm_handled;
    return true;
  }

  Counters& counters_;
  Turns& turns_;
  bool polls_;
  Nanos work_ns_;
  std::unique_ptr<Backend> backend_;
  bool slow_;
  std::uint64_t answered_ = 0;
  std::uint64_t answered_before_turn_ = 0;
  std::uint64_t turn_ = 1;
};

// How many requests of one flow may be waiting at once.
inline std::size_t pipelined(const Settings& settings) {
  return settings.traits.open_loop ? 1024 : settings.depth;
}

constexpr std::uint64_t kNoSequence = std::numeric_limits<std::uint64_t>::max();

// Requests on a stream come in order, so the replies owed are a range of sequence numbers and need no
// queue. The loop can therefore always go on reading, and two ends that both write cannot deadlock.
template <Engine E>
void run_stream_replies(const Task& task) {
  struct FlowState {
    Header next;  // of the next reply
    std::uint64_t served = kFirstSequence;
    std::uint64_t first_measured = kNoSequence;  // of this turn
    std::byte* out = nullptr;
    Buffer buffer;
    bool busy = false;
    Framer framer;
  };
  RequestHandler handler(task);
  const std::uint32_t size = handler.reply.size();
  const std::size_t waiting = pipelined(task.settings());
  const std::uint32_t at_once = messages_at_once(size, waiting, task.flows.size());
  const std::size_t stride = round_up(std::size_t{at_once} * size, kCacheLine);
  EngineSetup setup =
      task.engine_setup(task.flows.size() * stride, stream_receive_bytes(handler.request.size(), waiting));
  setup.lockstep = waiting == 1;
  E engine(setup);
  std::vector<FlowState> own(task.shared_flows ? 0 : task.flows.size());
  const std::span<FlowState> states =
      task.shared_flows ? task.group.shared<std::vector<FlowState>>(task.flows.size()) : own;
  for (std::size_t i = 0; i < states.size() && (!task.shared_flows || task.thread == 0); ++i) {
    states[i].next = {task.hop.token, task.flows[i]->id, task.flows[i]->sender, Header::kReply,
                      kFirstSequence};
    states[i].buffer.data = states[i].out = engine.send_memory() + (i * stride);
  }

  const auto answer = [&](std::uint32_t flow, FlowState& state) {
    while (!state.busy && state.next.sequence < state.served) {
      const auto count =
          static_cast<std::uint32_t>(std::min<std::uint64_t>(state.served - state.next.sequence, at_once));
      for (std::uint32_t i = 0; i < count; ++i, ++state.next.sequence) {
        if (state.next.sequence == state.first_measured) [[unlikely]]
          state.next.flags |= Header::kMeasured;
        handler.reply.write(state.out + (std::size_t{i} * size), state.next);
      }
      state.buffer.size = count * size;
      state.busy = !engine.send(flow, {&state.buffer, 1}).done;
    }
  };

  task.group.await_start();
  for (std::size_t open = states.size(); open > 0 && !task.group.stopping();) {
    std::uint64_t requests = 0;
    for (const Completion& done : engine.reap(kForever)) {
      FlowState& state = states[done.flow];
      if (done.event == Event::kReceived) [[likely]] {
        state.framer.feed(handler.request, {done.data, done.size}, [&](const Header& header) {
          if (header.sequence != state.served || header.token != state.next.token) [[unlikely]]
            throw_error("out_of_order");
          if (header.measured()) [[likely]] {
            state.first_measured = std::min(state.first_measured, header.sequence);
          } else {  // every earlier slice has been answered
            state.first_measured = kNoSequence;
            state.next.flags = Header::kReply;
          }
          handler.serve(header);
          ++state.served;
          ++requests;
          if (!handler.slow()) return;
          answer(done.flow, state);
          engine.flush();
        });
      } else if (done.event == Event::kSent) {
        state.busy = false;
      } else {
        --open;
      }
      answer(done.flow, state);
    }
    handler.account(requests);
    if (handler.resting() && std::ranges::none_of(states, &FlowState::busy)) [[unlikely]]
      handler.rest();
  }
  handler.finish();
  engine.report(task.counters.engine);
}

// A thread has one datagram socket, which other threads may share. Replies wait in a queue while a post is
// under way; one that finds the queue full is refused, and the client sees it as lost.
template <Engine E>
void run_datagram_replies(const Task& task) {
  struct PendingReply {
    Header header;
    Address to;
  };
  constexpr std::size_t kQueue = 4096;
  const Settings& settings = task.settings();
  RequestHandler handler(task);
  const std::uint32_t size = handler.reply.size();
  const std::uint32_t at_once = std::max(settings.batch, std::clamp((1U << 20) / size, 1U, 256U));
  EngineSetup setup = task.engine_setup(std::size_t{at_once} * size, handler.request.size() + 1);
  setup.max_buffers = at_once;
  setup.sources = true;
  setup.lockstep = !settings.traits.open_loop && settings.flows * task.hop.senders == 1 && !handler.slow();
  E engine(setup);
  std::vector<PendingReply> queue(kQueue);
  std::vector<Address> addresses(at_once);
  std::vector<Buffer> buffers(at_once);
  std::size_t head = 0;
  std::size_t tail = 0;
  bool busy = false;

  const auto answer = [&] {
    while (!busy && head != tail) {
      const std::size_t count = std::min<std::size_t>(tail - head, at_once);
      for (std::size_t i = 0; i < count; ++i, ++head) {
        std::byte* out = engine.send_memory() + (i * size);
        handler.reply.write(out, queue[head % kQueue].header);
        addresses[i] = queue[head % kQueue].to;
        buffers[i] = {out, size, &addresses[i]};
      }
      if (head == tail) head = tail = 0;  // stays on the cache lines that it has
      busy = !engine.send(0, {buffers.data(), count}).done;
    }
  };

  task.group.await_start();
  while (!task.group.stopping()) {
    std::uint64_t requests = 0;
    for (const Completion& done : engine.reap(kForever)) {
      if (done.event != Event::kReceived) {
        busy = false;
        continue;
      }
      const auto header = read_datagram(handler.request, task.hop.token, {done.data, done.size});
      if (!header || header->reply()) [[unlikely]] {
        ++task.counters.strays;
      } else if (tail - head == kQueue) [[unlikely]] {
        task.counters.output.refused += header->measured() ? 1 : 0;
      } else {
        handler.serve(*header);
        queue[tail++ % kQueue] = {header->reply_from(task.hop.index), *done.from};
        ++requests;
        if (!handler.slow()) continue;
        answer();
        engine.flush();
      }
    }
    answer();
    handler.account(requests);
    if (handler.resting() && !busy) [[unlikely]]
      handler.rest();
  }
  handler.finish();
  engine.report(task.counters.engine);
}

template <Engine E>
void run_replies(const Task& task) {
  (task.settings().datagrams() ? run_datagram_replies<E> : run_stream_replies<E>)(task);
}

}  // namespace socklab
