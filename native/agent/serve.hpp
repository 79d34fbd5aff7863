#pragma once

namespace socklab {

// Answers the controller's frames until standard input ends, and then ends the process.
[[noreturn]] int serve(const char* launcher);

}  // namespace socklab
