// recvmmsg for the socket engine.
#include "engines/linux/gro.hpp"
#include "engines/socket_parts.hpp"

namespace socklab {
namespace {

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

  int receive(const Flow& flow, std::uint32_t index, std::size_t slot, bool sleep,
              Completions& done) override {
    const int count = recvmmsg(flow.socket.handle(), &headers_[slot], setup_.settings->batch,
                               sleep ? MSG_WAITFORONE : MSG_DONTWAIT, nullptr);
    for (int i = 0; i < count; ++i, ++slot) {
      msghdr& header = headers_[slot].msg_hdr;
      slots_.sources[slot].length = header.msg_namelen;
      done.received(index, slots_.at(slot), headers_[slot].msg_len, &slots_.sources[slot],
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

}  // namespace

std::unique_ptr<BatchReceiver> make_batch_receiver(const EngineSetup& setup, ReceiveSlots& slots) {
  return std::make_unique<MultipleReceiver>(setup, slots);
}

}  // namespace socklab
