// `unix`: stream sockets with an abstract address.
#include "transports/linux/same_kernel.hpp"
#include "transports/stream_sockets.hpp"

namespace socklab {
namespace {

class Unix final : public StreamSockets {
 public:
  using StreamSockets::StreamSockets;

  Endpoint listen() override {
    StreamSockets::listen();
    return {.rendezvous = name_};
  }

 private:
  [[nodiscard]] Address listening_address() const override { return abstract_address(name_); }
  [[nodiscard]] Address peer_address() const override { return abstract_address(link().peer.rendezvous); }

  std::string name_ = unique_name();
};

}  // namespace

std::unique_ptr<Transport> make_unix(const Link& link) { return std::make_unique<Unix>(link); }

}  // namespace socklab
