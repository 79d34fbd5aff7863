// The system's own socket declarations, and the few POSIX names that they lack.
#pragma once

#include <winsock2.h>
#include <ws2tcpip.h>

// These need the two above.
#include <iphlpapi.h>
#include <mmsystem.h>

// Empty macros from the days of 16-bit pointers. System headers that come later still need the capitals.
#undef near
#undef far
#undef NEAR
#undef FAR
#define NEAR
#define FAR

// NOLINTBEGIN(readability-identifier-naming)
constexpr int MSG_DONTWAIT = 0;  // instead, a socket that is given this never blocks
constexpr int MSG_TRUNC = 0;     // `skip_copy`, which would pass it, is refused
constexpr int SHUT_WR = SD_SEND;
// NOLINTEND(readability-identifier-naming)
