#include "agent/program.hpp"

#include <fcntl.h>
#include <sys/wait.h>

#include <climits>
#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <random>

#include "agent/linux/client.hpp"
#include "agent/result.hpp"
#include "measure/host_load.hpp"
#include "measure/network_window.hpp"
#include "platform/linux/process_tree.hpp"
#include "platform/linux/supervisor.hpp"
#include "transports/transport.hpp"

namespace socklab {
namespace {

// 0 if the port can be bound, or else the errno.
int try_port(const Address& address, bool datagrams, bool reuses) {
  const int type = datagrams ? SOCK_DGRAM : SOCK_STREAM;
  const Socket socket(system_calls(), checked(::socket(address.family(), type, 0), "socket"));
  if (reuses && !socket.set(SOL_SOCKET, SO_REUSEADDR, 1)) return errno;
  return bind(socket.handle(), address.get(), address.length) < 0 ? errno : 0;
}

// A port that was given must be free, or the trial would measure whatever holds it. One that is chosen is
// free for both protocols, since iperf3 needs both, and even for a program that does not set SO_REUSEADDR.
int reserve_port(const Json& frame) {
  const int given = frame.at("port");
  const bool datagrams = frame.at("datagrams");
  std::random_device seed;
  for (int tries = 0;; ++tries) {
    // These lie below the ports that Linux gives to outgoing connections.
    const int port = given != 0 ? given : std::uniform_int_distribution(20000, 32767)(seed);
    const Address address = Address::parse(frame.at("address"), port);
    int code = try_port(address, datagrams, given != 0 && !datagrams);
    if (code == EACCES) code = os::listeners(port, datagrams).empty() ? 0 : EADDRINUSE;
    if (code == 0 &&
        (given != 0 || (os::listeners(port, true).empty() && os::listeners(port, false).empty())))
      return port;
    if (code != 0 && (code != EADDRINUSE || given != 0 || tries > 1000)) fail_to_bind(address, code);
  }
}

// The processes' CPU time within some windows. `CpuReading` in socklab/measurement/agent_result.py has the
// keys.
class TreeCpu {
 public:
  void open(const os::TreeUsage& now) {
    if (!opened_) opened_ = now;
    if (begin_ns_ == 0) begin_ns_ = now.read_ns;
  }
  void close(const os::TreeUsage& now) {
    if (!opened_) return;
    cpu_ns_ += now.cpu_ns - opened_->cpu_ns;
    span_ns_ += now.read_ns - opened_->read_ns;
    spans_.emplace_back(opened_->read_ns, now.read_ns);
    some_ended_ = some_ended_ || now.ended_faults != opened_->ended_faults;
    for (const auto& [id, ran_ns] : now.thread_cpu_ns)
      busiest_ns_ = std::max(busiest_ns_, thread_cpu_ns_[id] += ran_ns - opened_->thread_cpu_ns[id]);
    opened_.reset();
  }
  [[nodiscard]] Json reading() const {
    return {{"begin_ns", begin_ns_},
            {"span_ns", span_ns_},
            {"spans", spans_},
            {"cpu_ns", cpu_ns_},
            {"busiest_thread_ns", busiest_ns_},
            {"some_ended", some_ended_}};
  }

 private:
  std::optional<os::TreeUsage> opened_;
  std::map<int, Nanos> thread_cpu_ns_;
  std::vector<std::pair<Nanos, Nanos>> spans_;
  Nanos begin_ns_ = 0;
  Nanos span_ns_ = 0;
  Nanos cpu_ns_ = 0;
  Nanos busiest_ns_ = 0;
  bool some_ended_ = false;
};

class Program {
 public:
  explicit Program(const Json& frame)
      : frame_(frame),
        strangers_(os::listeners(port_, datagrams_)),
        command_(os::start_supervised(frame.at("command"), frame.at("cpus"), frame.at("scratch"))) {
    std::thread([this] { keep_output(); }).detach();
    std::thread([this] { follow_news(); }).detach();
    std::thread([this] { run(); }).detach();
  }

  bool handle(const std::string& type, const Json& frame) {
    const std::scoped_lock lock(mutex_);
    if (type == "turn" || type == "pause") {
      if (!over()) count_turn(type == "turn", frame.value("had_slice", true));
      return true;
    }
    if (type == "start") {
      started_ = true;
    } else if (type == "measure") {
      measure_ns_ = os::now_ns() + kLead;
      sliced_ = frame.contains("slice_ns");
    } else if (type == "wind_down") {
      close_windows();
    } else if (type == "stop") {
      after_fault_ = frame.at("after_fault");
      grace_ns_ = after_fault_ ? 300 * kMillisecond : 2 * kSecond;
    } else {
      return false;
    }
    changed_.notify_all();
    return true;
  }

 private:
  using Lock = std::unique_lock<std::mutex>;

  static constexpr Nanos kLead = 2 * kMillisecond;  // as in trial.cpp
  static constexpr std::size_t kMostOutput = 16384;

  // A reader that always waited on the pipe would cost the program a wake-up for each line that it logs. So
  // it naps while little comes, for as long as 100 MB a second would take to fill the pipe.
  void keep_output() {
    constexpr int kNsPerByte = 10;
    Nanos busy_until_ns = 0;
    std::vector<char> piece(std::max(fcntl(command_.output.get(), F_GETPIPE_SZ), PIPE_BUF));
    for (ssize_t size = 0; (size = read(command_.output.get(), piece.data(), piece.size())) != 0;) {
      if (size < 0) continue;
      Lock lock(mutex_);
      output_.append(piece.data(), size);
      truncated_ = truncated_ || output_.size() > kMostOutput;
      output_.erase(0, output_.size() - std::min(output_.size(), kMostOutput));
      if (std::cmp_greater(size, piece.size() / 4)) busy_until_ns = os::now_ns() + kSecond;
      if (os::now_ns() > busy_until_ns)
        changed_.wait_for(lock, std::chrono::nanoseconds(piece.size() * kNsPerByte),
                          [&] { return all_ended_; });
    }
    note([&] { output_ended_ = true; });
  }

  void follow_news() {
    int news = 0;
    for (ssize_t size = 0; (size = read(command_.news.get(), &news, sizeof news)) != 0;) {
      if (size < 0) continue;
      note([&] {
        if (news == os::Supervised::kAllEnded) all_ended_ = true;
        if (news != os::Supervised::kAllEnded) wait_status_ = news;
      });
    }
    note([&] { supervisor_ended_ = true; });
  }

  template <class Update>
  void note(Update update) {
    const std::scoped_lock lock(mutex_);
    update();
    changed_.notify_all();
  }

  // A command that ends well may have left a daemon. A proxy may end with the connection that it served.
  [[nodiscard]] bool died() const {
    return supervisor_ended_ || wait_status_.value_or(0) != 0 || (all_ended_ && !(started_ && may_end_));
  }
  [[nodiscard]] bool over() const { return died() || grace_ns_; }

  // Sends heartbeats while it waits, except among slices. True if the condition held in time.
  template <class Condition>
  bool await_until(Lock& lock, Nanos limit_ns, Condition condition) {
    while (!changed_.wait_for(
        lock, std::chrono::nanoseconds(std::min(limit_ns - os::now_ns(), heartbeat_ns_)), condition)) {
      if (os::now_ns() >= limit_ns) return false;
      if (!sliced_ || grace_ns_) write_frame({{"type", "heartbeat"}, {"progress", 0}, {"overdue", false}});
    }
    return true;
  }

  void renew_lease(Nanos extra_ns = 0) const { os::exit_after((2 * stall_ns_) + (3 * kSecond) + extra_ns); }

  [[nodiscard]] std::vector<std::uint64_t> own_listeners() const {
    std::vector<std::uint64_t> inodes = os::listeners(port_, datagrams_);
    std::erase_if(inodes, [&](std::uint64_t inode) { return std::ranges::count(strangers_, inode) > 0; });
    return inodes;
  }

  void run() {
    try {
      Lock lock(mutex_);
      renew_lease(60 * kSecond);
      const bool listened = await_listener(lock);
      if (listened) watch(lock);
      report(lock, listened);
    } catch (const std::exception& error) {
      write_error(error);
    }
  }

  // Nothing is sent to find out, so that the server's own counts have only the trial's requests.
  bool await_listener(Lock& lock) {
    for (const Nanos limit_ns = os::now_ns() + stall_ns_; own_listeners().empty();) {
      const Nanos now_ns = os::now_ns();
      if (now_ns > limit_ns || await_until(lock, now_ns + (3 * kMillisecond), [&] { return over(); }))
        return false;
    }
    tree_.members();  // the first look is slow
    write_frame({{"type", "prepared"}, {"endpoint", {{"address", frame_["address"]}, {"port", port_}}}});
    write_frame({{"type", "accepted"}});
    write_frame({{"type", "ready"}, {"options", Json::object()}});
    return true;
  }

  void watch(Lock& lock) {
    await_until(lock, kForever, [&] { return started_ || over(); });
    if (over()) return;
    const Nanos warmup_ns = frame_.at("warmup_ns");
    const bool automatic = frame_.at("auto_warmup");
    renew_lease();
    network_.open();
    at_start_ = tree_.usage();
    whole_.open(at_start_);
    if (warmup_ns == 0 && !automatic) open_window();
    start_ns_ = os::now_ns();
    write_frame({{"type", "started"}});
    if (automatic) await_until(lock, kForever, [&] { return measure_ns_ != 0 || over(); });
    measure_ns_ = std::max(measure_ns_, start_ns_ + warmup_ns);
    await_until(lock, measure_ns_ - kLead, [&] { return over() || opened_ns_ != 0; });
    if (opened_ns_ == 0 && !last_) open_window();
    await_until(lock, kForever, [&] { return over(); });
  }

  // What the program does once the traffic has ended is no part of the trial.
  const os::TreeUsage& close_windows() {
    if (last_) return *last_;
    last_ = tree_.usage();
    whole_.close(*last_);
    measured_.close(*last_);
    load_.close();
    return *last_;
  }

  os::TreeUsage open_window() {
    load_.open();
    os::TreeUsage now = tree_.usage();
    measured_.open(now);
    if (opened_ns_ != 0) return now;
    if (const auto busy = os::busy_threads(at_start_, now)) keep_apart(*busy);
    opened_ns_ = os::now_ns();
    return now;
  }

  // Only if that leaves a CPU for each. A thread that has chosen its own CPUs stays as it is.
  void keep_apart(const std::vector<int>& threads) {
    const std::vector<int> spare = frame_.at("spare_cpus");
    busy_threads_ = threads.size();
    for (const int id : threads) {
      if (threads.size() <= spare.size() && os::allowed_cpus(id) == os::allowed_cpus())
        os::set_allowed_cpus(spare, id);
    }
  }

  void count_turn(bool begins, bool had_slice) {
    renew_lease();
    if (!begins && opened_ns_ == 0) open_window();
    const os::TreeUsage now = begins ? open_window() : tree_.usage();
    if (!begins) {
      measured_.close(now);
      load_.close(had_slice);
      network_.close();
    }
    write_frame({{"type", "counted"}, {"cpu_ns", now.cpu_ns}, {"busy_threads", busy_threads_}});
  }

  // Null where that cannot be known.
  Json holds_its_port() {
    const std::vector<std::uint64_t> inodes = own_listeners();
    Json holds = inodes.empty() ? Json() : Json(false);
    for (const std::uint64_t inode : inodes) {
      const std::optional<bool> held = tree_.holds_socket(inode);
      if (held.value_or(false)) return true;
      if (!held) holds = nullptr;
    }
    return holds;
  }

  // Asks, and then kills. False if a process is left.
  bool end(Lock& lock) {
    const Nanos grace_ns = grace_ns_.value_or(0);
    renew_lease(grace_ns + (6 * kSecond));
    if (tree_.signal(SIGTERM, command_.supervisor)) tree_.signal(SIGCONT, command_.supervisor);
    await_until(lock, os::now_ns() + grace_ns, [&] { return all_ended_ || supervisor_ended_; });
    command_.release = Descriptor();
    await_until(lock, os::now_ns() + (6 * kSecond), [&] { return supervisor_ended_; });
    const bool ended = tree_.kill_all(kSecond / 2);
    std::error_code ignored;  // the supervisor has removed it, unless that was killed
    if (const std::string scratch = frame_["scratch"]; !scratch.empty())
      std::filesystem::remove_all(scratch, ignored);
    await_until(lock, os::now_ns() + (kSecond / 10), [&] { return output_ended_; });
    return ended;
  }

  void report(Lock& lock, bool listened) {
    // The sender sees a process's sockets close a moment before its end is known here.
    if (after_fault_) await_until(lock, os::now_ns() + (50 * kMillisecond), [&] { return died(); });
    const os::TreeUsage& last = close_windows();
    network_.close();
    Json program{{"listened", listened},
                 {"died", died()},
                 {"stopped", grace_ns_.has_value()},
                 {"holds_port", holds_its_port()},
                 {"measured", measured_.reading()},
                 {"whole", whole_.reading()},
                 {"discards_children", last.discards_children},
                 {"status", nullptr}};
    if (const auto status = wait_status_)
      program["status"] = WIFEXITED(*status) ? WEXITSTATUS(*status) : -WTERMSIG(*status);
    program["left_running"] = !end(lock);
    program.update({{"output", output_}, {"truncated", truncated_}});
    ResultWriter writer;
    const Counters none;
    writer.write({{"type", "result"},
                  {"origin_ns", 0},
                  {"start_ns", start_ns_},
                  {"measure_ns", measure_ns_},
                  {"min_rtt_ns", 0},
                  {"srtt_ns", 0},
                  {"host_load", load_.readings()},
                  {"host_load_ns", load_.span_ns()},
                  {"network", network_.readings()},
                  {"slices", 0},
                  {"took_turns", sliced_},
                  {"options_after", Json::object()},
                  {"evidence", {{"path", datagrams_ ? "udp" : "tcp"}, {"address", frame_["address"]}}},
                  {"threads", Json::array({writer.describe(none)})},
                  {"program", program}});
  }

  const Json frame_;
  const int port_ = frame_.at("port");
  const bool datagrams_ = frame_.at("datagrams");
  const bool may_end_ = frame_.at("may_end");
  const Nanos stall_ns_ = frame_.at("stall_timeout_ns");
  const Nanos heartbeat_ns_ = frame_.at("heartbeat_ns");
  const std::vector<std::uint64_t> strangers_;  // they had the port before, at another address
  os::Supervised command_;

  std::mutex mutex_;  // guards what follows
  std::condition_variable changed_;
  os::ProcessTree tree_;
  HostLoad load_;
  NetworkWindow network_;
  TreeCpu whole_;  // with the warm-up
  TreeCpu measured_;
  os::TreeUsage at_start_;
  std::size_t busy_threads_ = 0;  // in the warm-up, or 0 if that is not known
  std::optional<os::TreeUsage> last_;
  Nanos start_ns_ = 0;
  Nanos measure_ns_ = 0;
  Nanos opened_ns_ = 0;
  bool started_ = false;
  bool sliced_ = false;
  bool after_fault_ = false;
  std::optional<Nanos> grace_ns_;  // set by `stop`
  std::optional<int> wait_status_;
  bool all_ended_ = false;
  bool supervisor_ended_ = false;
  std::string output_;
  bool truncated_ = false;
  bool output_ended_ = false;
};

}  // namespace

bool handle_program_frame(const std::string& type, const Json& frame) {
  static std::optional<Program>
      program;  // never destroyed: serve() ends the process with its threads running
  if (program) return program->handle(type, frame);
  if (handle_client_frame(type, frame)) return true;
  if (type == "reserve") write_frame({{"type", "reserved"}, {"port", reserve_port(frame)}});
  if (type == "launch") {
    for (const auto& [name, value] :
         frame.at("env").items())  // NOLINTNEXTLINE(concurrency-mt-unsafe): one thread
      checked(setenv(name.c_str(), value.get<std::string>().c_str(), 1), "setenv");
    program.emplace(frame);
  }
  return type == "reserve" || program;
}

}  // namespace socklab
