// The socket engine on Windows: WSAPoll, and one plain call for each buffer.
#include "engines/socket.hpp"

namespace socklab {

std::unique_ptr<Readiness> make_scalable_readiness(std::span<Flow* const> /*flows*/) { return nullptr; }

std::unique_ptr<SpecialSender> make_special_sender(const EngineSetup& setup, const os::Memory& /*memory*/) {
  throw_if(setup.settings->batch > 1, "winsock_batch");
  return nullptr;
}

std::unique_ptr<BatchReceiver> make_batch_receiver(const EngineSetup& /*setup*/, ReceiveSlots& /*slots*/) {
  throw_error("winsock_batch");
}

std::unique_ptr<Alarm> make_alarm() { return nullptr; }

// Winsock has no error queue.
void discard_errors(const Socket& /*socket*/) {}

}  // namespace socklab
