#pragma once

#include <string>

namespace socklab {

// Returns a path at which this user's processes can read the text. It is only in this process's memory, so
// nothing is left on the host however the agent ends.
std::string hold_file(const std::string& text);

}  // namespace socklab
