// `shm`: the receiver makes one nameless file with every flow's rings, and hands it to the senders.
#include "engines/ring.hpp"
#include "transports/linux/same_kernel.hpp"

namespace socklab {
namespace {

class SharedMemory final : public Transport {
 public:
  using Transport::Transport;

  Endpoint listen() override {
    memory_ = os::Memory::shareable(total_bytes());
    Endpoint endpoint;
    offer_descriptors({memory_.file()}, endpoint);
    return endpoint;
  }

  void accept() override {
    for (std::uint32_t sender = 0; sender < link().senders; ++sender) add_flows(sender);
  }

  void connect() override {
    memory_ = os::Memory::adopt(fetch_descriptors(link().peer)[0].release());
    if (memory_.size() != total_bytes()) throw std::runtime_error("the two ends disagree on the rings' size");
    add_flows(link().index);
  }

 private:
  [[nodiscard]] std::size_t total_bytes() const {
    return flow_bytes_ * link().senders * link().settings.flows;
  }

  void add_flows(std::size_t sender) {
    const std::uint32_t each = link().settings.flows;
    for (std::uint32_t id = 0; id < each; ++id) {
      add_flow({}, sender, id).shared = memory_.data() + (((sender * each) + id) * flow_bytes_);
    }
  }

  std::size_t flow_bytes_ = RingLayout(link().settings).bytes();
  os::Memory memory_;
};

}  // namespace

std::unique_ptr<Transport> make_shm(const Link& link) { return std::make_unique<SharedMemory>(link); }

}  // namespace socklab
