#include "agent/held_file.hpp"

#include "platform/errors.hpp"

namespace socklab {

std::string hold_file(const std::string& /*text*/) { throw_error("program_on_windows"); }

}  // namespace socklab
