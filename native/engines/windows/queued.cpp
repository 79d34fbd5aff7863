#include "engines/windows/queued.hpp"

#include <deque>

#include "workloads/job.hpp"

namespace socklab {
namespace {

// The stations of threads that share nothing. The team keeps them, since they outlive their engines.
class OwnStations {
 public:
  Station& add(const EngineSetup& setup) {
    const std::scoped_lock lock(mutex_);
    return stations_.emplace_back(setup);
  }

 private:
  std::mutex mutex_;
  std::deque<Station> stations_;
};

// For a datagram, a reset stands for an ICMP error.
bool datagram_turned_away(int error) {
  return error == WSAECONNRESET || error == WSAENETRESET || turned_away(win32::to_errno(error));
}

}  // namespace

QueuedEngine::QueuedEngine(const EngineSetup& setup)
    : setup_(setup),
      policy_(*setup.settings),
      datagrams_(setup.settings->datagrams()),
      holds_(setup.job->shared_flows && !datagrams_),
      station_(setup.job->shared_flows ? setup.job->team.shared<Station>(setup)
                                       : setup.job->team.shared<OwnStations>().add(setup)),
      own_memory_(station_.pooled() ? setup.send_bytes : 0),
      posting_(setup.max_buffers),
      dequeued_(std::min<std::size_t>(setup.settings->batch, Queue::kMostDequeued)),
      done_(station_.receive_count() + setup.flows.size()) {
  lent_.reserve(station_.receive_count());
  held_.reserve(holds_ ? setup.flows.size() : 0);
}

Posted QueuedEngine::send(std::uint32_t flow, std::span<const Buffer> buffers) {
  if (station_.pooled()) {
    if (send_from_pool(buffers)) return {true};
    parked_ = buffers;
    return {false};
  }
  Station::Line& line = station_.line(flow);
  line.sending = buffers.size();
  line.refused_bytes = 0;
  for (std::size_t i = 0; i < buffers.size(); ++i) posting_[i] = &line.sends[i];
  post(buffers);
  return {false};
}

bool QueuedEngine::send_from_pool(std::span<const Buffer> buffers) {
  if (!station_.draw({posting_.data(), buffers.size()})) return false;
  post(buffers);
  return true;
}

void QueuedEngine::post(std::span<const Buffer> buffers) {
  for (std::size_t i = 0; i < buffers.size(); ++i) station_.load(*posting_[i], buffers[i]);
  station_.queue().post({posting_.data(), buffers.size()});
}

std::span<const Completion> QueuedEngine::reap(Nanos patience_ns) {
  done_.clear();
  if (!lent_.empty()) station_.repost(lent_);
  lent_.clear();
  if (!held_.empty()) let_go();
  if (!parked_.empty()) {
    if (send_from_pool(parked_)) {
      parked_ = {};
      done_.sent(0);
    }
    patience_ns = 0;  // another thread may dequeue the sends that it waits for
  }
  // No thread sleeps while it holds a stream.
  if (done_.any() || !held_.empty()) return done_.all();
  Queue& queue = station_.queue();
  policy_.wait(
      patience_ns, [&] { return collect(queue.look(dequeued_)); },
      [&](Nanos sleep_ns) { collect(queue.sleep(dequeued_, sleep_ns)); });
  return done_.all();
}

bool QueuedEngine::collect(std::size_t count) {
  for (Operation* operation : std::span(dequeued_).first(count)) {
    if (!holds_ || hold(*operation)) take(*operation);
  }
  return done_.any() || !lent_.empty() || !held_.empty();
}

// False if another thread holds the stream, and has been left the operation.
bool QueuedEngine::hold(Operation& operation) {
  Station::Line& line = station_.line(operation.flow);
  const std::scoped_lock lock(line.lock);
  if (line.holder == nullptr) {
    line.holder = this;
    held_.push_back(operation.flow);
  }
  if (line.holder == this) return true;
  operation.next = std::exchange(line.waiting, &operation);
  return false;
}

// Keeps only the streams for which something was left here.
void QueuedEngine::let_go() {
  std::erase_if(held_, [&](std::uint32_t flow) {
    Station::Line& line = station_.line(flow);
    Operation* waiting = nullptr;
    {
      const std::scoped_lock lock(line.lock);
      waiting = std::exchange(line.waiting, nullptr);
      if (waiting == nullptr) line.holder = nullptr;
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
  if (refused && !(datagrams_ && datagram_turned_away(send.error))) win32::fail("send", send.error);
  if (!refused && send.transferred != send.size)
    throw std::runtime_error("a send finished with bytes left over");
  if (station_.pooled()) {
    station_.give_back(send);
    return;
  }
  Station::Line& line = station_.line(send.flow);
  if (refused) line.refused_bytes += send.size;
  if (--line.sending == 0) done_.sent(send.flow, line.refused_bytes);
}

void QueuedEngine::on_datagram(Operation& receive) {
  lent_.push_back(&receive);
  if (receive.error == 0 || receive.error == WSAEMSGSIZE) {
    done_.received(receive.flow, receive.data, receive.error == 0 ? receive.transferred : receive.size,
                   receive.address);
  } else if (!datagram_turned_away(receive.error)) {
    win32::fail("receive", receive.error);
  }
}

// Receives are filled in the order of their posts, but need not be dequeued in it.
void QueuedEngine::on_stream(Operation& receive) {
  Station::Line& line = station_.line(receive.flow);
  receive.finished = true;
  while (!line.closed && line.receives[line.turn].finished) {
    Operation& next = line.receives[line.turn];
    next.finished = false;
    line.turn = line.turn + 1 < line.receives.size() ? line.turn + 1 : 0;
    if (next.error != 0) win32::fail("receive", next.error);
    if (next.transferred == 0) {
      line.closed = true;
      done_.closed(next.flow);
    } else {
      done_.received(next.flow, next.data, next.transferred);
      lent_.push_back(&next);
    }
  }
}

void QueuedEngine::finish(std::uint32_t flow) {
  const Socket& socket = setup_.flows[flow]->socket;
  checked(socket.calls().shutdown(socket.handle(), SHUT_WR), "shutdown");
}

void QueuedEngine::report(EngineReport& report) {
  station_.queue().report(report);
  report.features["shared_queue"] = setup_.job->shared_flows;
  report.features["reposter"] = setup_.settings->reposter;
  // The threads' counters are added up, so a shared station is counted by one of them.
  const bool counts = !setup_.job->shared_flows || setup_.job->thread == 0;
  report.counters["posted_receives"] = counts ? station_.receive_count() : 0;
}

}  // namespace socklab
