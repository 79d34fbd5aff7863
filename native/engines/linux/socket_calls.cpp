// The socket engine's calls on Linux: epoll, recvmmsg, sendmmsg, MSG_ZEROCOPY, sendfile and timers.
#include <linux/sock_diag.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>

#include <ctime>
// After <ctime>, which the kernel's headers need.
#include <linux/errqueue.h>

#include "engines/linux/offloads.hpp"
#include "engines/linux/splice_sender.hpp"
#include "engines/socket.hpp"
#include "platform/linux/system.hpp"

namespace socklab {
namespace {

// Readiness over epoll, level-triggered.
class Epoll final : public Readiness {
 public:
  explicit Epoll(std::span<Flow* const> flows)
      : flows_(flows),
        epoll_(checked(epoll_create1(EPOLL_CLOEXEC), "epoll_create1")),
        watched_(flows.size()) {
    for (std::uint32_t flow = 0; flow < flows.size(); ++flow) watch(flow, true, false);
  }

  void watch(std::uint32_t flow, bool read, bool write) override {
    epoll_event event{};
    event.events = (read ? EPOLLIN : 0U) | (write ? EPOLLOUT : 0U);
    event.data.u32 = flow;
    int operation = watched_[flow] ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    if (event.events == 0) operation = EPOLL_CTL_DEL;  // a hang-up is reported whatever the mask
    if (event.events == 0 && !watched_[flow]) return;
    checked(counted(epoll_ctl(epoll_.get(), operation, flows_[flow]->socket.handle(), &event)), "epoll_ctl");
    watched_[flow] = event.events != 0;
  }

  std::span<const Ready> wait(Nanos max_wait_ns) override {
    const int count = collect(max_wait_ns);
    if (count < 0 && errno != EINTR) fail("epoll_wait", errno);
    if (count <= 0) return {};
    for (int i = 0; i < count; ++i) {
      const std::uint32_t events = events_[i].events;
      ready_[i] = {events_[i].data.u32, (events & (EPOLLIN | EPOLLHUP)) != 0,
                   (events & (EPOLLOUT | EPOLLHUP)) != 0, (events & EPOLLERR) != 0};
    }
    return {ready_.data(), static_cast<std::size_t>(count)};
  }

  // epoll ignores SO_BUSY_POLL. It has had a setting of its own since Linux 6.9: EPIOCSPARAMS.
  bool busy_poll(Nanos span_ns) override {
    const std::array<std::uint32_t, 2> parameters{
        static_cast<std::uint32_t>((span_ns + kMicrosecond - 1) / kMicrosecond), 0};
    busy_poll_ns_ = span_ns;
    return ioctl(epoll_.get(), _IOW(0x8A, 1, std::uint64_t), parameters.data()) == 0;
  }

 private:
  int collect(Nanos max_wait_ns) {
    const auto for_ms = [&](Nanos ms) {
      return counted(epoll_wait(epoll_.get(), events_.data(), kMostReady, static_cast<int>(ms)));
    };
    if (max_wait_ns >= kForever) return for_ms(-1);
    if (max_wait_ns == 0) return for_ms(0);
    // Busy polling ignores the timeout, and would make a timed send late. ppoll on this descriptor does none.
    const bool on_time = max_wait_ns >= busy_poll_ns_;
    if (on_time && max_wait_ns % kMillisecond == 0) return for_ms(max_wait_ns / kMillisecond);
    const timespec max_wait = to_timespec(max_wait_ns);
    if (on_time && has_pwait2_) {
      constexpr long kEpollPwait2 = 441;  // Linux 5.11
      const long count =
          counted(syscall(kEpollPwait2, epoll_.get(), events_.data(), kMostReady, &max_wait, nullptr, 0));
      if (count >= 0 || (errno != ENOSYS && errno != EPERM)) return static_cast<int>(count);
      has_pwait2_ = false;
    }
    pollfd entry{epoll_.get(), POLLIN, 0};
    return counted(ppoll(&entry, 1, &max_wait, nullptr)) > 0 ? for_ms(0) : 0;
  }

  std::span<Flow* const> flows_;
  Descriptor epoll_;
  std::vector<bool> watched_;
  bool has_pwait2_ = true;
  Nanos busy_poll_ns_ = 0;
  std::array<epoll_event, kMostReady> events_{};
  std::array<Ready, kMostReady> ready_{};
};

class MultipleReceiver final : public BatchReceiver {
 public:
  MultipleReceiver(const EngineSetup& setup, ReceiveSlots& slots)
      : setup_(setup), slots_(slots), headers_(slots.count), vectors_(slots.count), controls_(slots.count) {
    for (std::size_t slot = 0; slot < slots.count; ++slot) {
      vectors_[slot] = {slots.at(slot), setup.receive_bytes};
      msghdr& header = headers_[slot].msg_hdr;
      header.msg_iov = &vectors_[slot];
      header.msg_iovlen = 1;
      if (setup.sources) header.msg_name = slots.sources[slot].get();
      if (setup.settings->gro) header.msg_control = &controls_[slot];
      reset(header);
    }
  }

  int receive(std::uint32_t flow, std::size_t slot, bool sleep, Completions& done) override {
    const int count =
        counted(recvmmsg(setup_.flows[flow]->socket.handle(), &headers_[slot], setup_.settings->batch,
                         sleep ? MSG_WAITFORONE : MSG_DONTWAIT, nullptr));
    for (int i = 0; i < count; ++i, ++slot) {
      msghdr& header = headers_[slot].msg_hdr;
      slots_.sources[slot].length = header.msg_namelen;
      done.received(flow, slots_.at(slot), headers_[slot].msg_len, &slots_.sources[slot],
                    gro_segment(header.msg_control, header.msg_controllen));
      reset(header);
    }
    return count;
  }

 private:
  // The kernel shortens both lengths to what it wrote.
  static void reset(msghdr& header) {
    header.msg_namelen = header.msg_name != nullptr ? sizeof(Address::bytes) : 0;
    header.msg_controllen = header.msg_control != nullptr ? sizeof(GroControl) : 0;
  }

  const EngineSetup& setup_;
  ReceiveSlots& slots_;
  std::vector<mmsghdr> headers_;
  std::vector<iovec> vectors_;
  std::vector<GroControl> controls_;
};

// Calls `each(error)` for every entry of the socket's error queue.
template <class Each>
void read_error_queue(const Socket& socket, Each each) {
  while (true) {
    alignas(cmsghdr) std::array<char, 256> control;
    msghdr header{};
    header.msg_control = control.data();
    header.msg_controllen = control.size();
    if (counted(recvmsg(socket.handle(), &header, MSG_ERRQUEUE | MSG_DONTWAIT)) < 0) return;
    if (const cmsghdr* first = CMSG_FIRSTHDR(&header); first != nullptr) {
      sock_extended_err error{};
      std::memcpy(&error, CMSG_DATA(first), sizeof error);
      each(error);
    }
  }
}

class MultipleSender final : public SpecialSender {
 public:
  explicit MultipleSender(std::size_t most) : headers_(most), vectors_(most) {}

  int send(const Flow& flow, Remainder& rest) override {
    for (std::size_t i = 0; i < rest.buffers.size(); ++i) {
      const Buffer& buffer = rest.buffers[i];
      vectors_[i] = {const_cast<std::byte*>(buffer.data), buffer.size};
      msghdr& header = headers_[i].msg_hdr;
      header.msg_iov = &vectors_[i];
      header.msg_iovlen = 1;
      header.msg_name = buffer.to != nullptr ? const_cast<sockaddr*>(buffer.to->get()) : nullptr;
      header.msg_namelen = buffer.to != nullptr ? buffer.to->length : 0;
    }
    const int count =
        counted(sendmmsg(flow.socket.handle(), headers_.data(), rest.buffers.size(), MSG_DONTWAIT));
    if (count < 0) return errno;
    // The error that ended a partial batch is lost. That datagram did not leave, so it is tried again.
    rest.buffers = rest.buffers.subspan(count);
    return 0;
  }

 private:
  std::vector<mmsghdr> headers_;
  std::vector<iovec> vectors_;
};

// A stream's buffers never change, so no send waits for its notification. They are read only to free the
// kernel's memory, and to learn how many sends it copied after all.
class ZeroCopySender final : public SpecialSender {
 public:
  explicit ZeroCopySender(const EngineSetup& setup)
      : flows_(setup.flows), spins_(setup.settings->wait == "spin"), waits_(*setup.task) {
    for (const Flow* flow : flows_) {
      watched_.push_back({flow->socket.handle(), POLLIN, 0});
      if (!flow->socket.set(SOL_SOCKET, SO_ZEROCOPY, 1)) throw_error("zerocopy_refused", Errno{});
    }
  }

  int send(const Flow& flow, Remainder& rest) override {
    constexpr std::uint64_t kSendsBetweenReads = 32;
    const ssize_t sent =
        flow.socket.send(rest.next().data(), rest.next().size(), MSG_DONTWAIT | MSG_ZEROCOPY);
    if (sent < 0) return errno == ENOBUFS ? await_memory(flow) : errno;
    if (waits_.waiting()) [[unlikely]] {
      waits_.resumed();
      refusals_ = 0;
    }
    rest.advance(sent);
    if (++sends_ % kSendsBetweenReads == 0) read_errors(flow);
    return 0;
  }

  void read_errors(const Flow& flow) override {
    read_error_queue(flow.socket, [&](const sock_extended_err& error) {
      if (error.ee_origin != SO_EE_ORIGIN_ZEROCOPY) return;
      const std::uint32_t sends = error.ee_data - error.ee_info + 1;  // an inclusive range
      notified_ += sends;
      if ((error.ee_code & SO_EE_CODE_ZEROCOPY_COPIED) != 0) copied_ += sends;
    });
  }

  void report(EngineReport& report) override {
    for (const Flow* flow : flows_) read_errors(*flow);
    report.counters["zerocopy_notified"] = notified_;
    report.counters["zerocopy_copied"] = copied_;
    report.counters["zerocopy_option_bytes"] = option_bytes_;
    waits_.report(report);
  }

 private:
  // Too many notifications or pinned pages are outstanding. The socket stays writable, so the engine would
  // come straight back. Once every flow has had its turn, this sleeps until a notification or a message.
  int await_memory(const Flow& flow) {
    const std::uint64_t notified = notified_;
    read_errors(flow);
    if (notified_ != notified) return 0;
    waits_.refused(sends_ > 0);
    if (const auto memory =
            flow.socket.get<std::array<std::uint32_t, SK_MEMINFO_VARS>>(SOL_SOCKET, SO_MEMINFO)) {
      option_bytes_ = std::max(option_bytes_, (*memory)[SK_MEMINFO_OPTMEM]);
    }
    if (++refusals_ > flows_.size() && !spins_) {
      refusals_ = 0;
      flow.socket.calls().poll(watched_.data(), watched_.size(), ZeroCopyWaits::kRetryAfter);
    }
    return EAGAIN;
  }

  std::span<Flow* const> flows_;
  bool spins_;
  ZeroCopyWaits waits_;
  std::vector<pollfd> watched_;
  std::size_t refusals_ = 0;        // since the last send or sleep
  std::uint32_t option_bytes_ = 0;  // the most that a socket held when it was refused
  std::uint64_t sends_ = 0;
  std::uint64_t notified_ = 0;
  std::uint64_t copied_ = 0;
};

class FileSender final : public SpecialSender {
 public:
  explicit FileSender(const os::Memory& memory) : memory_(memory) {}

  int send(const Flow& flow, Remainder& rest) override {
    off_t offset = rest.next().data() - memory_.data();
    const ssize_t sent =
        counted_send(sendfile(flow.socket.handle(), memory_.file(), &offset, rest.next().size()));
    if (sent < 0) return errno;
    rest.advance(sent);
    return 0;
  }

 private:
  const os::Memory& memory_;
};

// A POSIX timer that signals one thread.
class ThreadTimer final : public Alarm {
 public:
  explicit ThreadTimer(int timer) : timer_(timer) {}
  ThreadTimer(const ThreadTimer&) = delete;
  ThreadTimer& operator=(const ThreadTimer&) = delete;
  ~ThreadTimer() override { syscall(SYS_timer_delete, timer_); }

  void set(Nanos interval_ns) override {
    const itimerspec times{to_timespec(interval_ns), to_timespec(interval_ns)};
    checked(syscall(SYS_timer_settime, timer_, 0, &times, nullptr), "timer_settime");
  }

 private:
  int timer_;
};

}  // namespace

std::unique_ptr<Alarm> make_alarm() {
  sigevent event{};
  event.sigev_notify = SIGEV_THREAD_ID;
  event.sigev_signo = os::kInterruptSignal;
  event._sigev_un._tid = os::thread_id();
  int timer = 0;
  if (syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer) < 0) return nullptr;
  return std::make_unique<ThreadTimer>(timer);
}

std::unique_ptr<Readiness> make_scalable_readiness(std::span<Flow* const> flows) {
  return std::make_unique<Epoll>(flows);
}

std::unique_ptr<BatchReceiver> make_batch_receiver(const EngineSetup& setup, ReceiveSlots& slots) {
  return std::make_unique<MultipleReceiver>(setup, slots);
}

std::unique_ptr<SpecialSender> make_special_sender(const EngineSetup& setup, const os::Memory& memory) {
  const Settings& settings = *setup.settings;
  if (setup.send_bytes == 0) return nullptr;
  if (settings.zerocopy == "sendfile") return std::make_unique<FileSender>(memory);
  if (settings.zerocopy == "splice") return std::make_unique<SpliceSender>();
  if (settings.zerocopy == "on") return std::make_unique<ZeroCopySender>(setup);
  if (settings.datagrams() && settings.batch > 1) return std::make_unique<MultipleSender>(setup.max_buffers);
  return nullptr;
}

void discard_errors(const Socket& socket) {
  read_error_queue(socket, [](const sock_extended_err&) {});
}

}  // namespace socklab
