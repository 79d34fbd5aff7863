#include "platform/linux/supervisor.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <sstream>

#include "platform/linux/process_tree.hpp"
#include "platform/linux/scratch.hpp"

namespace socklab::os {
namespace {

struct Pipe {
  Descriptor out;
  Descriptor in;
};

Pipe make_pipe() {
  std::array<int, 2> ends{};
  checked(pipe2(ends.data(), O_CLOEXEC), "pipe");
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

// The kernel drops a CPU that it does not allow, so each is first tried alone.
void pin_process(const std::vector<int>& cpus) {
  for (const int& cpu : cpus) {
    if (!set_allowed_cpus({&cpu, 1})) throw_error("cannot_pin", cpu, Errno{});
  }
  if (!cpus.empty() && !set_allowed_cpus(cpus)) fail("sched_setaffinity", errno);
}

// Python, as the module's launcher, sets LC_CTYPE in place of the C locale. /proc has what it was given.
void restore_locale() {
  std::istringstream given(read_text("/proc/self/environ").value_or(""));
  unsetenv("LC_CTYPE");  // NOLINT(concurrency-mt-unsafe): there is one thread
  for (std::string entry; std::getline(given, entry, '\0');) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe)
    if (entry.starts_with("LC_CTYPE=")) setenv("LC_CTYPE", &entry[entry.find('=') + 1], 1);
  }
}

// The controller kills a stuck agent by a word in its command line, and must not hit the supervisor too.
void rename_process(std::string_view name) {
  const std::size_t size = read_text("/proc/self/cmdline").value_or("").size();
  if (size == 0) return;
  std::memset(program_invocation_name, 0, size);
  name.copy(program_invocation_name, size - 1);
}

[[noreturn]] void become_command(const std::string& command, int output, int errors) {
  setsid();
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (int number = 1; number < NSIG; ++number) static_cast<void>(std::signal(number, SIG_DFL));
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
  dup2(output, STDOUT_FILENO);
  dup2(errors, STDERR_FILENO);
  execlp("sh", "sh", "-c", "--", command.c_str(), nullptr);
  std::_Exit(127);
}

void report_until_released(int command, int news, int release, const sigset_t& blocked) {
  const Descriptor signals(checked(signalfd(-1, &blocked, SFD_CLOEXEC), "signalfd"));
  std::array<pollfd, 2> entries{{{release, POLLIN, 0}, {signals.get(), POLLIN, 0}}};
  while (poll(entries.data(), entries.size(), -1) < 0 || entries[0].revents == 0) {
    signalfd_siginfo taken{};
    if (entries[1].revents == 0 || read(signals.get(), &taken, sizeof taken) < 0) continue;
    int status = 0;
    pid_t reaped = 0;
    while ((reaped = waitpid(-1, &status, WNOHANG)) > 0) {
      if (reaped == command && write(news, &status, sizeof status) < 0) return;
    }
    if (reaped < 0 && write(news, &Supervised::kAllEnded, sizeof(int)) < 0) return;
  }
}

// The kernel adds up the time of every process that was waited for, in microseconds. /proc has only ticks.
bool report_cpu_time(int pipe) {
  rusage used{};
  getrusage(RUSAGE_CHILDREN, &used);
  const Nanos cpu_ns = ((used.ru_utime.tv_sec + used.ru_stime.tv_sec) * kSecond) +
                       ((used.ru_utime.tv_usec + used.ru_stime.tv_usec) * (kMillisecond / 1000));
  return write(pipe, &cpu_ns, sizeof cpu_ns) > 0;
}

// It keeps the agent's stdout open, so that the controller sees the agent's end only after the command's.
[[noreturn]] void become_supervisor(const std::string& command, const std::string& scratch, Pipe output,
                                    Pipe errors, int news, int release, int cpu_ns) {
  bool failed = false;
  try {
    sigset_t blocked;
    sigfillset(&blocked);
    pthread_sigmask(SIG_SETMASK, &blocked, nullptr);
    static_cast<void>(std::signal(SIGCHLD, SIG_DFL));
    setsid();
    checked(prctl(PR_SET_CHILD_SUBREAPER, 1), "prctl");
    rename_process("socklab-supervisor");
    dup2(Descriptor(checked(open("/dev/null", O_RDONLY), "open")).get(), STDIN_FILENO);
    const pid_t child = checked(fork(), "fork");
    if (child == 0)
      become_command(command, output.in.get(), (errors.in.get() < 0 ? output : errors).in.get());
    output = Pipe();
    errors = Pipe();
    report_until_released(child, news, release, blocked);
  } catch (const std::exception&) {
    failed = true;
  }
  const bool ended = ProcessTree().kill_all(5 * kSecond);
  failed = !report_cpu_time(cpu_ns) || failed;
  std::error_code ignored;
  if (!scratch.empty()) std::filesystem::remove_all(scratch, ignored);
  std::_Exit(ended && !failed ? EXIT_SUCCESS : EXIT_FAILURE);
}

}  // namespace

Supervised start_supervised(const std::string& command, const std::vector<int>& cpus,
                            const std::string& scratch, Streams streams) {
  std::error_code ignored;
  throw_if(std::filesystem::read_symlink("/proc/self", ignored) != std::to_string(getpid()), "foreign_proc");
  restore_locale();
  // Only the command stays on these CPUs, so that reading its output takes no time from it.
  const std::vector<int> own_cpus = allowed_cpus();
  pin_process(cpus);
  static_cast<void>(std::signal(SIGCHLD, SIG_DFL));
  checked(prctl(PR_SET_CHILD_SUBREAPER, 1), "prctl");
  Pipe output = make_pipe();
  fcntl(output.in.get(), F_SETPIPE_SZ, 1 << 20);  // the most that any user may ask for, by default
  Pipe errors = streams == Streams::kApart ? make_pipe() : Pipe();
  Pipe cpu_ns = make_pipe();
  Pipe news = make_pipe();
  Pipe release = make_pipe();
  const Descriptor in_use =
      scratch.empty() ? Descriptor() : make_scratch(scratch);  // the supervisor inherits it
  const pid_t supervisor = checked(fork(), "fork");
  if (supervisor == 0) {
    release.in = Descriptor();
    become_supervisor(command, scratch, std::move(output), std::move(errors), news.in.get(),
                      release.out.get(), cpu_ns.in.get());
  }
  set_allowed_cpus(own_cpus);
  return {supervisor,          std::move(output.out), std::move(errors.out), std::move(cpu_ns.out),
          std::move(news.out), std::move(release.in)};
}

}  // namespace socklab::os
