// Facts about a Windows host: its hardware, interfaces, routes and load.
#include <cpuid.h>

#include <nlohmann/json.hpp>

#include "platform/windows/win32.hpp"

namespace socklab {
namespace {

using win32::from_ntdll;
using win32::narrow;
using QuerySystem = LONG(int, void*, ULONG, ULONG*);

// Calls `visit(adapter)` for the adapter that holds this address, if one does.
template <class Visit>
void with_adapter(const Address& address, Visit visit) {
  constexpr ULONG kFlags = GAA_FLAG_SKIP_ANYCAST | GAA_FLAG_SKIP_MULTICAST | GAA_FLAG_SKIP_DNS_SERVER;
  std::vector<IP_ADAPTER_ADDRESSES> list;
  ULONG bytes = 16 << 10;
  ULONG error = ERROR_BUFFER_OVERFLOW;
  while (error == ERROR_BUFFER_OVERFLOW) {
    list.resize((bytes / sizeof list[0]) + 1);
    error = GetAdaptersAddresses(address.family(), kFlags, nullptr, list.data(), &bytes);
  }
  if (error == ERROR_NO_DATA) return;
  if (error != NO_ERROR) win32::fail("GetAdaptersAddresses", error);
  for (const auto* adapter = list.data(); adapter != nullptr; adapter = adapter->Next) {
    for (const auto* held = adapter->FirstUnicastAddress; held != nullptr; held = held->Next) {
      if (held->Address.lpSockaddr->sa_family != address.family()) continue;
      Address candidate = address;
      std::memcpy(candidate.get(), held->Address.lpSockaddr, address.length);
      if (candidate.host() != address.host()) continue;
      visit(*adapter);
      return;
    }
  }
}

Json describe_interface(const Address& address) {
  Json found;
  with_adapter(address, [&](const IP_ADAPTER_ADDRESSES& adapter) {
    found = {{"name", narrow(adapter.FriendlyName)}, {"driver", narrow(adapter.Description)}};
    if (adapter.Mtu != ULONG_MAX) found["mtu"] = adapter.Mtu;
    // Loopback states a speed that limits nothing, and so does every adapter under Wine.
    const bool real = adapter.IfType != IF_TYPE_SOFTWARE_LOOPBACK && win32::wine_version().empty();
    if (real && adapter.ReceiveLinkSpeed != 0 && adapter.ReceiveLinkSpeed != ULLONG_MAX) {
      found["speed_mbps"] = adapter.ReceiveLinkSpeed / 1'000'000;
    }
  });
  return found;
}

std::string registry_text(const wchar_t* key, const wchar_t* name) {
  std::array<wchar_t, 256> text{};
  DWORD bytes = sizeof text;
  if (RegGetValueW(HKEY_LOCAL_MACHINE, key, name, RRF_RT_REG_SZ, nullptr, text.data(), &bytes) != 0)
    return "";
  std::string value = narrow(text.data());
  value.erase(value.find_last_not_of(' ') + 1);
  return value;
}

// GetVersionEx tells a program without a manifest that it runs on Windows 8.
std::string kernel_version() {
  OSVERSIONINFOW version{};
  version.dwOSVersionInfoSize = sizeof version;
  from_ntdll<LONG(OSVERSIONINFOW*)>("RtlGetVersion")(&version);
  return std::to_string(version.dwMajorVersion) + "." + std::to_string(version.dwMinorVersion) + "." +
         std::to_string(version.dwBuildNumber);
}

std::string host_name() {
  std::array<wchar_t, 256> name{};
  DWORD length = name.size();
  return GetComputerNameExW(ComputerNamePhysicalDnsHostname, name.data(), &length) != 0 ? narrow(name.data())
                                                                                        : "";
}

// The machine and the moment of its boot: clones of one image have the same MachineGuid.
std::string kernel_id() {
  constexpr int kSystemTimeOfDayInformation = 3;
  struct TimeOfDay {
    std::int64_t boot, now, zone_bias, zone;
    std::int64_t boot_bias;  // how far the clock has been set since, which moves `boot` too
    std::int64_t sleep_bias;
  } time{};
  from_ntdll<QuerySystem>("NtQuerySystemInformation")(kSystemTimeOfDayInformation, &time, sizeof time,
                                                      nullptr);
  const std::string identity = host_name() +
                               registry_text(LR"(SOFTWARE\Microsoft\Cryptography)", L"MachineGuid") +
                               std::to_string(time.boot - time.boot_bias);
  return "windows-" + std::to_string(std::hash<std::string>{}(identity));
}

// The CPUs that threads may be pinned to, core by core. `classes` gets the efficiency class of each core,
// which is higher for a faster one.
std::vector<std::vector<int>> allowed_cores(std::vector<int>& classes) {
  DWORD_PTR allowed = 0;
  DWORD_PTR present = 0;
  // The process's mask speaks of one processor group only.
  if (GetActiveProcessorGroupCount() > 1 ||
      GetProcessAffinityMask(GetCurrentProcess(), &allowed, &present) == 0) {
    allowed = ~DWORD_PTR{0};
  }
  DWORD bytes = 0;
  GetLogicalProcessorInformationEx(RelationProcessorCore, nullptr, &bytes);
  std::vector<SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX> list(
      (bytes / sizeof(SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX)) + 1);
  if (GetLogicalProcessorInformationEx(RelationProcessorCore, list.data(), &bytes) == 0) {
    win32::fail("GetLogicalProcessorInformationEx");
  }
  std::vector<std::vector<int>> cores;
  for (DWORD offset = 0; offset < bytes;) {  // the entries differ in size
    const auto* core = reinterpret_cast<const SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX*>(
        reinterpret_cast<const std::byte*>(list.data()) + offset);
    const GROUP_AFFINITY& place = core->Processor.GroupMask[0];
    std::vector<int>& cpus = cores.emplace_back();
    for (int bit = 0; bit < win32::kGroupSize; ++bit) {
      if (((place.Mask & allowed) >> bit & 1) != 0) cpus.push_back((place.Group * win32::kGroupSize) + bit);
    }
    classes.push_back((&core->Processor.Flags)[1]);  // older headers have no name for EfficiencyClass
    offset += core->Size;
  }
  return cores;
}

bool under_hypervisor() {
  std::array<unsigned, 4> registers{};
  __get_cpuid(1, registers.data(), &registers[1], &registers[2], &registers[3]);
  return registers[2] >> 31 != 0;
}

struct ProcessorTimes {  // SYSTEM_PROCESSOR_PERFORMANCE_INFORMATION, in units of 100 ns
  std::int64_t idle, kernel, user, deferred, interrupt;
  ULONG interrupts;
};

std::vector<ProcessorTimes> processor_times(WORD group) {
  constexpr int kSystemProcessorPerformanceInformation = 8;
  std::vector<ProcessorTimes> times(GetActiveProcessorCount(group));
  const auto bytes = static_cast<ULONG>(times.size() * sizeof(ProcessorTimes));
  const LONG status =
      GetActiveProcessorGroupCount() == 1
          ? from_ntdll<QuerySystem>("NtQuerySystemInformation")(kSystemProcessorPerformanceInformation,
                                                                times.data(), bytes, nullptr)
          : from_ntdll<LONG(int, void*, ULONG, void*, ULONG, ULONG*)>("NtQuerySystemInformationEx")(
                kSystemProcessorPerformanceInformation, &group, sizeof group, times.data(), bytes, nullptr);
  if (status != 0) times.clear();
  return times;
}

}  // namespace

unsigned interface_of(const Address& address) {
  unsigned index = 0;
  with_adapter(address, [&](const IP_ADAPTER_ADDRESSES& adapter) {
    index = address.family() == AF_INET6 ? adapter.Ipv6IfIndex : adapter.IfIndex;
  });
  return index;
}

// Windows sends from an address only by the interface that has it (the strong host model), so the source
// tells the interface. Connecting a datagram socket picks the source, and sends nothing.
Json find_route(const std::string& own, const Address& peer) {
  const SocketCalls& calls = system_calls();
  const Socket socket(calls, calls.socket(peer.family(), SOCK_DGRAM, 0));
  if (own.empty() && calls.connect(socket.handle(), peer.get(), peer.length) < 0) return nullptr;
  const std::string source = (own.empty() ? socket.local_address() : Address::parse(own, 0)).host();
  const char* loopback = peer.family() == AF_INET ? "127.0.0.1" : "::1";
  return {{"source", source}, {"interface_address", interface_of(peer) != 0 ? loopback : source}};
}

// bind() refuses them all.
bool is_foreign(const Address& /*address*/) { return false; }

void defer_port(const Socket& socket) {
  constexpr int kReuseUnicastPort = 0x3007;  // SO_REUSE_UNICASTPORT, from Windows 10 on
  std::ignore = socket.set(SOL_SOCKET, kReuseUnicastPort, 1);
}

namespace os {

const char* const kPlatform = "windows";

Json identity() { return {{"platform", kPlatform}, {"arch", "x86_64"}, {"pid", GetCurrentProcessId()}}; }

Json facts(const Json& /*request*/, const std::string& address) {
  std::vector<int> classes;
  const std::vector<std::vector<int>> cores = allowed_cores(classes);
  std::vector<int> cpus;
  for (const std::vector<int>& core : cores) cpus.insert(cpus.end(), core.begin(), core.end());
  MEMORYSTATUSEX memory{};
  memory.dwLength = sizeof memory;
  GlobalMemoryStatusEx(&memory);
  LARGE_INTEGER frequency;
  QueryPerformanceFrequency(&frequency);
  Json facts{
      {"cpus", cpus},
      {"cores", cores},
      {"core_classes", classes},
      {"kernel_id", kernel_id()},
      {"hostname", host_name()},
      {"kernel", kernel_version()},
      {"os", registry_text(LR"(SOFTWARE\Microsoft\Windows NT\CurrentVersion)", L"ProductName")},
      {"cpu_model",
       registry_text(LR"(HARDWARE\DESCRIPTION\System\CentralProcessor\0)", L"ProcessorNameString")},
      {"smt", std::ranges::any_of(cores, [](const std::vector<int>& core) { return core.size() > 1; })},
      {"virtual", under_hypervisor()},
      {"memory_bytes", memory.ullTotalPhys},
      {"clock_source", "QueryPerformanceCounter"},
      {"clock_frequency_hz", frequency.QuadPart},
      {"interface", address.empty() ? Json() : describe_interface(Address::parse(address, 0))}};
  if (const std::string wine = win32::wine_version(); !wine.empty()) facts["wine"] = wine;
  return facts;
}

// Deferred procedure calls stand where softirq does. The line ends before steal, which Windows cannot see.
std::string host_load() {
  constexpr std::int64_t kPerTick = 100'000;
  ProcessorTimes sum{};
  std::uint64_t interrupts = 0;
  for (WORD group = 0; group < GetActiveProcessorGroupCount(); ++group) {
    const std::vector<ProcessorTimes> times = processor_times(group);
    if (times.empty()) return "";
    for (const ProcessorTimes& cpu : times) {
      sum = {sum.idle + cpu.idle, sum.kernel + cpu.kernel, sum.user + cpu.user, sum.deferred + cpu.deferred,
             sum.interrupt + cpu.interrupt};
      interrupts += cpu.interrupts;
    }
  }
  const std::int64_t system =
      sum.kernel - sum.idle - sum.deferred - sum.interrupt;  // `kernel` holds all four
  std::string text = "cpu";
  for (const std::int64_t time :
       std::array<std::int64_t, 7>{sum.user, 0, system, sum.idle, 0, sum.interrupt, sum.deferred}) {
    text += " " + std::to_string(time / kPerTick);
  }
  return text + (interrupts > 0 ? "\nintr " + std::to_string(interrupts) : "") + "\n";
}

}  // namespace os
}  // namespace socklab
