// `zerocopy = "splice"`: vmsplice lends a pipe the pages of a message, and splice passes them to the socket.
// It spares sendfile's look-up of each page in a file. A stream's messages never change, so this is safe.
#pragma once

#include <fcntl.h>
#include <sys/uio.h>

#include "engines/socket.hpp"
#include "platform/linux/system.hpp"

namespace socklab {

// All flows of a thread share the pipe, because a user may have only so many pages in pipes.
class SpliceSender final : public SpecialSender {
 public:
  SpliceSender() {
    constexpr int kPipeBytes = 1 << 20;  // the most that Linux allows an ordinary user by default
    std::array<int, 2> ends{};
    checked(pipe2(ends.data(), O_CLOEXEC), "pipe");
    out_ = Descriptor(ends[0]);
    in_ = Descriptor(ends[1]);
    if (fcntl(in_.get(), F_SETPIPE_SZ, kPipeBytes) < 0) throw_error("splice_pipe", Errno{});
  }

  int send(const Flow& flow, Remainder& rest) override {
    if (held_.empty() || held_.data() != rest.next().data()) fill(rest.next());
    const ssize_t sent = counted_send(empty_into(flow.socket.handle()));
    if (sent < 0) return errno;
    rest.advance(sent);
    return 0;
  }

 private:
  // What another flow's socket did not take is thrown away. That flow will ask for it again.
  void fill(std::span<const std::byte> bytes) {
    while (!held_.empty()) {
      if (counted(empty_into(nowhere_.get())) < 0 && errno != EINTR) fail("splice", errno);
    }
    const iovec pages{const_cast<std::byte*>(bytes.data()), bytes.size()};
    held_ = bytes.first(checked(counted(vmsplice(in_.get(), &pages, 1, SPLICE_F_NONBLOCK)), "vmsplice"));
  }

  ssize_t empty_into(int handle) {
    const ssize_t moved = splice(out_.get(), nullptr, handle, nullptr, held_.size(), 0);
    if (moved > 0) held_ = held_.subspan(moved);
    return moved;
  }

  Descriptor in_;
  Descriptor out_;
  Descriptor nowhere_{checked(open("/dev/null", O_WRONLY | O_CLOEXEC), "opening /dev/null")};
  std::span<const std::byte> held_;  // in the pipe
};

}  // namespace socklab
