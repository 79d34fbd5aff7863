// The socket engine on Windows: WSAPoll, and one plain call for each buffer.
#include "engines/socket_parts.hpp"

namespace socklab {
namespace {

[[noreturn]] void refuse_batch() {
  throw Unsupported("Winsock's plain calls move one datagram each, so `batch` cannot act",
                    R"(set batch = 1, or engine = "iocp" or "rio")");
}

}  // namespace

std::unique_ptr<Readiness> make_scalable_readiness(std::span<Flow* const> flows) { return make_poll(flows); }

std::unique_ptr<SpecialSender> make_special_sender(const EngineSetup& setup, const os::Memory& /*memory*/) {
  if (setup.settings->batch > 1) refuse_batch();
  return nullptr;
}

std::unique_ptr<BatchReceiver> make_batch_receiver(const EngineSetup& /*setup*/, ReceiveSlots& /*slots*/) {
  refuse_batch();
}

// Winsock has no error queue.
void discard_errors(const Socket& /*socket*/) {}

}  // namespace socklab
