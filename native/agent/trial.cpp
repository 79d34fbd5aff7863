// A control thread connects, starts the measuring threads, and then sleeps between heartbeats.
#include "agent/trial.hpp"

#include <chrono>
#include <nlohmann/json.hpp>

#include "agent/draining.hpp"
#include "agent/frames.hpp"
#include "agent/hops.hpp"
#include "agent/loading.hpp"
#include "agent/part.hpp"
#include "agent/result.hpp"
#include "measure/slice_median.hpp"
#include "workloads/flood_receiver.hpp"
#include "workloads/message_requests.hpp"

namespace socklab {
namespace {

using std::chrono::nanoseconds;

// Reading the host's counters would disturb a measured message, so it happens this long before the first, and
// just after the last.
constexpr Nanos kLead = 2 * kMillisecond;

struct MeasuringThread {
  Counters counters;
  Counters backend_counters;
  std::thread thread;
  int id = 0;
  bool ended = false;
};

// The end of a turn of one-way traffic.
struct Settling {
  Expected expected;
  bool had_slice = false;
  Nanos asked_ns = 0;
};

Nanos time_in(const Json& frame, const char* key) {
  return std::clamp<Nanos>(frame.at(key).get<Nanos>(), 0, kForever / 8);
}

// How long a healthy trial may make no progress, beyond its stall timeout.
Nanos longest_silence_ns(const Settings& settings) {
  const Nanos gap_ns = settings.rate > 0 ? static_cast<Nanos>(std::min(20e9 / settings.rate, 1e15)) : 0;
  return gap_ns + (settings.datagrams() ? longest_timeout_ns(settings) + settings.drain_ns : 0);
}

class Trial {
 public:
  explicit Trial(const Json& frame)
      : part_(frame),
        spec_(parse_spec(frame)),
        settings_(spec_.hop.settings),
        hardware_events_(frame.value("hardware_events", Json::object())),
        keeps_spans_(frame.value("keep_spans", false)),
        warming_ns_(frame.value("warming_ns", 25 * kMillisecond)) {
    if (frame.contains("load")) load_ = parse_spec({{"link", frame["load"]}});
    group_.turns.on_pause = [this](const TurnReport& turn) {
      for (const MeasuringThread& member : threads_) {
        for (const Delivery& peer : member.counters.peers) slice_median_.add(peer.delay);
      }
      part_.write({{"type", "paused"},
                   {"median_ns", slice_median_.take()},
                   {"turn_ns", turn.turn_ns},
                   {"measured_ns", turn.measured_ns},
                   {"confirmed", turn.confirmed},
                   {"windows", turn.windows},
                   {"progress", total(&Counters::progress)}});
    };
    control_ = std::thread([this] { run(); });
  }

  // True if it has handed in its result. None of its threads is left then, and it may be destroyed.
  bool join() {
    if (!await(0, [&] { return reported_; })) return false;
    control_.join();
    return true;
  }

  bool handle(const std::string& type, const Json& frame) {
    if (type == "turn") {  // without waking the control thread
      renew_lease(slack_ns_);
      group_.turns.give({time_in(frame, "slice_ns"), time_in(frame, "warm_ns"), frame.at("warm_cycles"),
                         time_in(frame, "window_ns"), frame.at("windows")});
      return true;
    }
    if (type == "announce") {
      group_.turns.give({});
      group_.turns.open();
      part_.write({{"type", "counted"}});
      return true;
    }
    const std::scoped_lock lock(mutex_);
    if (type == "start") {
      started_ = true;
      start_at_ns_ = frame.value("at_ns", Nanos{0});
    } else if (type == "measure") {
      group_.extend_duration(time_in(frame, "duration_ns"));
      sliced_ = frame.contains("slice_ns");
      if (sliced_) group_.turns.set_first_slice(time_in(frame, "slice_ns"));
      measure_at_ns_ = frame.value("at_ns", Nanos{0});
      measure_asked_ = true;
    } else if (type == "pause") {
      group_.turns.close(frame.at("had_slice"), settings_.polls());
    } else if (type == "settle") {
      settling_ = {{frame.at("sent"), 0, frame.at("segments")}, frame.at("had_slice"), os::now_ns()};
    } else if (type == "wind_down") {
      group_.wind_down();
    } else if (type == "stop") {
      started_ = stop_asked_ = true;
      if (frame.contains("sent")) expected_ = {frame["sent"], frame.at("warm"), frame.at("segments")};
    } else {
      return false;
    }
    changed_.notify_all();
    return true;
  }

 private:
  template <class Condition>
  bool await(Nanos max_wait_ns, Condition condition) {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, nanoseconds(max_wait_ns), condition);
  }

  // The hard deadline: the agent ends unless it keeps making progress, whatever became of the controller.
  void renew_lease(Nanos extra_ns = 0) const {
    part_.lease((2 * settings_.stall_timeout_ns) + (3 * kSecond) + extra_ns);
  }

  void run() {
    constexpr Nanos kSetUp = 60 * kSecond;
    try {
      renew_lease(kSetUp);
      if (load_) {
        const auto note_progress = [&](bool done = false) {
          renew_lease(kSetUp);
          part_.write({{"type", "loading"}, {"done", done}});
        };
        note_progress();
        run_loading(*load_, note_progress);
        note_progress(true);
      }
      hops_.connect();
      const Json options = hops_.transport().options();
      start_threads();
      start_hardware_counters();
      part_.write({{"type", "ready"}, {"options", options}});
      while (!await(kSetUp, [&] { return started_; })) {
      }
      supervise();
      report();
    } catch (const std::exception& error) {
      part_.write_error(error);
    }
  }

  void start_threads() {
    const bool sink = settings_.traits.one_way && !spec_.hop.connects;
    const std::uint32_t count = settings_.threads + (sink ? settings_.workers : 0);
    for (std::uint32_t thread = 0; thread < count; ++thread) {
      MeasuringThread& member = threads_.emplace_back();
      if (keeps_spans_) member.counters.cpu.keep_spans(member.counters.paused_ns);
      group_.turns.join();
      const Task task = hops_.task_for(thread, group_, member.counters, member.backend_counters);
      member.thread = std::thread([this, &member, task] { run_thread(task, member); });
    }
    if (group_.await_ready(count)) return;
    const std::scoped_lock lock(mutex_);
    std::rethrow_exception(failure_);
  }

  void start_hardware_counters() {
    if (!settings_.auto_warmup && settings_.warmup_ns <= kLead) return;
    std::vector<int> ids(threads_.size());
    std::ranges::transform(threads_, ids.begin(), &MeasuringThread::id);
    hardware_.start(hardware_events_, ids);
  }

  void run_thread(const Task& task, MeasuringThread& member) {
    std::exception_ptr failure;
    member.id = os::thread_id();
    os::Totals at_start;
    ThreadGroup::totals_at_start = &at_start;
    try {
      os::enter_measuring_thread(spec_.cpus.empty() ? -1 : spec_.cpus[task.thread % spec_.cpus.size()]);
      if (hops_.has_fixed_sockets()) os::copy_descriptors();
      hops_.loop()(task);
    } catch (const std::exception&) {
      failure = std::current_exception();
      member.counters.cpu.close();
    }
    ThreadGroup::totals_at_start = nullptr;
    for (const auto& [name, now] : os::thread_totals()) {
      if (const auto then = at_start.find(name); then != at_start.end())
        member.counters.totals[name] = now - then->second;
    }
    {
      const std::scoped_lock lock(mutex_);
      if (!failure_ && !group_.stopping()) failure_ = failure;
      member.ended = true;
      ++ended_;
      changed_.notify_all();
    }
    group_.turns.leave();
    group_.note_ended();
  }

  [[nodiscard]] std::uint64_t total(LiveCounter Counters::* counter) const {
    std::uint64_t sum = 0;
    for (const MeasuringThread& member : threads_) sum += (member.counters.*counter).get();
    return sum;
  }

  [[nodiscard]] bool has_moved() {
    const std::uint64_t progress =
        total(&Counters::progress) + total(&Counters::warm_received) + total(&Counters::stall_checks);
    return std::exchange(progress_, progress) != progress;
  }

  // Sends a heartbeat if one is due, and says how long it is until the next.
  Nanos heartbeat() {
    const Nanos now_ns = os::now_ns();
    if (now_ns >= heartbeat_ns_) {
      const bool moved = has_moved();
      const bool overtime = now_ns > planned_end_ns_;
      if (overtime && moved) renew_lease(slack_ns_);
      part_.write({{"type", "heartbeat"}, {"progress", progress_}, {"overdue", overtime && !moved}});
      heartbeat_ns_ = now_ns + spec_.heartbeat_ns;
    }
    return heartbeat_ns_ - now_ns;
  }

  // True once the threads have ended, one has failed, or the controller has said stop. Needs the mutex.
  [[nodiscard]] bool over() const { return ended_ == threads_.size() || failure_ || stop_asked_; }

  // Sends heartbeats until this time. True if the condition held first.
  template <class Condition>
  bool heartbeat_until(Nanos time_ns, Condition condition) {
    while (!await(std::min(heartbeat(), time_ns - os::now_ns()), condition)) {
      if (os::now_ns() >= time_ns) return false;
    }
    return true;
  }

  // Reports on the warm-up, from this time on, until the controller finds the path steady.
  void report_warming(Nanos from_ns) {
    for (Nanos due_ns = from_ns; !heartbeat_until(due_ns, [&] { return over() || measure_asked_; });) {
      const PathDelay delay = PathDelay::of(hops_.flows());
      const Nanos now_ns = os::now_ns();
      part_.write({{"type", "warming"},
                   {"elapsed_ns", now_ns - start_ns_},
                   {"progress", total(&Counters::progress)},
                   {"retransmits", delay.retransmits},
                   {"flows_answered", total(&Counters::flows_answered)},
                   {"reply_bytes", threads_[0].counters.server.largest_reply.get()},
                   {"min_rtt_ns", delay.min_rtt_ns},
                   {"srtt_ns", delay.srtt_ns}});
      due_ns = now_ns + warming_ns_;
    }
  }

  // Only a sender sends heartbeats, and only in a long turn: they would disturb the slices of other trials.
  void await_last_turn() {
    for (std::uint64_t seen = 0; !await(0, [&] { return over(); });) {
      if (await(spec_.heartbeat_ns, [&] { return over() || settling_; })) {
        settle();
        continue;
      }
      if (has_moved()) renew_lease(slack_ns_);
      const std::uint64_t turn = group_.turns.current();
      if (std::exchange(seen, turn) == turn && turn != 0 && spec_.hop.connects)
        part_.write({{"type", "heartbeat"}, {"progress", progress_}, {"overdue", false}});
    }
    heartbeat_ns_ = os::now_ns() + spec_.heartbeat_ns;
  }

  // Its wait sends heartbeats, and ends early if the condition holds.
  template <class Condition>
  Draining draining(Condition ends) {
    Draining made{settings_, {}, hops_.flows(), [=, this](Nanos wait_ns) {
                    return !await(std::min(heartbeat(), wait_ns), ends);
                  }};
    for (const MeasuringThread& member : threads_) made.threads.push_back(&member.counters);
    return made;
  }

  void settle() {
    std::unique_lock lock(mutex_);
    const std::optional<Settling> turn = std::exchange(settling_, std::nullopt);
    lock.unlock();
    if (!turn) return;
    renew_lease(slack_ns_);
    heartbeat_ns_ = os::now_ns() + spec_.heartbeat_ns;
    const Draining arriving = draining([this] { return over(); });
    const std::optional<Nanos> emptied_ns = arriving.finish_turn(turn->expected);
    if (!emptied_ns) return;
    group_.turns.end_arrivals(arriving.latest_timed_ns());
    group_.turns.close(turn->had_slice, settings_.polls());
    part_.write({{"type", "counted"}, {"emptying_ns", *emptied_ns - turn->asked_ns}});
  }

  // The time for which the controller has set a step, or 0.
  Nanos appointed(const Nanos& time_ns) {
    const std::scoped_lock lock(mutex_);
    return time_ns;
  }

  // Releases the threads, at the appointed time if there is one. A warm-up absorbs a late wake-up, so that it
  // still ends together with those of other agents.
  void start() {
    const Nanos at_ns = appointed(start_at_ns_);
    const Nanos wait_ns = std::max<Nanos>(at_ns - os::now_ns(), 0);
    renew_lease(wait_ns + (spec_.leased ? 0 : settings_.warmup_ns + settings_.duration_ns + slack_ns_));
    if (settings_.auto_warmup) group_.warm_up_until(kForever);
    if (part_.id() == 0) group_.turns.network.open();  // the stack's counters tell nothing of one part
    if (at_ns != 0) {
      part_.write({{"type", "started"}});
      heartbeat_ns_ = os::now_ns() + spec_.heartbeat_ns;
      heartbeat_until(at_ns, [&] { return over(); });
    }
    group_.turns.host_load.open();
    const Nanos late_ns = os::now_ns() - at_ns;
    start_ns_ = group_.start(late_ns >= 0 && late_ns < settings_.warmup_ns ? at_ns : 0);
    if (at_ns != 0) return;
    part_.write({{"type", "started"}});
    heartbeat_ns_ = start_ns_ + spec_.heartbeat_ns;
  }

  void supervise() {
    HostLoad& load = group_.turns.host_load;
    const auto is_over = [&] { return over(); };
    start();
    Nanos begin_ns = start_ns_ + settings_.warmup_ns;
    if (settings_.auto_warmup) {
      report_warming(begin_ns - (2 * kLead));
      hardware_.stop();
      begin_ns = std::max({begin_ns, os::now_ns() + kLead, appointed(measure_at_ns_)});
      group_.warm_up_until(begin_ns);
      renew_lease(spec_.leased ? 0 : group_.duration_ns(settings_) + slack_ns_);
    }
    planned_end_ns_ = begin_ns + group_.duration_ns(settings_);
    if (begin_ns - kLead > start_ns_) {
      heartbeat_until(begin_ns - kLead, is_over);
      hardware_.stop();
      load.open();
    }
    // Over UDP the wait for what was lost follows the traffic, and is no part of the load.
    const bool timed = settings_.datagrams() && settings_.count == 0;
    if (await(0, [&] { return sliced_; })) await_last_turn();
    heartbeat_until(timed ? planned_end_ns_ + (5 * kLead) : kForever, is_over);
    load.close();
    heartbeat_until(kForever, is_over);
    if (settings_.wake_threshold > 0) group_.shared<AwakeThreads>(settings_.threads).wake_all();
    drain();
    part_.write({{"type", "ended"}});  // a large result takes time to follow
    stop_threads();
  }

  void drain() {
    std::unique_lock lock(mutex_);
    const std::optional<Expected> expected = expected_;
    lock.unlock();
    if (expected) draining([this] { return failure_ != nullptr; }).finish_trial(*expected, start_ns_);
  }

  void stop_threads() {
    group_.stop();
    while (!await(0, [&] { return ended_ == threads_.size(); })) {
      {
        const std::scoped_lock lock(mutex_);
        for (MeasuringThread& member : threads_) {
          if (!member.ended) os::interrupt(member.thread);
        }
      }
      await(std::min(heartbeat(), kMillisecond), [&] { return ended_ == threads_.size(); });
    }
    for (MeasuringThread& member : threads_) member.thread.join();
  }

  void report() {
    ResultWriter writer;
    group_.turns.network.close();
    const PathDelay delay = PathDelay::of(hops_.flows());
    Json result{{"type", "result"},
                {"origin_ns", group_.origin()},
                {"start_ns", start_ns_},
                {"measure_ns", planned_end_ns_ - group_.duration_ns(settings_)},
                {"min_rtt_ns", delay.min_rtt_ns},
                {"srtt_ns", delay.srtt_ns},
                {"host_load", group_.turns.host_load.readings()},
                {"host_load_ns", group_.turns.host_load.span_ns()},
                {"network", group_.turns.network.readings()},
                {"hardware", hardware_.read()},
                {"slices", group_.turns.slices()},
                {"took_turns", await(0, [&] { return sliced_; })},
                {"options_after", hops_.transport().options()},
                {"evidence", hops_.transport().evidence()}};
    for (const MeasuringThread& member : threads_) {
      result["threads"].push_back(writer.describe(member.counters));
      if (spec_.backend) result["backend_threads"].push_back(writer.describe(member.backend_counters));
    }
    if (spec_.backend) result["backend_evidence"] = hops_.backend_transport().evidence();
    try {
      if (failure_) std::rethrow_exception(failure_);
    } catch (const std::exception& error) {
      result.update({{"failure", error.what()}, {"errno", errno_of(error)}});
    }
    // A large result takes time to cross a slow link. The controller renews the lease while it is arriving.
    renew_lease();
    {
      const std::scoped_lock lock(mutex_);
      reported_ = true;
    }
    writer.write(std::move(result), part_);
  }

  const Part part_;
  const Spec spec_;
  const Settings& settings_;
  const Json hardware_events_;
  const bool keeps_spans_;
  const Nanos warming_ns_;  // between two reports on the warm-up
  std::optional<Spec> load_;
  os::HardwareCounters hardware_;
  Hops hops_{spec_, part_};
  ThreadGroup group_;
  std::deque<MeasuringThread> threads_;
  Nanos start_ns_ = 0;
  Nanos planned_end_ns_ = kForever;
  const Nanos slack_ns_ = longest_silence_ns(settings_);
  Nanos heartbeat_ns_ = 0;
  std::uint64_t progress_ = 0;
  SliceMedian slice_median_;
  std::thread control_;

  std::mutex mutex_;  // guards what follows, and each thread's `ended`
  std::condition_variable changed_;
  bool started_ = false;
  bool measure_asked_ = false;
  bool sliced_ = false;
  bool stop_asked_ = false;
  bool reported_ = false;
  Nanos start_at_ns_ = 0;
  Nanos measure_at_ns_ = 0;
  std::optional<Expected> expected_;
  std::optional<Settling> settling_;
  std::size_t ended_ = 0;
  std::exception_ptr failure_;
};

}  // namespace

bool handle_trial_frame(const std::string& type, const Json& frame) {
  // Never destroyed: serve() ends the process with its threads running.
  static std::map<std::uint32_t, Trial> trials;
  const Part part(frame);
  const auto found = trials.find(part.id());
  if (type == "drop") {
    if (found != trials.end() && found->second.join()) trials.erase(found);
    part.forget();
    return true;
  }
  if (found != trials.end()) return found->second.handle(type, frame);
  return type == "prepare" && trials.try_emplace(part.id(), frame).second;
}

}  // namespace socklab
