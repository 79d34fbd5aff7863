#include "agent/program.hpp"

#include "platform/errors.hpp"

namespace socklab {

bool handle_program_frame(const std::string& type, const Json& /*frame*/) {
  throw_if(type == "reserve", "program_on_windows");
  throw_if(type == "client", "client_on_windows");
  return false;
}

}  // namespace socklab
