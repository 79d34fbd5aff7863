// The engines and transports of this agent. Each system lists its rows in agent/<system>/registry.cpp.
#pragma once

#include "transports/transport.hpp"
#include "workloads/task.hpp"

namespace socklab {

struct EngineRow {
  std::string_view name;
  std::vector<std::string_view> waits;
  std::vector<std::string_view> transports;
  Loop run;
  std::unique_ptr<Backend> (*make_backend)(const Task&);
  void (*probe)() = nullptr;  // throws where this host cannot run it
  Loop run_with_timestamps = nullptr;
  bool batches = true;  // it can move several buffers a call
  bool (*has_multishot)() = nullptr;
};

struct TransportRow {
  std::string_view name;  // a `transport`, "fast_path" or "preload"
  std::unique_ptr<Transport> (*make)(const Hop&);
  void (*probe)() = nullptr;
};

template <class Kind>
std::unique_ptr<Transport> make_as(const Hop& hop) {
  return std::make_unique<Kind>(hop);
}

std::span<const EngineRow> engine_rows();
std::span<const TransportRow> transport_rows();

// The names, as an error lists them.
std::string join_names(const auto& items, auto name_of) {
  std::string text;
  for (const auto& item : items) (text += text.empty() ? "" : ", ") += std::invoke(name_of, item);
  return text;
}

// These throw for a combination that this agent does not have.
template <class Row>
const Row& find_row(std::span<const Row> rows, const char* kind, const std::string& name) {
  const auto found = std::ranges::find(rows, name, &Row::name);
  if (found == rows.end())
    throw_error("agent_lacks", os::kPlatform, kind, name, join_names(rows, &Row::name));
  return *found;
}

inline const EngineRow& find_engine(const Settings& settings) {
  const EngineRow& row = find_row(engine_rows(), "engine", settings.engine);
  const auto require = [&](const auto& known, const char* key, const std::string& value) {
    if (std::ranges::find(known, value) != known.end()) return;
    throw_error("engine_lacks", row.name, key, value, join_names(known, std::identity()));
  };
  require(row.transports, "transport", settings.transport);
  require(row.waits, "wait", settings.wait);
  throw_if(settings.timestamps && row.run_with_timestamps == nullptr, "timestamps_engine");
  return row;
}

// TLS is a table of socket calls. Whatever goes round that table would send or count the wrong bytes.
inline void require_plain_calls(const Settings& settings) {
  throw_if(settings.transport != "tcp" && settings.transport != "mptcp", "tls_transport", settings.transport);
  throw_if(settings.engine != "socket", "tls_engine", settings.engine);
  throw_if(settings.fast_path, "tls_option", "fast_path");
  throw_if(settings.zerocopy != "off", "tls_option", "zerocopy");
  throw_if(settings.skip_copy, "tls_option", "skip_copy");
  throw_if(settings.timestamps, "tls_option", "timestamps");
  throw_if(!settings.preload.empty(), "tls_option", "preload");
}

inline std::unique_ptr<Transport> make_transport(const Hop& hop) {
  const Settings& settings = hop.settings;
  if (hop.tls) require_plain_calls(settings);
  const auto make = [&](const std::string& name) {
    return find_row(transport_rows(), "transport", name).make(hop);
  };
  if (auto preloaded = settings.preload.empty() ? nullptr : make("preload")) return preloaded;
  throw_if(settings.fast_path && (settings.transport != "tcp" || settings.traits.connection_per_request),
           "fast_path_workload");
  return make(settings.fast_path ? "fast_path" : settings.transport);
}

}  // namespace socklab
