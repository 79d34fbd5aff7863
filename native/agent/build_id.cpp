#include "agent/registry.hpp"

namespace socklab {

const char* build_id() { return SOCKLAB_BUILD_ID; }

}  // namespace socklab
