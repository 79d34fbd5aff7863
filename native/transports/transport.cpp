#include "transports/transport.hpp"

#include <nlohmann/json.hpp>

#include "transports/options.hpp"

namespace socklab {

Json Transport::options() const {
  if (flows_.empty() || !flows_[0].socket) return Json::object();
  return read_options(flows_[0].socket, link_.settings);
}

Json Transport::evidence() const { return {{"path", link_.settings.transport}}; }

}  // namespace socklab
