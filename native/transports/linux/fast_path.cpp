// `fast_path`: TCP whose sends go from socket to socket through a BPF map that both agents share.
//
// A flow's opening header goes through the stack. The sender's socket joins the map after writing it and
// the receiver's after reading it, and no message is sent until both agents are ready: so the switch-over
// can neither lose nor reorder a byte.
#include <nlohmann/json.hpp>

#include "transports/linux/same_kernel.hpp"
#include "transports/linux/sockmap.hpp"
#include "transports/stream_sockets.hpp"

namespace socklab {
namespace {

class FastPath final : public StreamSockets {
 public:
  using StreamSockets::StreamSockets;

  Endpoint listen() override {
    map_ = SocketMap::create(ends());
    counters_ = os::Memory::shareable(ends() * kCacheLine);
    Endpoint endpoint = StreamSockets::listen();
    offer_descriptors({map_.handle(), counters_.file()}, endpoint);
    return endpoint;
  }

  void connect() override {
    std::vector<Descriptor> shared = fetch_descriptors(link().peer);
    map_ = SocketMap(std::move(shared.at(0)));
    counters_ = os::Memory::adopt(shared.at(1).release());
    if (counters_.size() != ends() * kCacheLine)
      throw std::runtime_error("the two ends disagree on the flows");
    StreamSockets::connect();
  }

  // Apart from the opening headers, TCP must have sent no data.
  [[nodiscard]] Json evidence() const override {
    Json evidence = StreamSockets::evidence();
    const std::uint64_t openings = link().connects ? flows().size() : 0;
    const std::uint64_t allowed = openings + evidence.value("retransmits", std::uint64_t{0});
    if (evidence.value("data_segments_sent", allowed + 1) <= allowed) evidence["path"] = "fast_path";
    return evidence;
  }

 private:
  [[nodiscard]] std::size_t ends() const { return std::size_t{2} * link().senders * link().settings.flows; }

  void adopt(Flow& flow) override {
    map_.insert(flow.socket);
    const std::size_t pair = 2 * ((std::size_t{flow.sender} * link().settings.flows) + flow.id);
    const auto counter = [&](bool connects) {
      return reinterpret_cast<std::atomic<std::uint64_t>*>(counters_.data() +
                                                           ((pair + (connects ? 1 : 0)) * kCacheLine));
    };
    flow.read_here = counter(flow.connects);
    flow.read_by_peer = counter(!flow.connects);
  }

  SocketMap map_;
  os::Memory counters_;
};

}  // namespace

std::unique_ptr<Transport> make_fast_path(const Link& link) {
  const Settings& s = link.settings;
  // The kernel accepts MSG_ZEROCOPY and MSG_TRUNC on these sockets, and ignores them.
  if (s.zerocopy == "on" || s.skip_copy) {
    throw Unsupported("the fast path always copies", "drop `zerocopy` and `skip_copy`, or `fast_path`");
  }
  const std::uint64_t in_flight = std::uint64_t{s.flows} * s.depth * std::max(s.size, s.response_size);
  if (s.workload != "stream" && in_flight > std::uint64_t{1} << 30) {
    throw Unsupported("the fast path has no back-pressure, and would queue over 1 GiB in the kernel",
                      "lower `size`, `depth` or `flows`");
  }
  return std::make_unique<FastPath>(link);
}

void probe_fast_path() { SocketMap::create(1); }

}  // namespace socklab
