// The transports of the Windows agent.
#pragma once

#include "transports/stream_sockets.hpp"

namespace socklab {

std::unique_ptr<Transport> make_tcp(const Link& link);
std::unique_ptr<Transport> make_udp(const Link& link);
std::unique_ptr<Transport> make_fast_path(const Link& link);
void probe_fast_path();

// The calls that this link's engine needs its sockets made with. Throws Unsupported for a setting that
// cannot act on Windows.
const SocketCalls& calls_for(const Link& link);

void add_warning(Json& evidence, const char* code, const std::string& cause, const char* remedy);
// Adds what the reader of any Windows figure should know.
Json with_windows_warnings(Json evidence, const Link& link);

}  // namespace socklab
