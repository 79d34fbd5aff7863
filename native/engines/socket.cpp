#include "engines/socket.hpp"

#include "engines/layered_readiness.hpp"

namespace socklab {
namespace {

constexpr bool kNever = false;

ReceiveSlots make_slots(const EngineSetup& setup, std::size_t per_call) {
  constexpr std::size_t kBudget = 8 << 20;
  const std::size_t stride = round_up(setup.receive_bytes, kCacheLine);
  const std::size_t calls = std::min(setup.flows.size(), Readiness::kMostReady);
  return {std::clamp<std::size_t>(kBudget / (per_call * stride), 1, calls) * per_call, stride};
}

os::Memory make_send_memory(const EngineSetup& setup) {
  if (setup.settings->zerocopy == "sendfile") return os::Memory::shareable(setup.send_bytes);
  if (setup.settings->zerocopy == "splice") return os::Memory::huge(setup.send_bytes);
  return os::Memory(setup.send_bytes);
}

// Readiness over poll, which every table of calls has.
class Poll final : public Readiness {
 public:
  explicit Poll(std::span<Flow* const> flows) : flows_(flows), entries_(flows.size()) {
    for (std::uint32_t flow = 0; flow < flows.size(); ++flow) watch(flow, true, false);
  }

  void watch(std::uint32_t flow, bool read, bool write) override {
    entries_[flow].fd = read || write ? flows_[flow]->socket.handle() : -1;
    entries_[flow].events = static_cast<short>((read ? POLLIN : 0) | (write ? POLLOUT : 0));
  }

  std::span<const Ready> wait(Nanos max_wait_ns) override {
    const int found = flows_[0]->socket.calls().poll(entries_.data(), entries_.size(), max_wait_ns);
    if (found < 0 && errno != EINTR) fail("poll", errno);
    if (found <= 0) return {};
    std::size_t count = 0;
    // Each call begins one flow later, so that none starves when more are ready than can be served.
    first_ = first_ + 1 < entries_.size() ? first_ + 1 : 0;
    for (std::size_t step = 0, flow = first_; step < entries_.size() && count < ready_.size(); ++step) {
      if (const int events = entries_[flow].revents; events != 0) {
        ready_[count++] = {static_cast<std::uint32_t>(flow), (events & (POLLIN | POLLHUP)) != 0,
                           (events & (POLLOUT | POLLHUP)) != 0, (events & POLLERR) != 0};
      }
      flow = flow + 1 < entries_.size() ? flow + 1 : 0;
    }
    return {ready_.data(), count};
  }

 private:
  std::span<Flow* const> flows_;
  std::vector<pollfd> entries_;
  std::array<Ready, kMostReady> ready_{};
  std::size_t first_ = 0;
};

}  // namespace

SocketEngine::SocketEngine(const EngineSetup& setup)
    : setup_(setup),
      policy_(*setup.settings),
      datagrams_(setup.settings->datagrams()),
      discard_(setup.discard != nullptr ? setup.discard : &kNever),
      single_(setup.flows.size() == 1 && setup.settings->wait != "epoll"),
      redirected_(setup.flows[0]->redirected()),
      sleep_directly_ns_(setup.tick_ns),
      slots_per_call_(datagrams_ && !setup.flows[0]->connects ? setup.settings->batch : 1),
      memory_(make_send_memory(setup)),
      slots_(make_slots(setup, slots_per_call_)),
      done_(slots_.count + (2 * Readiness::kMostReady)),
      states_(setup.flows.size()),
      special_(make_special_sender(setup, memory_)) {
  const SocketCalls& calls = first_.calls();
  throw_if(setup.settings->wait == "epoll" && !calls.kernel, "epoll_sockets");
  // poll cannot be asked to busy poll, so with that setting a single flow uses the scalable interface too.
  const Nanos busy_poll_ns = setup.settings->busy_poll_ns;
  const bool scalable = calls.kernel && (!single_ || busy_poll_ns > 0);
  if (scalable) readiness_ = make_scalable_readiness(setup.flows);
  if (!readiness_) readiness_ = std::make_unique<Poll>(setup.flows);
  if (calls.layer != nullptr)
    readiness_ = std::make_unique<LayeredReadiness>(std::move(readiness_), setup.flows);
  busy_polls_ = busy_poll_ns > 0 && readiness_->busy_poll(busy_poll_ns);
  if (slots_per_call_ > 1 || (setup.settings->gro && !setup.flows[0]->connects)) {
    batch_ = make_batch_receiver(setup_, slots_);
  }
  // sendfile and splice cannot be told not to wait for room, so their socket itself must not block.
  const bool passes_pages = setup.settings->zerocopy == "sendfile" || setup.settings->zerocopy == "splice";
  const bool sleeps_in_receive =
      single_ && calls.set_receive_timeout != nullptr && !(special_ && passes_pages);
  if (!sleeps_in_receive) sleep_directly_ns_ = kForever + 1;
  // With a short tick, putting the alarm off would cost more than it saves.
  const bool may_ring = setup.tells_requests && setup.tick_ns >= 100 * kMillisecond && !policy_.spins();
  if (may_ring && sleeps_in_receive && &calls == &system_calls() && !calls.preloaded) alarm_ = make_alarm();
  for (const Flow* flow : setup.flows) set_mode(flow->socket);
  choose_receive_path();
  rest();
}

void SocketEngine::set_mode(const Socket& socket) const {
  const bool sleeps_in_receive = sleep_directly_ns_ <= kForever;
  socket.set_blocking(sleeps_in_receive);
  if (sleeps_in_receive && !alarm_)
    checked(socket.calls().set_receive_timeout(socket.handle(), setup_.tick_ns), "SO_RCVTIMEO");
}

void SocketEngine::put_off_alarm(Nanos now_ns) {
  alarm_->set(setup_.tick_ns);
  put_off_ns_ = now_ns + (setup_.tick_ns / 2);
  sleep_directly_ns_ = setup_.tick_ns;
  choose_receive_path();
}

// Nothing would end a sleep in the receive call now, so any sleep happens in poll.
void SocketEngine::rest() {
  if (!alarm_) return;
  alarm_->set(0);
  put_off_ns_ = 0;
  sleep_directly_ns_ = kForever + 1;
  choose_receive_path();
}

void SocketEngine::adopt(std::uint32_t flow) {
  set_mode(setup_.flows[flow]->socket);
  states_[flow] = {};
  rewatch(flow);
}

void SocketEngine::choose_receive_path() {
  direct_ = single_ && !states_[0].closed && states_[0].rest.empty();
  const Settings& settings = *setup_.settings;
  plain_from_ns_ = policy_.spins() ? -kForever : sleep_directly_ns_;
  const bool looks_first = settings.wait == "hybrid" || (redirected_ && policy_.spins());
  const bool varies = settings.skip_copy || setup_.reads_blocks;
  if (!direct_ || batch_ || varies || looks_first) plain_from_ns_ = kForever + 1;
}

std::span<const Completion> SocketEngine::reap_nothing(ssize_t size) {
  done_.clear();
  complete(0, 0, size);
  return done_.all();
}

std::span<const Completion> SocketEngine::reap_by_policy(Nanos max_wait_ns) {
  done_.clear();
  policy_.wait(
      max_wait_ns,
      [&] {
        // A receive call holds the socket's lock, and a redirecting sender that finds it held goes to sleep.
        // poll takes no lock.
        if (direct_ && !redirected_) {
          receive(0, 0, false);
        } else {
          serve_ready(0);
        }
        return done_.any();
      },
      [&](Nanos sleep_ns) {
        if (direct_ && sleep_ns >= sleep_directly_ns_) {
          receive(0, 0, true);
        } else {
          serve_ready(std::min(sleep_ns, setup_.tick_ns));
        }
      });
  return done_.all();
}

void SocketEngine::report(EngineReport& report) {
  if (special_) special_->report(report);
  if (setup_.settings->busy_poll_ns == 0) return;
  report.features["waits_in_epoll"] = !single_;
  report.features["busy_poll_in_wait"] = busy_polls_;
}

std::size_t SocketEngine::receive(std::uint32_t flow, std::size_t slot, bool sleep) {
  if (batch_) {
    const int count = batch_->receive(flow, slot, sleep, done_);
    return count >= 0 ? count : complete(flow, slot, -1);
  }
  const int flags = (sleep ? 0 : MSG_DONTWAIT) | (*discard_ ? MSG_TRUNC : 0);
  Address* from = setup_.sources ? &slots_.sources[slot] : nullptr;
  std::uint32_t& in_block = states_[flow].in_block;
  const ssize_t size =
      setup_.flows[flow]->socket.receive(slots_.at(slot), setup_.receive_bytes - in_block, flags, from);
  if (setup_.reads_blocks && size > 0) in_block = (in_block + size) % setup_.receive_bytes;
  return complete(flow, slot, size);
}

std::size_t SocketEngine::complete(std::uint32_t flow, std::size_t slot, ssize_t size) {
  if (size > 0 || (size == 0 && datagrams_)) {
    done_.received(flow, slots_.at(slot), size, &slots_.sources[slot]);
    return 1;
  }
  receive_ended(flow, size == 0 ? 0 : errno);
  return 0;
}

void SocketEngine::receive_ended(std::uint32_t flow, int code) {
  if (would_block(code) || (datagrams_ && datagram_refused(code))) return;
  if (code != 0 && !setup_.ends_stream(code)) fail("receive", code);
  states_[flow].closed = true;
  rewatch(flow);
  done_.closed(flow, code);
}

void SocketEngine::serve_ready(Nanos max_wait_ns) {
  std::size_t slot = 0;
  for (const Ready& ready : readiness_->wait(max_wait_ns)) {
    const Flow& flow = *setup_.flows[ready.flow];
    State& state = states_[ready.flow];
    if (ready.error && special_) special_->read_errors(flow);
    if (ready.error && datagrams_ && !setup_.settings->timestamps) discard_errors(flow.socket);
    if ((ready.writable || ready.error) && !state.rest.empty() && push(flow, state.rest)) {
      rewatch(ready.flow);
      done_.sent(ready.flow, state.rest.refused_bytes);
    }
    // A flow that finds no slot stays ready for the next reap.
    if ((ready.readable || ready.error) && !state.closed && slot + slots_per_call_ <= slots_.count) {
      slot += receive(ready.flow, slot, false);
    }
  }
}

Posted SocketEngine::send_short(std::uint32_t flow, std::span<const Buffer> buffers, ssize_t sent) {
  Remainder rest{buffers};
  if (sent >= 0) {
    rest.advance(sent);
  } else {
    recover(*setup_.flows[flow], rest, errno);
  }
  return send_rest(flow, rest);
}

Posted SocketEngine::send_rest(std::uint32_t flow, Remainder rest) {
  if (push(*setup_.flows[flow], rest)) return {true, rest.refused_bytes};
  states_[flow].rest = rest;
  rewatch(flow);
  return {false};
}

// True once nothing is left.
bool SocketEngine::push(const Flow& flow, Remainder& rest) {
  while (!rest.empty()) {
    int code = 0;
    if (special_) {
      code = special_->send(flow, rest);
    } else if (const auto sent =
                   flow.socket.send(rest.next().data(), rest.next().size(), MSG_DONTWAIT, rest.buffers[0].to);
               sent >= 0) {
      rest.advance(sent);
    } else {
      code = errno;
    }
    if (code != 0 && !recover(flow, rest, code)) return false;
  }
  return true;
}

// After a failed send: true to carry on, false to wait for room.
bool SocketEngine::recover(const Flow& flow, Remainder& rest, int code) const {
  if (would_block(code)) return false;
  if (setup_.ends_stream(code)) {
    rest = {};
    return true;
  }
  if (!datagrams_ || !datagram_refused(code)) fail_to_send(*setup_.settings, code);
  discard_errors(flow.socket);
  rest.refused_bytes += rest.next().size();
  rest.advance(rest.next().size());
  return true;
}

void SocketEngine::rewatch(std::uint32_t flow) {
  const State& state = states_[flow];
  readiness_->watch(flow, !state.closed, !state.rest.empty());
  choose_receive_path();
}

}  // namespace socklab
