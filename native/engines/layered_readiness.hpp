// Readiness for sockets that have a layer such as TLS, of which the kernel knows nothing.
//
// The layer may hold input that it has read already, and in a handshake a send may need input and not room.
// Either changes only in a call on that flow, so only the flows that were reported or watched since the last
// wait are asked.
#pragma once

#include "engines/socket.hpp"

namespace socklab {

class LayeredReadiness final : public Readiness {
 public:
  LayeredReadiness(std::unique_ptr<Readiness> kernel, std::span<Flow* const> flows)
      : kernel_(std::move(kernel)), flows_(flows), states_(flows.size()) {
    touched_.reserve(flows.size());
    for (std::uint32_t flow = 0; flow < flows.size(); ++flow) touch(flow);
  }

  void watch(std::uint32_t flow, bool read, bool write) override {
    states_[flow].read = read;
    states_[flow].write = write;
    tell_kernel(flow);
    touch(flow);
  }

  std::span<const Ready> wait(Nanos max_wait_ns) override {
    if (flows_.size() == 1) touch(0);  // the engine also reads a single flow without asking
    std::size_t count = find_held();
    const std::size_t held = count;
    for (Ready ready : kernel_->wait(held > 0 ? 0 : max_wait_ns)) {
      ready.writable = ready.writable || (ready.readable && states_[ready.flow].send_awaits_input);
      const std::span first(ready_.data(), held);
      if (const auto same = std::ranges::find(first, ready.flow, &Ready::flow); same != first.end()) {
        *same = {ready.flow, true, ready.writable, ready.error};
      } else if (count < kMostReady) {
        ready_[count++] = ready;
        touch(ready.flow);
      }
    }
    return {ready_.data(), count};
  }

  bool busy_poll(Nanos span_ns) override { return kernel_->busy_poll(span_ns); }

 private:
  struct State {
    bool read = true;
    bool write = false;
    bool send_awaits_input = false;
    bool touched = false;
  };

  void touch(std::uint32_t flow) {
    if (!std::exchange(states_[flow].touched, true)) touched_.push_back(flow);
  }

  [[nodiscard]] bool send_awaits_input(std::uint32_t flow) const {
    return states_[flow].write && layer_.send_awaits_input(flows_[flow]->socket.handle());
  }

  void tell_kernel(std::uint32_t flow) {
    State& state = states_[flow];
    state.send_awaits_input = send_awaits_input(flow);
    kernel_->watch(flow, state.read, state.write && !state.send_awaits_input);
  }

  // Reports the flows that hold input, which stay touched. Half of the room is left for the others.
  std::size_t find_held() {
    std::erase_if(touched_, [&](std::uint32_t flow) {
      State& state = states_[flow];
      if (state.send_awaits_input != send_awaits_input(flow)) tell_kernel(flow);
      state.touched = state.read && layer_.holds_input(flows_[flow]->socket.handle());
      return !state.touched;
    });
    const std::size_t count = std::min(touched_.size(), kMostReady / 2);
    for (std::size_t i = 0; i < count; ++i) ready_[i] = {touched_[i], true, false, false};
    std::ranges::rotate(touched_, touched_.begin() + static_cast<std::ptrdiff_t>(count));
    return count;
  }

  std::unique_ptr<Readiness> kernel_;
  std::span<Flow* const> flows_;
  const SocketLayer& layer_ = *flows_[0]->socket.calls().layer;
  std::vector<State> states_;
  std::vector<std::uint32_t> touched_;
  std::array<Ready, kMostReady> ready_{};
};

}  // namespace socklab
