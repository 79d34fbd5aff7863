// The agent's main thread. It only ever waits for input, so the end of input is always seen at once.
#include "agent/serve.hpp"

#include <chrono>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "agent/frames.hpp"
#include "agent/held_file.hpp"
#include "agent/part.hpp"
#include "agent/program.hpp"
#include "agent/registry.hpp"
#include "agent/trial.hpp"
#include "platform/lock.hpp"
#include "transports/socket_options.hpp"

namespace socklab {
namespace {

constexpr int kProtocol = 1;

void answer(const char* type, Json head) {
  head["type"] = type;
  write_frame(head);
}

std::string text_of(const Json& frame, const char* key) {
  return frame.contains(key) && !frame[key].is_null() ? frame[key].get<std::string>() : "";
}

// A setting that is neither this agent's nor declared as the controller's own would have no effect.
void refuse_unknown_settings(const Json& hop) {
  Json unknown = hop.at("settings");
#define SOCKLAB_ERASE(Type, key, fallback) unknown.erase(#key);
  SOCKLAB_SETTINGS(SOCKLAB_ERASE)
#undef SOCKLAB_ERASE
  for (const Json& key : hop.value("controller_settings", Json::array()))
    unknown.erase(key.get<std::string>());
  for (const auto& setting : unknown.items())
    throw_if(!is_socket_option(setting.key()), "unknown_setting", setting.key());
}

// With an "error" where the probe throws.
Json try_probe(void (*probe)(), Json found) {
  try {
    if (probe != nullptr) probe();
  } catch (const std::exception& error) {
    found["error"] = error.what();
  }
  return found;
}

Json capabilities() {
  Json all = Json::object();
  for (const TransportRow& row : transport_rows())
    all[row.name] = try_probe(row.probe, {{"kind", "transport"}});
  for (const EngineRow& row : engine_rows()) {
    Json& found = all[row.name] = try_probe(
        row.probe,
        {{"kind", "engine"}, {"waits", row.waits}, {"transports", row.transports}, {"batches", row.batches}});
    if (row.has_multishot != nullptr && !found.contains("error")) found["multishot"] = row.has_multishot();
  }
  return all;
}

// A run that has no ticket yet gets the time of its arrival.
void ask_for_lock(const Json& frame) {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  const auto ticket = frame.value<std::int64_t>("ticket", now / std::chrono::microseconds(1));
  const std::string path = text_of(frame, "path");
  const std::optional<std::string> holder = os::is_first_in_queue(path, ticket)
                                                ? os::lock_host(path, text_of(frame, "holder"))
                                                : os::lock_holder(path);
  answer(holder ? "busy" : "locked", {{"holder", holder.value_or("")}, {"ticket", ticket}});
}

void handle_frame(const Json& frame) {
  const std::string type = frame["type"];
  if (frame.contains("lease_ns")) Part(frame).lease(frame["lease_ns"]);
  if (type == "facts") {
    Json facts = os::facts(frame, text_of(frame, "address"));
    facts["capabilities"] = capabilities();
    answer("facts", facts);
  } else if (type == "route") {
    constexpr int kAnyPort = 9;  // nothing is sent
    const Address peer = Address::parse(text_of(frame, "peer"), kAnyPort);
    answer("route", {{"route", find_route(text_of(frame, "address"), peer)}});
  } else if (type == "clock") {
    answer("clock", {{"now_ns", os::now_ns()}});
  } else if (type == "hold") {
    Json paths = Json::object();
    for (const auto& [name, text] : frame.at("files").items())
      paths[name] = hold_file(text.get<std::string>());
    answer("held", {{"paths", paths}});
  } else if (type == "lock") {
    ask_for_lock(frame);
  } else if (type == "unlock") {
    os::unlock_host();
  } else if (type != "renew") {
    for (const char* key : {"link", "backend"}) {
      if (type == "prepare" && frame.contains(key)) refuse_unknown_settings(frame[key]);
    }
    throw_if(!handle_trial_frame(type, frame) && !handle_program_frame(type, frame), "frame_out_of_turn",
             type);
  }
}

}  // namespace

int serve(const char* launcher) {
  try {
    os::initialise();
    write_marker();
    Json hello = os::identity();
    hello.update({{"protocol", kProtocol}, {"build", build_id()}, {"launcher", launcher}});
    answer("hello", hello);
    while (const auto frame = read_frame(os::read_input)) handle_frame(*frame);
  } catch (const std::exception& error) {
    write_error(error);
    std::_Exit(EXIT_FAILURE);
  }
  // Threads may be spinning or blocked; the kernel frees all that they hold.
  std::_Exit(EXIT_SUCCESS);
}

}  // namespace socklab
