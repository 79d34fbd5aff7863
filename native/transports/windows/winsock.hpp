// The transports of the Windows agent.
#pragma once

#include "engines/windows/queue.hpp"
#include "transports/transport.hpp"

namespace socklab {

// A transport over the calls that this link's engine needs, with what the reader of any Windows figure should
// know. Throws for a setting that cannot act on Windows.
template <class Kind>
std::unique_ptr<Transport> make_on_winsock(const Hop& hop) {
  const Settings& settings = hop.settings;
  throw_if(settings.zerocopy != "off", "not_on_windows", "zerocopy");
  throw_if(settings.skip_copy, "not_on_windows", "skip_copy");
  if (settings.engine == "rio") probe_rio();
  auto transport =
      std::make_unique<Kind>(hop, settings.engine == "rio" ? win32::registered_calls() : system_calls());
  if (const std::string wine = win32::wine_version(); !wine.empty())
    transport->warnings.push_back(Message("wine", wine).text);
  if ((hop.connects || settings.traits.byte_stream) && settings.rate > 0 && settings.wait != "spin")
    transport->warnings.push_back(Message("coarse_timers").text);
  return transport;
}

std::unique_ptr<Transport> make_fast_path(const Hop& hop);
void probe_fast_path();

}  // namespace socklab
