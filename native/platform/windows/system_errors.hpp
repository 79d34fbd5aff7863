// The words for errno's values. The C library has none for the socket errors among them.
#pragma once

#include <system_error>

namespace socklab {

const std::error_category& errno_category();

}  // namespace socklab
