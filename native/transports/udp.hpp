// `udp`. A sender has a socket for each flow. A receiver has one, or with `reuseport` one for each thread.
#pragma once

#include "transports/transport.hpp"

namespace socklab {

class Udp : public Transport {
 public:
  explicit Udp(const Link& link, const SocketCalls& calls = system_calls())
      : Transport(link), calls_(calls) {}

  Endpoint listen() override;
  void accept() override {}
  void connect() override;
  [[nodiscard]] Json evidence() const override;

 private:
  const SocketCalls& calls_;
};

}  // namespace socklab
