// Clock, threads, the standard streams and memory on Windows.
#include <cstdio>

#include "platform/counters.hpp"
#include "platform/windows/win32.hpp"

namespace socklab::os {
namespace {

constexpr Nanos kFileTimeUnit = 100;

Nanos to_nanos(FILETIME time) {
  return static_cast<Nanos>((std::uint64_t{time.dwHighDateTime} << 32) | time.dwLowDateTime) * kFileTimeUnit;
}

template <class GetTimes>
std::pair<Nanos, Nanos> user_and_system_ns(GetTimes get_times, HANDLE of) {
  FILETIME created{};
  FILETIME ended{};
  FILETIME kernel{};
  FILETIME user{};
  if (get_times(of, &created, &ended, &kernel, &user) == 0) win32::fail("reading CPU times");
  return {to_nanos(user), to_nanos(kernel)};
}

// The documented way to this count lists every thread of the system, which would disturb the trial.
std::int64_t context_switches() {
  struct Information {  // SYSTEM_THREAD_INFORMATION
    std::array<std::byte, 64> times_and_priorities;
    ULONG context_switches, state, wait_reason, padding;
  } information{};
  constexpr int kThreadSystemThreadInformation = 40;
  static auto* const query =
      win32::from_ntdll<LONG(HANDLE, int, void*, ULONG, ULONG*)>("NtQueryInformationThread");
  const bool known = query != nullptr && query(GetCurrentThread(), kThreadSystemThreadInformation,
                                               &information, sizeof information, nullptr) == 0;
  return known ? std::int64_t{information.context_switches} : -1;
}

[[noreturn]] void end_process() {
  TerminateProcess(GetCurrentProcess(), EXIT_FAILURE);
  std::_Exit(EXIT_FAILURE);
}

HANDLE start_watchdog() {
  HANDLE timer = CreateWaitableTimerW(nullptr, FALSE, nullptr);
  if (timer == nullptr) win32::fail("CreateWaitableTimer");
  std::thread([timer] {
    SetThreadPriority(GetCurrentThread(), THREAD_PRIORITY_TIME_CRITICAL);
    WaitForSingleObject(timer, INFINITE);
    std::fputs("the agent reached its hard deadline\n", stderr);
    std::fflush(stderr);
    end_process();
  }).detach();
  return timer;
}

// The rest of the command line's word that begins with `option`.
std::wstring argument(std::wstring_view option) {
  const std::wstring_view line = GetCommandLineW();
  const std::size_t at = line.rfind(option);
  if (at == std::wstring_view::npos) return {};
  const std::wstring_view rest = line.substr(at + option.size());
  return std::wstring(rest.substr(0, rest.find_first_of(L" \"")));
}

// Windows has no ready way to find a process by its arguments. So an agent with --id=WORD enters a job
// of that name, and one with --end=WORD ends that job.
void handle_id_arguments() {
  if (const std::wstring other = argument(L"--end="); !other.empty()) {
    const win32::Handle job(OpenJobObjectW(JOB_OBJECT_TERMINATE, FALSE, (L"socklab-" + other).c_str()));
    const bool gone =
        job ? TerminateJobObject(job.get(), EXIT_FAILURE) != 0 : GetLastError() == ERROR_FILE_NOT_FOUND;
    std::_Exit(gone ? EXIT_SUCCESS : EXIT_FAILURE);
  }
  if (const std::wstring own = argument(L"--id="); !own.empty()) {
    // Where jobs are refused, the end of input and the hard deadline still end the agent.
    win32::Handle job(CreateJobObjectW(nullptr, (L"socklab-" + own).c_str()));
    if (job && AssignProcessToJobObject(job.get(), GetCurrentProcess()) != 0) job.release();
  }
}

}  // namespace

Nanos now_ns() {
  static const Nanos kFrequency = [] {
    LARGE_INTEGER frequency;
    QueryPerformanceFrequency(&frequency);
    return frequency.QuadPart;
  }();
  LARGE_INTEGER ticks;
  QueryPerformanceCounter(&ticks);
  // In two parts, since the product would overflow after a quarter of an hour.
  return (ticks.QuadPart / kFrequency * kSecond) + (ticks.QuadPart % kFrequency * kSecond / kFrequency);
}

void initialise() {
  SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX);  // nobody is there to close a dialog
  handle_id_arguments();
  WSADATA winsock;
  if (const int error = WSAStartup(MAKEWORD(2, 2), &winsock)) win32::fail("WSAStartup", error);
}

// The handles themselves are used, since the C library's streams would translate line ends.
std::size_t read_input(std::span<std::byte> into) {
  DWORD count = 0;
  while (ReadFile(GetStdHandle(STD_INPUT_HANDLE), into.data(), into.size(), &count, nullptr) != 0) {
    // On a pipe an empty write reads as nothing, and the end as an error.
    if (count > 0 || GetFileType(GetStdHandle(STD_INPUT_HANDLE)) != FILE_TYPE_PIPE) return count;
    DWORD waiting = 0;
    if (PeekNamedPipe(GetStdHandle(STD_INPUT_HANDLE), nullptr, 0, nullptr, &waiting, nullptr) == 0) break;
  }
  return 0;
}

void write_output(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    DWORD count = 0;
    if (WriteFile(GetStdHandle(STD_OUTPUT_HANDLE), bytes.data(), bytes.size(), &count, nullptr) == 0)
      end_process();
    bytes = bytes.subspan(count);
  }
}

void exit_after(Nanos delay_ns) {
  static HANDLE timer = start_watchdog();
  LARGE_INTEGER due;
  due.QuadPart = -((delay_ns / kFileTimeUnit) + 1);  // negative is relative
  if (SetWaitableTimer(timer, &due, 0, nullptr, nullptr, FALSE) == 0) win32::fail("SetWaitableTimer");
}

std::uint32_t gso_counted_header_bytes() { return 0; }

std::string interface_counters() { return ""; }

// A process may have millions of handles.
void reserve_descriptors(std::size_t /*count*/) {}

void enter_measuring_thread(int cpu) {
  timeBeginPeriod(1);  // the default lets each timer fire 15 ms late
  if (cpu < 0) return;
  GROUP_AFFINITY affinity{};
  affinity.Group = cpu / win32::kGroupSize;
  affinity.Mask = KAFFINITY{1} << (cpu % win32::kGroupSize);
  if (SetThreadGroupAffinity(GetCurrentThread(), &affinity, nullptr) == 0) {
    throw_error("cannot_pin", cpu, win32::explain(GetLastError()));
  }
}

void copy_descriptors() {}

// Every wait ends soon by itself: see win32::timeout_ms.
void interrupt(std::thread& /*thread*/) {}

Totals thread_totals() {
  const auto [user_ns, system_ns] = user_and_system_ns(GetThreadTimes, GetCurrentThread());
  return {{"user_ns", user_ns}, {"system_ns", system_ns}};
}

Usage usage() {
  PROCESSOR_NUMBER processor{};
  GetCurrentProcessorNumberEx(&processor);
  USHORT node = 0;
  const bool placed = GetNumaProcessorNodeEx(&processor, &node) != 0;
  const auto thread = user_and_system_ns(GetThreadTimes, GetCurrentThread());
  const auto process = user_and_system_ns(GetProcessTimes, GetCurrentProcess());
  return {thread.first + thread.second, process.first + process.second, context_switches(),
          (processor.Group * win32::kGroupSize) + processor.Number, placed ? node : -1};
}

// Only threads of one process, and only on one word: Windows has no `shm` transport.
void sleep_on(std::span<std::atomic<std::uint32_t>* const> words, Nanos max_wait_ns) {
  if (words.size() > 1) throw_error("no_shared_memory");
  std::uint32_t asleep = 1;
  WaitOnAddress(words[0], &asleep, sizeof asleep, win32::timeout_ms(max_wait_ns));
}

void wake(std::atomic<std::uint32_t>& word) { WakeByAddressSingle(&word); }

Memory::Memory(std::size_t size) {
  if (size == 0) return;
  void* pages = VirtualAlloc(nullptr, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
  if (pages == nullptr) {
    const DWORD error = GetLastError();
    win32::fail("allocating " + std::to_string(size) + " bytes", error);
  }
  std::memset(pages, 0, size);
  bytes_ = {static_cast<std::byte*>(pages), size};
}

Memory Memory::huge(std::size_t size) { return Memory(size); }

Memory Memory::shareable(std::size_t /*size*/) { throw_error("no_shared_memory"); }

Memory Memory::adopt(int /*file*/) { throw_error("no_shared_memory"); }

Memory::~Memory() {
  if (!bytes_.empty()) VirtualFree(bytes_.data(), 0, MEM_RELEASE);
}

}  // namespace socklab::os
