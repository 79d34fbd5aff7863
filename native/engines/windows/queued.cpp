#include "engines/windows/queued.hpp"

#include <deque>

namespace socklab {
namespace {

// The buffers of threads that share nothing. The thread group keeps them, since they outlive their engines.
class PerThreadBuffers {
 public:
  QueueBuffers& add(const EngineSetup& setup) {
    const std::scoped_lock lock(mutex_);
    return all_.emplace_back(setup);
  }

 private:
  std::mutex mutex_;
  std::deque<QueueBuffers> all_;
};

// For a datagram, a reset stands for an ICMP error.
bool winsock_datagram_refused(int error) {
  return error == WSAECONNRESET || error == WSAENETRESET || datagram_refused(win32::to_errno(error));
}

// Done if that many of the flow's sends are free. Otherwise a `kSent` follows once they are.
Posted await_room(QueueBuffers::FlowState& state, std::size_t room) {
  const bool done = state.sends.size() - state.sending >= room;
  state.awaited_room = done ? 0 : room;
  return {done};
}

}  // namespace

QueuedEngine::QueuedEngine(const EngineSetup& setup)
    : setup_(setup),
      policy_(*setup.settings),
      datagrams_(setup.settings->datagrams()),
      holds_(setup.task->shared_flows && !datagrams_),
      buffers_(setup.task->shared_flows ? setup.task->group.shared<QueueBuffers>(setup)
                                        : setup.task->group.shared<PerThreadBuffers>().add(setup)),
      own_memory_(buffers_.pooled() ? setup.send_bytes : 0),
      posting_(setup.max_buffers),
      dequeued_(std::min<std::size_t>(setup.settings->batch, Queue::kMostDequeued)),
      done_(buffers_.receive_count() + setup.flows.size()) {
  in_use_.reserve(buffers_.receive_count());
  held_.reserve(holds_ ? setup.flows.size() : 0);
}

Posted QueuedEngine::send(std::uint32_t flow, std::span<const Buffer> buffers) {
  if (buffers_.pooled()) {
    if (send_from_pool(buffers)) return {true};
    blocked_post_ = buffers;
    return {false};
  }
  QueueBuffers::FlowState& state = buffers_.flow_state(flow);
  for (std::size_t i = 0; i < buffers.size(); ++i, ++state.sending)
    posting_[i] = &state.sends[(state.oldest_send + state.sending) % state.sends.size()];
  post(buffers);
  most_sending_ = std::max(most_sending_, state.sending);
  return await_room(state, setup_.max_buffers);
}

Posted QueuedEngine::drain(std::uint32_t flow) {
  QueueBuffers::FlowState& state = buffers_.flow_state(flow);
  return await_room(state, state.sends.size());
}

bool QueuedEngine::send_from_pool(std::span<const Buffer> buffers) {
  if (!buffers_.take_sends({posting_.data(), buffers.size()})) return false;
  post(buffers);
  return true;
}

void QueuedEngine::post(std::span<const Buffer> buffers) {
  for (std::size_t i = 0; i < buffers.size(); ++i) buffers_.load(*posting_[i], buffers[i]);
  buffers_.queue().post({posting_.data(), buffers.size()});
}

std::span<const Completion> QueuedEngine::reap(Nanos max_wait_ns) {
  done_.clear();
  if (!in_use_.empty()) buffers_.repost(in_use_);
  in_use_.clear();
  if (!held_.empty()) release_streams();
  if (!blocked_post_.empty()) {
    if (send_from_pool(blocked_post_)) {
      blocked_post_ = {};
      done_.sent(0);
    }
    max_wait_ns = 0;  // another thread may dequeue the sends that it waits for
  }
  // No thread sleeps while it holds a stream.
  if (done_.any() || !held_.empty()) return done_.all();
  Queue& queue = buffers_.queue();
  policy_.wait(
      max_wait_ns, [&] { return collect(queue.look(dequeued_)); },
      [&](Nanos sleep_ns) { collect(queue.sleep(dequeued_, sleep_ns)); });
  return done_.all();
}

bool QueuedEngine::collect(std::size_t count) {
  for (Operation* operation : std::span(dequeued_).first(count)) {
    if (!holds_ || hold(*operation)) take(*operation);
  }
  return done_.any() || !in_use_.empty() || !held_.empty();
}

// False if another thread holds the stream, and has been left the operation.
bool QueuedEngine::hold(Operation& operation) {
  QueueBuffers::FlowState& state = buffers_.flow_state(operation.flow);
  const std::scoped_lock lock(state.lock);
  if (state.holder == nullptr) {
    state.holder = this;
    held_.push_back(operation.flow);
  }
  if (state.holder == this) return true;
  operation.next = std::exchange(state.waiting, &operation);
  return false;
}

// Keeps only the streams for which something was left here.
void QueuedEngine::release_streams() {
  std::erase_if(held_, [&](std::uint32_t flow) {
    QueueBuffers::FlowState& state = buffers_.flow_state(flow);
    Operation* waiting = nullptr;
    {
      const std::scoped_lock lock(state.lock);
      waiting = std::exchange(state.waiting, nullptr);
      if (waiting == nullptr) state.holder = nullptr;
    }
    for (Operation* each = waiting; each != nullptr; each = each->next) take(*each);
    return waiting == nullptr;
  });
}

void QueuedEngine::take(Operation& operation) {
  if (operation.sends) {
    on_send(operation);
  } else if (datagrams_) {
    on_datagram(operation);
  } else {
    on_stream(operation);
  }
}

void QueuedEngine::on_send(Operation& send) {
  const bool refused = send.error != 0;
  if (refused && !(datagrams_ && winsock_datagram_refused(send.error))) win32::fail("send", send.error);
  throw_if(!refused && send.transferred != send.size, "short_send");
  if (buffers_.pooled()) {
    buffers_.return_send(send);
    return;
  }
  QueueBuffers::FlowState& state = buffers_.flow_state(send.flow);
  if (refused) state.refused_bytes += send.size;
  // Sends need not be dequeued in the order of their posts, but the ring frees them in it.
  send.finished = true;
  while (std::exchange(state.sends[state.oldest_send].finished, false)) {
    state.oldest_send = (state.oldest_send + 1) % state.sends.size();
    --state.sending;
  }
  if (state.awaited_room != 0 && await_room(state, state.awaited_room).done)
    done_.sent(send.flow, std::exchange(state.refused_bytes, 0));
}

void QueuedEngine::on_datagram(Operation& receive) {
  in_use_.push_back(&receive);
  if (receive.error == 0 || receive.error == WSAEMSGSIZE) {
    done_.received(receive.flow, receive.data, receive.error == 0 ? receive.transferred : receive.size,
                   receive.address);
  } else if (!winsock_datagram_refused(receive.error)) {
    win32::fail("receive", receive.error);
  }
}

// Receives are filled in the order of their posts, but need not be dequeued in it.
void QueuedEngine::on_stream(Operation& receive) {
  QueueBuffers::FlowState& state = buffers_.flow_state(receive.flow);
  receive.finished = true;
  while (!state.closed && state.receives[state.turn].finished) {
    Operation& next = state.receives[state.turn];
    next.finished = false;
    state.turn = state.turn + 1 < state.receives.size() ? state.turn + 1 : 0;
    if (next.error != 0) win32::fail("receive", next.error);
    if (next.transferred == 0) {
      state.closed = true;
      done_.closed(next.flow);
    } else {
      done_.received(next.flow, next.data, next.transferred);
      in_use_.push_back(&next);
    }
  }
}

void QueuedEngine::report(EngineReport& report) {
  buffers_.queue().report(report);
  report.features["shared_queue"] = setup_.task->shared_flows;
  report.features["reposter"] = setup_.settings->reposter;
  // The threads' counters are added up, so a shared queue is counted by one of them.
  const bool counts = !setup_.task->shared_flows || setup_.task->thread == 0;
  report.counters["posted_receives"] = counts ? buffers_.receive_count() : 0;
  if (keeps_window(setup_)) report.counters["sends_in_flight"] = most_sending_;
}

}  // namespace socklab
