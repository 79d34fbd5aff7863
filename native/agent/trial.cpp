#include "agent/trial.hpp"
#include "agent/registry.hpp"
#include <nlohmann/json.hpp>
#include "platform/errors.hpp"
namespace socklab {
Json capabilities() { return Json::object(); }
std::unique_ptr<Trial> begin_trial(const Json&) { throw Unsupported("this agent has no workloads", "build a newer one"); }
}
