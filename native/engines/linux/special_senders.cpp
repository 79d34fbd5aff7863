// sendmmsg, MSG_ZEROCOPY and sendfile for the socket engine.
#include <sys/sendfile.h>

#include <cstring>
#include <ctime>
// After <ctime>, which it needs.
#include <linux/errqueue.h>

#include "engines/socket_parts.hpp"

namespace socklab {
namespace {

// Calls `each(error)` for every entry of the socket's error queue.
template <class Each>
void read_error_queue(const Socket& socket, Each each) {
  while (true) {
    alignas(cmsghdr) std::array<char, 256> control;
    msghdr header{};
    header.msg_control = control.data();
    header.msg_controllen = control.size();
    if (recvmsg(socket.handle(), &header, MSG_ERRQUEUE | MSG_DONTWAIT) < 0) return;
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
    const int count = sendmmsg(flow.socket.handle(), headers_.data(), rest.buffers.size(), MSG_DONTWAIT);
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
  explicit ZeroCopySender(std::span<Flow* const> flows) : flows_(flows) {
    for (const Flow* flow : flows) {
      if (!flow->socket.set(SOL_SOCKET, SO_ZEROCOPY, 1)) {
        throw Unsupported("SO_ZEROCOPY was refused: " + describe(errno), "use TCP on Linux 4.14 or newer");
      }
    }
  }

  int send(const Flow& flow, Remainder& rest) override {
    constexpr std::uint64_t kSendsBetweenReads = 32;
    const ssize_t sent =
        flow.socket.send(rest.next().data(), rest.next().size(), MSG_DONTWAIT | MSG_ZEROCOPY);
    if (sent < 0 && errno != ENOBUFS) return errno;
    if (sent < 0) {  // too many notifications or pinned pages are outstanding
      read_errors(flow);
      if (notified_ < sends_ || ++futile_ < kSendsBetweenReads) return EAGAIN;
      throw Unsupported("the kernel cannot pin one message for a zero-copy send",
                        "raise the locked-memory limit (ulimit -l), or lower `size`");
    }
    futile_ = 0;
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
  }

 private:
  std::span<Flow* const> flows_;
  std::uint64_t sends_ = 0;
  std::uint64_t notified_ = 0;
  std::uint64_t copied_ = 0;
  std::uint64_t futile_ = 0;
};

class FileSender final : public SpecialSender {
 public:
  explicit FileSender(const os::Memory& memory) : memory_(memory) {}

  int send(const Flow& flow, Remainder& rest) override {
    off_t offset = rest.next().data() - memory_.data();
    const ssize_t sent = sendfile(flow.socket.handle(), memory_.file(), &offset, rest.next().size());
    if (sent < 0) return errno;
    rest.advance(sent);
    return 0;
  }

 private:
  const os::Memory& memory_;
};

}  // namespace

std::unique_ptr<SpecialSender> make_special_sender(const EngineSetup& setup, const os::Memory& memory) {
  const Settings& settings = *setup.settings;
  if (setup.send_bytes == 0) return nullptr;
  if (settings.zerocopy == "sendfile") return std::make_unique<FileSender>(memory);
  if (settings.zerocopy == "on") return std::make_unique<ZeroCopySender>(setup.flows);
  if (settings.datagrams() && settings.batch > 1) return std::make_unique<MultipleSender>(setup.max_buffers);
  return nullptr;
}

void discard_errors(const Socket& socket) {
  read_error_queue(socket, [](const sock_extended_err&) {});
}

}  // namespace socklab
