#include "agent/linux/client.hpp"

#include <sys/eventfd.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "agent/frames.hpp"
#include "measure/host_load.hpp"
#include "platform/linux/process_tree.hpp"
#include "platform/linux/supervisor.hpp"

namespace socklab {
namespace {

class Client {
 public:
  explicit Client(Json frame) : frame_(std::move(frame)) {}

  void start() {
    os::exit_after(timeout_ns_ + (3 * kKilling));
    load_.open();
    began_ns_ = os::now_ns();
    command_ = os::start_supervised(frame_.at("command"), frame_.at("cpus"), frame_.at("scratch"),
                                    os::Streams::kApart);
    write_frame({{"type", "started"}});
    std::thread([this] { run(); }).detach();
  }

  void stop() const { eventfd_write(stop_.get(), 1); }

 private:
  static constexpr Nanos kLastWords = 100 * kMillisecond;  // for a filter that outlives the command
  static constexpr Nanos kGrace = 500 * kMillisecond;
  static constexpr Nanos kKilling = 6 * kSecond;  // the supervisor tries for five seconds

  void run() {
    try {
      const bool in_time = await_until(
          began_ns_ + timeout_ns_, [&] { return status_ || supervisor_ended() || stopped_ || flooded(); });
      const Nanos elapsed_ns = os::now_ns() - began_ns_;
      write_frame({{"type", "ended"}});
      load_.close();
      Json client{{"elapsed_ns", elapsed_ns}, {"timed_out", !in_time}, {"stopped", stopped_}};
      client["begin_ns"] = began_ns_;
      client["status"] = nullptr;
      if (const auto status = status_) {
        client["status"] = WIFEXITED(*status) ? WEXITSTATUS(*status) : -WTERMSIG(*status);
        await_until(os::now_ns() + kLastWords, [&] { return all_ended_; });
      }
      client["left_running"] = !end();
      client.update({{"cpu_ns", cpu_ns()}, {"flooded", flooded()}, {"stdout", output_}, {"stderr", errors_}});
      write_frame({{"type", "result"},
                   {"host_load", load_.readings()},
                   {"host_load_ns", load_.span_ns()},
                   {"took_turns", false},
                   {"threads", Json::array()},
                   {"client", client}});
    } catch (const std::exception& error) {
      write_error(error);
    }
  }

  // Asks first, so that a wrapper such as `docker run` can pass that on. False if a process is left.
  bool end() {
    os::ProcessTree tree;
    if (!all_ended_ && tree.signal(SIGTERM, command_.supervisor))
      await_until(os::now_ns() + kGrace, [&] { return all_ended_ || supervisor_ended(); });
    command_.release = Descriptor();
    await_until(os::now_ns() + kKilling, [&] { return supervisor_ended(); });
    const bool ended = tree.kill_all(kSecond / 2);
    std::error_code ignored;  // the supervisor has removed it, unless that was killed
    if (const std::string scratch = frame_["scratch"]; !scratch.empty())
      std::filesystem::remove_all(scratch, ignored);
    await_until(os::now_ns() + kSecond,
                [&] { return command_.output.get() < 0 && command_.errors.get() < 0; });
    return ended;
  }

  // Null if the supervisor was killed before it could tell.
  [[nodiscard]] Json cpu_ns() const {
    Nanos spent_ns = 0;
    if (!supervisor_ended() || read(command_.cpu_ns.get(), &spent_ns, sizeof spent_ns) <= 0) return nullptr;
    return spent_ns;
  }

  [[nodiscard]] bool supervisor_ended() const { return command_.news.get() < 0; }
  [[nodiscard]] bool flooded() const { return output_.size() + errors_.size() > most_bytes_; }

  // Reads the output and sends heartbeats while it waits. True if the condition held in time.
  template <class Condition>
  bool await_until(Nanos limit_ns, Condition condition) {
    while (!condition()) {
      const Nanos now_ns = os::now_ns();
      if (now_ns >= limit_ns) return false;
      if (now_ns >= next_heartbeat_ns_) {
        write_frame({{"type", "heartbeat"}, {"progress", 0}, {"overdue", false}});
        next_heartbeat_ns_ = now_ns + heartbeat_ns_;
      }
      take_events(std::min(limit_ns, next_heartbeat_ns_) - now_ns);
    }
    return true;
  }

  void take_events(Nanos max_wait_ns) {
    std::array<pollfd, 4> entries{{{command_.output.get(), POLLIN, 0},
                                   {command_.errors.get(), POLLIN, 0},
                                   {command_.news.get(), POLLIN, 0},
                                   {stopped_ ? -1 : stop_.get(), POLLIN, 0}}};
    if (poll(entries.data(), entries.size(), static_cast<int>(max_wait_ns / kMillisecond) + 1) <= 0) return;
    if (entries[0].revents != 0) keep(command_.output, output_);
    if (entries[1].revents != 0) keep(command_.errors, errors_);
    if (entries[2].revents != 0) take_news();
    stopped_ = stopped_ || entries[3].revents != 0;
  }

  void keep(Descriptor& pipe, std::string& kept) {
    const ssize_t size = read(pipe.get(), piece_.data(), piece_.size());
    if (size == 0) pipe = Descriptor();
    if (size > 0 && !flooded()) kept.append(piece_.data(), size);
  }

  void take_news() {
    int news = 0;
    const ssize_t size = read(command_.news.get(), &news, sizeof news);
    if (size == 0) command_.news = Descriptor();
    if (size <= 0) return;
    if (news == os::Supervised::kAllEnded) all_ended_ = true;
    if (news != os::Supervised::kAllEnded) status_ = news;
  }

  const Json frame_;
  const Nanos timeout_ns_ = frame_.at("timeout_ns");
  const Nanos heartbeat_ns_ = frame_.at("heartbeat_ns");
  const std::size_t most_bytes_ = frame_.at("most_bytes");
  const Descriptor stop_{checked(eventfd(0, EFD_CLOEXEC), "eventfd")};

  // Once it has started, only its thread uses what follows.
  os::Supervised command_;
  HostLoad load_;
  Nanos began_ns_ = 0;
  Nanos next_heartbeat_ns_ = 0;
  std::optional<int> status_;  // as wait() gives it
  bool all_ended_ = false;
  bool stopped_ = false;
  std::vector<char> piece_ = std::vector<char>(65536);
  std::string output_;
  std::string errors_;
};

}  // namespace

bool handle_client_frame(const std::string& type, const Json& frame) {
  static std::optional<Client> client;  // never destroyed: serve() ends the process with its thread running
  static bool started = false;
  if (type == "client" && !client) {
    for (const auto& [name, value] :
         frame.at("env").items())  // NOLINTNEXTLINE(concurrency-mt-unsafe): one thread
      checked(setenv(name.c_str(), value.get<std::string>().c_str(), 1), "setenv");
    client.emplace(frame);
    write_frame({{"type", "ready"}, {"options", Json::object()}});
  } else if (type == "start" && client && !std::exchange(started, true)) {
    client->start();
  } else if (type == "stop" && client) {
    client->stop();
  } else {
    return false;
  }
  return true;
}

}  // namespace socklab
