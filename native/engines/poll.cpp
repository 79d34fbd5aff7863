// Readiness over poll.
#include "engines/socket_parts.hpp"

namespace socklab {
namespace {

class Poll final : public Readiness {
 public:
  explicit Poll(std::span<Flow* const> flows) : flows_(flows), entries_(flows.size()) {
    for (std::uint32_t flow = 0; flow < flows.size(); ++flow) watch(flow, true, false);
  }

  void watch(std::uint32_t flow, bool read, bool write) override {
    entries_[flow].fd = read || write ? flows_[flow]->socket.handle() : -1;
    entries_[flow].events = static_cast<short>((read ? POLLIN : 0) | (write ? POLLOUT : 0));
  }

  std::span<const Ready> wait(Nanos patience_ns) override {
    const int found = flows_[0]->socket.calls().poll(entries_.data(), entries_.size(), patience_ns);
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

std::unique_ptr<Readiness> make_poll(std::span<Flow* const> flows) { return std::make_unique<Poll>(flows); }

}  // namespace socklab
