// The words for errno's values.
#pragma once

#include <system_error>

namespace socklab {

inline const std::error_category& errno_category() { return std::generic_category(); }

}  // namespace socklab
