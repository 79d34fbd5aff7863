// The system's own socket declarations, and the few POSIX names that they lack.
#pragma once

#include <winsock2.h>
#include <ws2tcpip.h>

// This one needs the two above.
#include <iphlpapi.h>

// Empty macros from the days of 16-bit pointers. System headers that come later still need the capitals.
#undef near
#undef far
#undef NEAR
#undef FAR
#define NEAR
#define FAR

// Winsock has no such flag. Instead, a socket that is given it never blocks.
constexpr int MSG_DONTWAIT = 0;   // NOLINT(readability-identifier-naming)
constexpr int SHUT_WR = SD_SEND;  // NOLINT(readability-identifier-naming)
