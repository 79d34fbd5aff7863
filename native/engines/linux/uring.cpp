#include "engines/linux/uring.hpp"

#include <sys/uio.h>

#include "engines/socket.hpp"

namespace socklab {
namespace {

using namespace uring;

constexpr std::size_t kPage = 4096;
constexpr std::uint32_t kRecvmsgPrefix =
    sizeof(ReceivedMessage) + sizeof(Address::bytes) + sizeof(GroControl);

// An armed receive makes the peer's send run a wake-up, which costs more than asking again and again. On
// the fast path, asking would hold the lock that the peer needs.
bool polls_with_receives(const EngineSetup& setup) {
  const Settings& settings = *setup.settings;
  return !settings.multishot && settings.wait == "spin" && setup.lockstep && setup.flows.size() == 1 &&
         !settings.fast_path && !settings.sqpoll && settings.ring_buffers == 0;
}

// The default is what the kernel has, and the report says which that was.
bool uses_multishot(const Settings& settings, bool polled) {
  if (settings.multishot) return *settings.multishot;
  return !polled && (settings.ring_buffers != 0 || has_multishot());
}

// The CPUs of the SQPOLL threads follow those of the threads and workers. A backend's hop has none.
int sqpoll_cpu(const Task& task) {
  const Settings& settings = task.settings();
  const std::size_t place = std::size_t{settings.threads} + settings.workers + task.thread;
  const bool named = settings.sqpoll && &task.hop == &task.spec.hop && place < task.spec.cpus.size();
  return named ? task.spec.cpus[place] : -1;
}

std::uint32_t count_slots(const EngineSetup& setup, bool multishot, std::size_t stride) {
  const Settings& settings = *setup.settings;
  if (!multishot) return setup.flows.size();
  if (settings.ring_buffers != 0) return std::bit_ceil(settings.ring_buffers);
  // Slots are used in rotation, so no more than needed keeps them in the cache.
  const std::size_t wanted =
      setup.lockstep ? 2 * setup.flows.size() : std::max<std::size_t>(256, 2 * setup.flows.size());
  const std::size_t affordable = std::max<std::size_t>((setup.lockstep ? 4 << 20 : 1 << 20) / stride, 4);
  return std::bit_floor(std::min({std::bit_ceil(wanted), affordable, std::size_t{32768}}));
}

}  // namespace

UringEngine::UringEngine(const EngineSetup& setup)
    : setup_(setup),
      policy_(*setup.settings),
      datagrams_(setup.settings->datagrams()),
      polled_(polls_with_receives(setup)),
      multishot_(uses_multishot(*setup.settings, polled_)),
      fixed_(setup.settings->registered_buffers),
      zerocopy_(setup.settings->zerocopy == "on"),
      gro_(setup.settings->gro && !setup.flows[0]->connects),
      drives_links_(datagrams_ && setup.max_buffers > 1 && !setup.settings->sqpoll),
      uses_recvmsg_(setup.sources || gro_),
      prefix_(multishot_ && uses_recvmsg_ ? kRecvmsgPrefix : 0),
      stride_(round_up(prefix_ + setup.receive_bytes, kCacheLine)),
      slot_count_(count_slots(setup, multishot_, stride_)),
      memory_(round_up(setup.send_bytes, kPage) + (std::size_t{slot_count_} * stride_)),
      slots_(memory_.data() + round_up(setup.send_bytes, kPage)),
      states_(setup.flows.size()),
      addressed_(datagrams_ ? setup.flows.size() * setup.max_buffers : 0),
      sources_(uses_recvmsg_ ? slot_count_ : 0),
      waits_(*setup.task),
      done_(datagrams_ && setup.settings->batch > 1 ? setup.settings->batch : 1024),
      queues_(std::clamp<std::size_t>(setup.flows.size() * (setup.max_buffers + 1), 4, 2048),
              slot_count_ + (setup.flows.size() * ((2 * setup.max_buffers) + 1)), setup.settings->sqpoll,
              sqpoll_cpu(*setup.task)) {
  throw_if(!setup.flows[0]->socket.calls().kernel, "uring_sockets");
  throw_if((multishot_ || zerocopy_) && !has_multishot(), "uring_too_old");
  std::vector<int> files;
  files.reserve(setup.flows.size());
  for (const Flow* flow : setup.flows) {
    flow->socket.set_blocking(true);  // or a fixed read or write would return EAGAIN instead of waiting
    files.push_back(flow->socket.handle());
  }
  if (const int code = queues_.register_resource(kRegisterFiles, files.data(), files.size()))
    fail("registering files", code);
  const iovec all{memory_.data(), memory_.size()};
  if (const int code = fixed_ ? queues_.register_resource(kRegisterBuffers, &all, 1) : 0)
    throw_error("uring_register_buffers", all.iov_len, Errno{code});
  if (const Nanos busy_poll_ns = setup.settings->busy_poll_ns; busy_poll_ns > 0) {
    // A wait in io_uring ignores SO_BUSY_POLL, and has this setting instead (Linux 6.9).
    NapiRegistration napi{static_cast<std::uint32_t>((busy_poll_ns + kMicrosecond - 1) / kMicrosecond)};
    busy_polls_ = queues_.register_resource(kRegisterNapi, &napi, 1) == 0;
  }
  in_use_.reserve(slot_count_);
  deferred_.reserve(zerocopy_ ? files.size() : 0);
  unarmed_.reserve(files.size());
  if (multishot_) provide_buffers();
  for (std::uint32_t flow = 0; flow < files.size(); ++flow) arm(flow);
  queues_.submit();
}

void UringEngine::adopt(std::uint32_t flow) {
  const Socket& socket = setup_.flows[flow]->socket;
  socket.set_blocking(true);
  const int file = socket.handle();
  const ResourceUpdate update{flow, 0, address_of(&file)};
  if (const int code = queues_.register_resource(kRegisterFilesUpdate, &update, 1))
    fail("registering files", code);
  unarmed_.push_back(flow);
  states_[flow].connecting = true;
}

void UringEngine::provide_buffers() {
  buffer_ring_ = os::Memory(round_up(slot_count_ * sizeof(ProvidedBuffer), kPage));
  const BufferRingRegistration ring{address_of(buffer_ring_.data()), slot_count_};
  if (const int code = queues_.register_resource(kRegisterBufferRing, &ring, 1))
    throw_error("uring_buffer_ring", Errno{code});
  for (std::uint32_t slot = 0; slot < slot_count_; ++slot) in_use_.push_back(slot);
  recycle();
}

void UringEngine::recycle() {
  auto* ring = reinterpret_cast<ProvidedBuffer*>(buffer_ring_.data());
  for (const std::uint16_t slot : in_use_) {
    ProvidedBuffer& buffer = ring[ring_tail_++ & (slot_count_ - 1)];
    buffer.address = address_of(slot_data(slot));
    buffer.length = prefix_ + setup_.receive_bytes;
    buffer.id = slot;
  }
  in_use_.clear();
  // Release: the kernel must see the buffers before the tail that offers them.
  std::atomic_ref(ring[0].tail).store(ring_tail_, std::memory_order_release);
}

Entry& UringEngine::entry_for(Kind kind, std::uint32_t flow, std::uint8_t opcode) {
  Entry& entry = queues_.next();
  entry.opcode = opcode;
  entry.flags = kEntryFixedFile;
  entry.file = static_cast<int>(flow);
  entry.user_data = (std::uint64_t{flow} << 1) | static_cast<std::uint64_t>(kind);
  return entry;
}

void UringEngine::arm(std::uint32_t flow) {
  queues_.reserve(1);
  Entry& entry = entry_for(Kind::kReceive, flow, fixed_ && !multishot_ ? kOpReadFixed : kOpRecv);
  if (multishot_) {
    entry.flags |= kEntryBufferSelect;
    entry.modes = kMultishot;
  } else {
    entry.address = address_of(slot_data(flow));
    entry.length = setup_.receive_bytes;
  }
  if (polled_)
    entry.message_flags = entry.opcode == kOpReadFixed && !uses_recvmsg_ ? kNoWait : int{MSG_DONTWAIT};
  if (!uses_recvmsg_) return;
  State& state = states_[flow];
  msghdr& header = state.receive.header;
  header.msg_namelen = sizeof(Address::bytes);
  header.msg_controllen = sizeof(GroControl);
  if (!multishot_) {
    state.receive.vector = {slot_data(flow), setup_.receive_bytes};
    state.control = {};
    header.msg_name = sources_[flow].get();
    header.msg_control = &state.control;
    header.msg_iov = &state.receive.vector;
    header.msg_iovlen = 1;
  }
  entry.opcode = kOpRecvMsg;
  entry.address = address_of(&header);
  entry.length = 1;
}

Posted UringEngine::send(std::uint32_t flow, std::span<const Buffer> buffers) {
  states_[flow].rest = {buffers};
  post(flow);
  // A small message into an empty socket buffer finishes within the submitting call.
  const bool connecting = std::exchange(states_[flow].connecting, false);
  if (setup_.lockstep && buffers[0].size <= 1024 && !zerocopy_ && !connecting)
    prompt_sends_ += buffers.size();
  return {false};
}

void UringEngine::post(std::uint32_t flow) {
  State& state = states_[flow];
  const std::span<const Buffer> buffers = state.rest.buffers;
  state.in_flight = buffers.size();
  sends_in_flight_ += buffers.size();
  os::calls.sends += std::ssize(buffers);
  state.posted_bytes = state.sent_bytes = 0;
  queues_.reserve(buffers.size());
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    const Buffer& buffer = buffers[i];
    const std::uint32_t offset = i == 0 ? state.rest.offset : 0;
    Entry& entry = entry_for(Kind::kSend, flow, kOpSend);
    entry.address = address_of(buffer.data + offset);
    entry.length = buffer.size - offset;
    state.posted_bytes += entry.length;
    // A short send must break the chain, and a refused datagram must not.
    if (!datagrams_) entry.message_flags = MSG_WAITALL;
    if (i + 1 < buffers.size()) entry.flags |= datagrams_ ? kEntryHardLink : kEntryLink;
    if (buffer.to != nullptr) {
      MessageHeader& message = addressed_[(std::size_t{flow} * setup_.max_buffers) + i];
      message.vector = {const_cast<std::byte*>(buffer.data), buffer.size};
      message.header.msg_name = const_cast<sockaddr*>(buffer.to->get());
      message.header.msg_namelen = buffer.to->length;
      message.header.msg_iov = &message.vector;
      message.header.msg_iovlen = 1;
      entry.opcode = kOpSendMsg;
      entry.address = address_of(&message.header);
      entry.length = 1;
    } else if (zerocopy_) {
      entry.opcode = kOpSendZeroCopy;
      entry.modes = kReportUsage | (fixed_ ? kFixedBuffer : 0);
    } else if (fixed_) {
      entry.opcode = kOpWriteFixed;
      entry.message_flags = 0;
    }
  }
}

// Posts again once a notification has freed memory. Returns how long the next wait may last.
Nanos UringEngine::retry_deferred(Nanos max_wait_ns) {
  const Nanos now_ns = os::now_ns();
  const auto released = static_cast<std::int64_t>(notified_ - void_notifications_);
  if (released <= released_ && now_ns < retry_ns_) return std::min(max_wait_ns, retry_ns_ - now_ns);
  released_ = std::max(released_, released);
  retry_ns_ = now_ns + ZeroCopyWaits::kRetryAfter;
  waits_.resumed();
  for (const std::uint32_t flow : deferred_) post(flow);
  deferred_.clear();
  return max_wait_ns;
}

std::span<const Completion> UringEngine::reap(Nanos max_wait_ns) {
  done_.clear();
  if (waits_.waiting()) [[unlikely]]
    max_wait_ns = retry_deferred(max_wait_ns);
  if (!in_use_.empty()) recycle();
  if (!unarmed_.empty()) {
    // Receives beyond the buffers could only fail again, at a cost that grows with the square of the flows.
    const auto end = unarmed_.begin() + std::min<std::ptrdiff_t>(std::ssize(unarmed_), slot_count_);
    std::for_each(unarmed_.begin(), end, [&](std::uint32_t flow) { arm(flow); });
    unarmed_.erase(unarmed_.begin(), end);
    starved_ = 0;
    if (!unarmed_.empty()) max_wait_ns = 0;
  }
  const std::uint32_t prompt_sends = std::exchange(prompt_sends_, 0);
  if (drives_links_ && sends_in_flight_ > 1) {
    // The kernel issues the next send of a chain only while more results are wanted. Asking for them all,
    // without sleeping, keeps a batch to one call.
    queues_.submit_and_wait(sends_in_flight_, 0);
    if (collect()) return done_.all();
  }
  policy_.wait(
      max_wait_ns,
      [&] {
        queues_.poll();
        return collect();
      },
      [&](Nanos sleep_ns) {
        // Waiting for the sends and one result more makes a round trip a single call. A policy that has
        // looked first has seen those sends already, and has returned with them.
        if (queues_.has_results()) {
          queues_.poll();
        } else {
          queues_.submit_and_wait(prompt_sends + 1, std::min(sleep_ns, setup_.tick_ns));
        }
        collect();
      });
  return done_.all();
}

bool UringEngine::collect() {
  queues_.consume([&] { return done_.room() > 0; },
                  [&](const Result& result) {
                    const auto flow = static_cast<std::uint32_t>(result.user_data >> 1);
                    if (static_cast<Kind>(result.user_data & 1) == Kind::kReceive) {
                      on_receive(flow, result);
                    } else {
                      on_send(flow, result);
                    }
                  });
  return done_.any() || !unarmed_.empty();
}

void UringEngine::on_receive(std::uint32_t flow, const Result& result) {
  std::uint32_t slot = flow;
  const bool selected = (result.flags & kResultBuffer) != 0;
  if (selected) {
    slot = result.flags >> kResultBufferShift;
    in_use_.push_back(slot);
  }
  if (result.value > 0) {
    deliver(flow, slot, result.value);
  } else if ((result.value == 0 && !datagrams_) || setup_.ends_stream(-result.value)) {
    done_.closed(flow, -result.value);
    return;
  } else if (result.value == 0) {
    done_.received(flow, slots_, 0);  // an empty datagram
  } else if (const int code = -result.value; code == ENOBUFS) {
    ++rearms_;
  } else if (datagrams_ && datagram_refused(code)) {
    discard_errors(setup_.flows[flow]->socket);
  } else if (!would_block(code)) {
    fail("receive", code);
  }
  bool& got_buffer = states_[flow].got_buffer;
  got_buffer = got_buffer || selected || !multishot_;
  if ((result.flags & kResultMore) != 0) return;
  // The first flow to be armed may take every buffer, so one that got none goes ahead of those that did.
  unarmed_.insert(std::exchange(got_buffer, false) ? unarmed_.end() : unarmed_.begin() + starved_++, flow);
}

void UringEngine::deliver(std::uint32_t flow, std::uint32_t slot, std::uint32_t size) {
  const std::byte* data = slot_data(slot);
  if (!uses_recvmsg_) {
    done_.received(flow, data, size);
    return;
  }
  Address& source = sources_[slot];
  if (!multishot_) {
    const State& state = states_[flow];
    source.length = state.receive.header.msg_namelen;
    done_.received(flow, data, size, &source, gro_segment(&state.control, sizeof state.control));
    return;
  }
  ReceivedMessage prefix;
  std::memcpy(&prefix, data, sizeof prefix);
  std::memcpy(source.get(), data + sizeof prefix, sizeof source.bytes);
  source.length = prefix.name_length;
  done_.received(flow, data + prefix_, size - prefix_, &source,
                 gro_segment(data + prefix_ - sizeof(GroControl), prefix.control_length));
}

void UringEngine::on_send(std::uint32_t flow, const Result& result) {
  if ((result.flags & kResultNotification) != 0) {
    ++notified_;
    if ((static_cast<std::uint32_t>(result.value) & kNotificationCopied) != 0) ++copied_;
    return;
  }
  if ((result.flags & kResultMore) != 0 && result.value >= 0) ++notifications_due_;
  State& state = states_[flow];
  if (result.value >= 0) {
    state.sent_bytes += result.value;
  } else if (setup_.ends_stream(-result.value)) {
    state.sent_bytes = state.posted_bytes;
  } else if (const int code = -result.value; zerocopy_ && (code == ENOMEM || code == ECANCELED)) {
    ++void_notifications_;  // it comes even where the result does not announce it
    state.short_of_memory = state.short_of_memory || code == ENOMEM;
  } else if (zerocopy_ && (code == EINVAL || code == EOPNOTSUPP)) {
    throw_error("uring_zerocopy", Errno{code});
  } else if (datagrams_ && datagram_refused(code)) {
    discard_errors(setup_.flows[flow]->socket);
  } else if (datagrams_ || (code != ECANCELED && !would_block(code))) {
    fail_to_send(*setup_.settings, code);
  }
  --sends_in_flight_;
  if (--state.in_flight > 0) return;
  if (datagrams_ || state.sent_bytes == state.posted_bytes) {
    done_.sent(flow, state.posted_bytes - state.sent_bytes);
    return;
  }
  // A short send cancelled the rest of its chain.
  for (std::size_t left = state.sent_bytes; left > 0;) {
    const std::size_t step = std::min(left, state.rest.next().size());
    state.rest.advance(step);
    left -= step;
  }
  if (!std::exchange(state.short_of_memory, false)) {
    post(flow);
    return;
  }
  waits_.refused(notifications_due_ > 0);
  deferred_.push_back(flow);
}

void UringEngine::report(EngineReport& report) {
  queues_.report(report);
  report.features["registered_files"] = true;
  report.features["polled_receive"] = polled_;
  report.features["registered_buffers"] = fixed_;
  report.features["multishot"] = report.features["provided_buffers"] = multishot_;
  report.counters["ring_buffers"] = slot_count_;
  report.counters["buffer_ring_ran_dry"] = rearms_;
  if (setup_.settings->busy_poll_ns > 0) report.features["busy_poll_in_wait"] = busy_polls_;
  if (!zerocopy_) return;
  for (int tries = 0; notified_ < notifications_due_ + void_notifications_ && tries < 20; ++tries)
    reap(kMillisecond);
  // The kernel marks the notification of a failed send as copied.
  report.counters["zerocopy_notified"] = notified_ - std::min(notified_, void_notifications_);
  report.counters["zerocopy_copied"] = copied_ - std::min(copied_, void_notifications_);
  waits_.report(report);
}

}  // namespace socklab
