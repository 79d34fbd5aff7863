// Proof of the path, for transports that can fall back to the kernel's TCP without a word.
#pragma once

#include <nlohmann/json.hpp>

#include "platform/linux/rdma_devices.hpp"
#include "transports/transport.hpp"

namespace socklab {

// Throws Unsupported if the host has no RDMA device, or if it has and the hop's address is a loopback one.
void require_rdma_device();
void refuse_loopback(const Link& link);
// Lifts the soft limits to what a hop of rsockets may need.
void make_room_for_rsockets(const Link& link);

class PathProof {
 public:
  // `otherwise` is the path of a socket that turns out to be neither an rsocket nor an SMC socket.
  explicit PathProof(std::string otherwise) : otherwise_(std::move(otherwise)) {}

  // Once connected: asks every socket what it is, and reads the counters. `port` is the listening end's.
  void begin(const Transport& transport, int port);
  // After the last message.
  void add_to(Json& evidence) const;

 private:
  std::string otherwise_;
  Json found_ = Json::object();
  std::vector<std::pair<os::RdmaDevice, os::Counters>> devices_;
  os::Counters kernel_;
  std::uint64_t handshake_bytes_ = 0;
  int port_ = 0;
  bool connects_ = false;
};

// `Base`, with that proof in its evidence.
template <class Base>
class Proven : public Base {
 public:
  template <class... Arguments>
  Proven(std::string library, std::string otherwise, const Arguments&... arguments)
      : Base(arguments...), library_(std::move(library)), proof_(std::move(otherwise)) {}

  Endpoint listen() override {
    Endpoint endpoint = Base::listen();
    port_ = endpoint.port;
    return endpoint;
  }
  void accept() override {
    Base::accept();
    proof_.begin(*this, port_);
  }
  void connect() override {
    Base::connect();
    proof_.begin(*this, this->link().peer.port);
  }
  [[nodiscard]] Json evidence() const override {
    Json evidence = Base::evidence();
    if (!library_.empty()) evidence["library"] = library_;
    proof_.add_to(evidence);
    return evidence;
  }

 private:
  std::string library_;
  PathProof proof_;
  int port_ = 0;
};

}  // namespace socklab
