#pragma once
#include "platform/os.hpp"
namespace socklab { Json capabilities(); const char* build_id(); }
