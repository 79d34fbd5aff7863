#include "platform/linux/rdma_devices.hpp"

#include <charconv>
#include <nlohmann/json.hpp>

#include "platform/linux/files.hpp"
#include "platform/linux/libraries.hpp"
#include "platform/sockets.hpp"

namespace socklab::os {
namespace {

constexpr const char* kClass = "/sys/class/infiniband/";

std::string first_line(const std::string& path) {
  const std::string text = read_text(path).value_or("");
  return text.substr(0, text.find('\n'));
}

std::vector<std::string> paths_in(const std::string& folder) {
  std::vector<std::string> paths;
  for (const std::string& name : names_in(folder)) paths.push_back(std::filesystem::path(folder) / name);
  return paths;
}

RdmaDevice read_device(const std::string& name) {
  const std::string folder = kClass + name;
  const std::string description = first_line(folder + "/node_desc");
  // An administrator may overwrite the description; `parent` is an attribute of rxe alone.
  RdmaDevice device{.name = name,
                    .interfaces = names_in(folder + "/device/net"),  // how IP over InfiniBand shows
                    .software = description == "rxe" || description.starts_with("Software iWARP") ||
                                !first_line(folder + "/parent").empty()};
  for (const std::string& port : paths_in(folder + "/ports")) {
    device.link_layer = first_line(port + "/link_layer");
    device.active = device.active || first_line(port + "/state").ends_with("ACTIVE");
    // The kernel fills a GID table from its start, and rxe's has 1024 entries.
    constexpr int kGidsRead = 64;
    for (int gid = 0; gid < kGidsRead; ++gid) {
      const std::string interface = first_line(port + "/gid_attrs/ndevs/" + std::to_string(gid));
      if (!interface.empty()) device.interfaces.insert(interface);
    }
  }
  return device;
}

std::string summary(const RdmaDevice& device) {
  std::string text = device.name + " (" + device.link_layer + (device.active ? ", active" : ", down");
  if (device.software) text += ", software";
  for (const std::string& interface : device.interfaces) text += ", on " + interface;
  return text + ")";
}

}  // namespace

Counters RdmaDevice::counters() const {
  Counters sums;
  for (const std::string& port : paths_in(kClass + name + "/ports")) {
    for (const char* kind : {"/counters", "/hw_counters"}) {
      for (const std::string& path : paths_in(port + kind)) {
        const std::string text = first_line(path);
        std::uint64_t value = 0;
        if (std::from_chars(text.data(), text.data() + text.size(), value).ec == std::errc()) {
          sums[std::filesystem::path(path).filename()] += value;
        }
      }
    }
  }
  sums.erase("lifespan");  // a setting: for how many milliseconds the kernel caches the others
  return sums;
}

std::vector<RdmaDevice> rdma_devices() {
  std::vector<RdmaDevice> devices;
  for (const std::string& name : names_in(kClass)) devices.push_back(read_device(name));
  return devices;
}

std::vector<RdmaDevice> rdma_devices_at(const std::string& address) {
  std::vector<RdmaDevice> devices = rdma_devices();
  std::array<char, IF_NAMESIZE> interface{};
  if (!devices.empty() && !address.empty()) {
    if_indextoname(interface_of(Address::parse(address, 0)), interface.data());
  }
  std::erase_if(devices,
                [&](const RdmaDevice& device) { return !device.interfaces.contains(interface.data()); });
  return devices;
}

Json rdma_facts(const std::string& address) {
  Json facts = Json::object();
  std::string listed;
  for (const RdmaDevice& device : rdma_devices()) listed += (listed.empty() ? "" : "; ") + summary(device);
  if (!listed.empty()) facts["rdma_devices"] = listed;
  if (const auto serving = rdma_devices_at(address); !serving.empty()) {
    facts["rdma_device"] = serving[0].name;
    facts["rdma_device_software"] = serving[0].software;
  }
  for (const char* name : {"librdmacm", "libibverbs"}) {
    void* library = loader != nullptr ? loader->load(std::string(name) + ".so.1") : nullptr;
    if (library != nullptr) facts[name] = loader->file(library);
  }
  return facts;
}

}  // namespace socklab::os
