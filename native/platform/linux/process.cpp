// Clock, threads, signals and memory on Linux.
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>

#include <csignal>
#include <cstdlib>

#include "platform/linux/system.hpp"

namespace socklab::os {
namespace {

using CpuSet = std::array<cpu_set_t, kMostCpus / CPU_SETSIZE>;

void handle(int signal, void (*handler)(int)) {
  struct sigaction action{};  // without SA_RESTART, so that a wait returns EINTR
  action.sa_handler = handler;
  checked(sigaction(signal, &action, nullptr), "sigaction");
}

std::span<std::byte> map(std::size_t size, int flags, int file) {
  if (size == 0) return {};
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, flags | MAP_POPULATE, file, 0);
  if (pages == MAP_FAILED) fail("mmap of " + std::to_string(size) + " bytes", errno);
  return {static_cast<std::byte*>(pages), size};
}

// futex_waitv (Linux 5.16), declared here for older headers.
void sleep_on_several(std::span<std::atomic<std::uint32_t>* const> words, Nanos max_wait_ns) {
  struct Waiter {
    std::uint64_t value, address;
    std::uint32_t flags, reserved;
  };
  constexpr long kFutexWaitv = 449;
  constexpr std::uint32_t kSize32 = 2;
  std::array<Waiter, 128> waiters;
  if (words.size() <= waiters.size()) {
    for (std::size_t i = 0; i < words.size(); ++i) {
      waiters[i] = {1, address_of(words[i]), kSize32, 0};
    }
    const timespec until = to_timespec(now_ns() + max_wait_ns);
    const timespec* limit = max_wait_ns < kForever ? &until : nullptr;
    if (counted(syscall(kFutexWaitv, waiters.data(), words.size(), 0, limit, CLOCK_MONOTONIC)) >= 0) return;
    if (errno == EAGAIN || errno == EINTR || errno == ETIMEDOUT) return;
  }
  throw_error("too_many_shm_flows");
}

// The last argument is "--id=ROLE-TOKEN". Threads inherit the name, which top and perf show.
void take_name_of_role() {
  constexpr std::string_view kOption = "--id=";
  const std::string words = read_text("/proc/self/cmdline").value_or("");
  const std::size_t option = words.rfind(kOption);
  if (option == std::string::npos) return;
  const std::string id = words.substr(option + kOption.size());
  prctl(PR_SET_NAME, id.substr(0, id.rfind('-')).c_str());
}

}  // namespace

Nanos now_ns() { return read_clock(CLOCK_MONOTONIC); }

void initialise() {
  take_name_of_role();
  handle(SIGPIPE, SIG_IGN);
  handle(SIGINT, SIG_DFL);
  handle(SIGALRM, SIG_DFL);
  handle(kInterruptSignal, [](int) {});
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
}

std::size_t read_input(std::span<std::byte> into) {
  while (true) {
    const ssize_t count = read(STDIN_FILENO, into.data(), into.size());
    if (count >= 0) return count;
    if (errno != EINTR) return 0;
  }
}

void write_output(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(STDOUT_FILENO, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) std::_Exit(EXIT_FAILURE);
    if (count > 0) bytes = bytes.subspan(count);
  }
}

void exit_after(Nanos delay_ns) {
  itimerval timer{};
  timer.it_value = {delay_ns / kSecond, ((delay_ns % kSecond) / kMicrosecond) | 1};
  checked(setitimer(ITIMER_REAL, &timer, nullptr), "setitimer");
}

void reserve_descriptors(std::size_t count) {
  rlimit limit{};
  checked(getrlimit(RLIMIT_NOFILE, &limit), "getrlimit");
  if (count <= limit.rlim_cur) return;
  throw_if(count > limit.rlim_max, "descriptor_limit", count, limit.rlim_max);
  limit.rlim_cur = limit.rlim_max;
  checked(setrlimit(RLIMIT_NOFILE, &limit), "setrlimit");
}

void enter_measuring_thread(int cpu) {
  prctl(PR_SET_TIMERSLACK, 1UL);  // the default lets each timer fire 50 us late
  if (cpu >= 0 && !set_allowed_cpus({&cpu, 1})) throw_error("cannot_pin", cpu, Errno{});
}

// close_range (Linux 5.9) closes nothing here. Containers allow it, where they refuse unshare.
// ThreadSanitizer knows descriptors by number alone, and would take those of two threads for one.
void copy_descriptors() {
#ifndef __SANITIZE_THREAD__
  constexpr long kCloseRange = 436;
  constexpr unsigned kUnshare = 2;
  syscall(kCloseRange, ~0U, ~0U, kUnshare);
#endif
}

std::vector<int> allowed_cpus(int thread) {
  CpuSet set{};
  if (sched_getaffinity(thread, sizeof set, set.data()) < 0 && errno != ESRCH)
    fail("sched_getaffinity", errno);
  std::vector<int> cpus;
  for (int cpu = 0; cpu < kMostCpus; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof set, set.data())) cpus.push_back(cpu);
  }
  return cpus;
}

bool set_allowed_cpus(std::span<const int> cpus, int thread) {
  CpuSet set{};
  for (const int cpu : cpus) CPU_SET_S(cpu, sizeof set, set.data());
  return sched_setaffinity(thread, sizeof set, set.data()) == 0;
}

void interrupt(std::thread& thread) { pthread_kill(thread.native_handle(), kInterruptSignal); }

Usage usage() {
  rusage counters{};
  getrusage(RUSAGE_THREAD, &counters);
  unsigned cpu = 0;
  unsigned node = 0;
  const bool placed = syscall(SYS_getcpu, &cpu, &node, nullptr) == 0;
  return {read_clock(CLOCK_THREAD_CPUTIME_ID), read_clock(CLOCK_PROCESS_CPUTIME_ID),
          counters.ru_nvcsw + counters.ru_nivcsw, placed ? static_cast<int>(cpu) : -1,
          placed ? static_cast<int>(node) : -1};
}

void sleep_on(std::span<std::atomic<std::uint32_t>* const> words, Nanos max_wait_ns) {
  if (words.size() > 1) {
    sleep_on_several(words, max_wait_ns);
    return;
  }
  const timespec max_wait = to_timespec(max_wait_ns);
  counted(
      syscall(SYS_futex, words[0], FUTEX_WAIT, 1, max_wait_ns < kForever ? &max_wait : nullptr, nullptr, 0));
}

void wake(std::atomic<std::uint32_t>& word) {
  counted(syscall(SYS_futex, &word, FUTEX_WAKE, 1, nullptr, nullptr, 0));
}

Memory::Memory(std::size_t size) : bytes_(map(size, MAP_PRIVATE | MAP_ANONYMOUS, -1)) {}

// Linux 6.7 aligns a mapping of whole huge pages. The advice comes after the first pages, which are given up.
Memory Memory::huge(std::size_t size) {
  constexpr std::size_t kHugePage = 2 << 20;
  Memory memory(round_up(size, kHugePage));
  if (madvise(memory.data(), memory.size(), MADV_HUGEPAGE) == 0)
    madvise(memory.data(), memory.size(), MADV_DONTNEED);
  std::ranges::fill(memory.bytes_, std::byte{});
  return memory;
}

Memory Memory::shareable(std::size_t size) {
  Descriptor file(checked(syscall(SYS_memfd_create, "socklab", 0), "memfd_create"));
  checked(ftruncate(file.get(), static_cast<off_t>(size)), "ftruncate");
  return adopt(file.release());
}

Memory Memory::adopt(int file) {
  Memory memory;
  memory.file_ = file;
  struct stat status{};
  checked(fstat(file, &status), "fstat");
  memory.bytes_ = map(status.st_size, MAP_SHARED, file);
  return memory;
}

Memory::~Memory() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
  if (file_ >= 0) close(file_);
}

}  // namespace socklab::os
