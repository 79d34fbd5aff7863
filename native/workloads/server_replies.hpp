// What every client of an HTTP, Redis or framed server does with a reply, whether or not it keeps its
// connections.
#pragma once

#include "protocols/reply_reader.hpp"
#include "protocols/request_mix.hpp"
#include "workloads/task.hpp"

namespace socklab {

// Fails a reply that keeps coming without an end. One that has stopped is a stall like any other.
class ReplyWatch {
 public:
  void add(std::size_t bytes) { bytes_ += bytes; }
  // The size of the reply that has ended.
  std::uint64_t end() {
    began_ns_ = 0;
    return std::exchange(bytes_, 0);
  }
  void check(const Settings& settings, Nanos now_ns) {
    if (began_ns_ == 0) began_ns_ = now_ns;
    if (now_ns - began_ns_ > settings.stall_timeout_ns)
      throw_error("endless_reply", settings.stall_timeout_ns / kMillisecond, bytes_);
  }

 private:
  std::uint64_t bytes_ = 0;
  Nanos began_ns_ = 0;
};

// Why a request had no reply, as the counter of that cause.
using Unanswered = std::uint64_t ServerCounters::*;

// A connection goes through steps: one for each request of `on_connect`, and a last for the trial's
// `request`.
class ServerReplies {
 public:
  explicit ServerReplies(const Task& task) : settings_(task.settings()), counters_(task.counters.server) {
    if (settings_.sends_text()) counters_.replies.resize(Reply::kKinds);
    for (const int status : settings_.expect) expected_.set(status);
    for (const int status : settings_.expect_on_connect) expected_on_connect_.set(status);
  }

  [[nodiscard]] std::unique_ptr<ReplyReader> make_reader() const {
    return make_reply_reader(settings_.protocol, settings_.frame);
  }

  [[nodiscard]] std::size_t last_step() const { return settings_.on_connect.size(); }

  // Returns the step's request, and tells the reader what it is to await.
  std::string_view begin_step(std::size_t step, ReplyReader& reader) const {
    const bool last = step == last_step();
    const std::string_view request = last ? settings_.request : settings_.on_connect[step];
    reader.await(request, last ? expected_ : expected_on_connect_);
    return request;
  }

  // For requests that differ: the reply to HEAD has no body.
  void await(std::string_view request, ReplyReader& reader) const { reader.await(request, expected_); }

  // Whether this is an error that is waited out.
  [[nodiscard]] bool is_starting(const Reply& reply, Nanos waited_ns) const {
    return reply.starting && waited_ns < settings_.stall_timeout_ns;
  }

  // Takes a reply to `on_connect`. False if the server is still starting, so that the step must be repeated.
  [[nodiscard]] bool passes(std::size_t step, const Reply& reply, const ReplyReader& reader,
                            Nanos waited_ns) const {
    if (is_starting(reply, waited_ns)) return false;
    if (reply.error) throw_error("on_connect_error", step + 1, reader.last_error());
    throw_if(reply.closes, "on_connect_closed", step + 1);
    return true;
  }

  // Both count a measured request that has ended.
  void count(const Reply& reply, const ReplyReader& reader) {
    ++counters_.replies[reply.kind];
    if (reply.error) [[unlikely]]
      count_error(reader);
  }
  void count(Unanswered cause) {
    throw_if(settings_.loading, "load_unanswered");
    ++counters_.errors;
    ++(counters_.*cause);
  }

  // A server that refuses connections may be restarting. It is gone if it does so for a whole stall.
  void note_refused(Nanos now_ns) { refused_ns_ = is_refused() ? refused_ns_ : now_ns; }
  void note_answer() { refused_ns_ = 0; }
  [[nodiscard]] bool is_refused() const { return refused_ns_ != 0; }
  void require_server(Nanos now_ns) const {
    throw_if(is_refused() && now_ns - refused_ns_ > settings_.stall_timeout_ns, "server_gone");
  }

 private:
  [[gnu::noinline]] void count_error(const ReplyReader& reader) {
    if (settings_.loading) throw_error("load_error", reader.last_error());
    ++counters_.errors;
    if (!std::exchange(quoted_, true)) counters_.first_error = reader.last_error();
  }

  const Settings& settings_;
  ServerCounters& counters_;
  Statuses expected_;
  Statuses expected_on_connect_;
  bool quoted_ = false;
  Nanos refused_ns_ = 0;  // when the first connection since the latest reply was refused
};

// A thread's share of the requests that differ, with the counts of each pattern.
class MixedRequests {
 public:
  explicit MixedRequests(const Task& task)
      : mix_(task.settings().requests, task.settings().request_seed,
             {(std::uint64_t{task.thread} * task.hop.senders) + task.hop.index,
              std::uint64_t{task.settings().threads} * task.hop.senders}),
        counters_(task.counters.patterns) {
    counters_.resize(task.settings().requests.size());
    for (PatternCounters& each : counters_) each.delay.enable();
  }

  // Null if every request is the same.
  static std::unique_ptr<MixedRequests> of(const Task& task) {
    return task.settings().requests.empty() ? nullptr : std::make_unique<MixedRequests>(task);
  }
  static std::size_t longest(const Settings& settings) {
    std::size_t size = 0;
    for (const RequestPattern& each : settings.requests) size = std::max(size, longest_request(each));
    return size;
  }

  RequestMix& mix() { return mix_; }

  // Both count a measured request that has ended.
  void count(const Ticket& ticket, const Reply& reply, Nanos rtt_ns, std::uint64_t bytes) {
    if (reply.error) return count_error(ticket);
    PatternCounters& own = count_sent(ticket);
    own.misses += reply.kind == Reply::kNil ? 1 : 0;
    own.bytes_received += bytes;
    own.delay.record(rtt_ns);
  }
  void count_error(const Ticket& ticket) { ++count_sent(ticket).errors; }

 private:
  // A request counts once, however often it was sent.
  PatternCounters& count_sent(const Ticket& ticket) {
    PatternCounters& own = counters_[ticket.pattern];
    ++own.sent;
    own.bytes_sent += ticket.size;
    return own;
  }

  RequestMix mix_;
  std::vector<PatternCounters>& counters_;
};

}  // namespace socklab
