// Connects this agent's end of its hop, and a front tier to its backend, and deals the flows out to threads.
#pragma once

#include <nlohmann/json.hpp>

#include "agent/registry.hpp"
#include "agent/result.hpp"

namespace socklab {

class Hops {
 public:
  Hops(const Spec& spec, Part part) : spec_(spec), part_(part) {}

  // Returns once every flow is open. A listening end tells the controller how far it has come. After a
  // failure the sockets stay open, so that the peer has no error of its own to report first.
  void connect() {
    const Hop& hop = spec_.hop;
    engine_ = &find_engine(settings_);
    transport_ = make_transport(hop);
    const bool one_socket = settings_.transport == "shm" || (settings_.datagrams() && !hop.connects);
    const std::size_t sockets =
        one_socket ? 0 : std::size_t{settings_.flows} * (hop.connects ? 1 : hop.senders);
    part_.reserve_descriptors(sockets + (std::size_t{9} * settings_.threads));
    if (spec_.backend) {
      backend_engine_ = &find_engine(spec_.backend->settings);
      backend_transport_ = make_transport(*spec_.backend);
      backend_transport_->connect();
      backend_transport_->connected(spec_.backend->peer.port);
    }
    if (hop.connects) {
      transport_->connect();
      transport_->connected(hop.peer.port);
    } else {
      const ListenAddress endpoint = transport_->listen();
      part_.write({{"type", "prepared"}, {"endpoint", endpoint}});
      transport_->accept();
      transport_->connected(endpoint.port);
      part_.write({{"type", "accepted"}});
    }
    for (Flow& flow : transport_->flows()) flows_.push_back(&flow);
  }

  // Flows go to the threads in turn. A datagram receiver's threads share its socket instead.
  Task task_for(std::uint32_t thread, ThreadGroup& group, Counters& counters, Counters& backend_counters) {
    Task task{spec_, spec_.hop, group, counters, thread, {}, transport_.get()};
    if (settings_.datagrams() && !spec_.hop.connects) {
      task.flows.push_back(flows_[thread % flows_.size()]);
    } else {
      for (std::size_t i = thread; i < flows_.size(); i += settings_.threads) task.flows.push_back(flows_[i]);
    }
    throw_if(task.flows.empty() && !settings_.traits.connection_per_request, "threads_over_flows");
    if (spec_.backend) {
      task.make_backend = [this, thread, &group, &backend_counters] {
        Flow* flow = &backend_transport_->flows().at(thread);
        return backend_engine_->make_backend(
            {spec_, *spec_.backend, group, backend_counters, thread, {flow}});
      };
    }
    return task;
  }

  [[nodiscard]] Loop loop() const {
    return settings_.timestamps ? engine_->run_with_timestamps : engine_->run;
  }
  // Whether every socket of the process is open by now, and stays so until the threads have ended. A library
  // that stands in for the kernel may open descriptors at any time.
  [[nodiscard]] bool has_fixed_sockets() const {
    const auto is_plain = [](const Settings& settings) {
      return settings.transport != "rsocket" && !settings.sends_text() &&
             !settings.traits.connection_per_request;
    };
    return part_.id() == 0 && !system_calls().preloaded && is_plain(settings_) &&
           (!spec_.backend || is_plain(spec_.backend->settings));
  }
  [[nodiscard]] std::span<Flow* const> flows() const { return flows_; }
  [[nodiscard]] const Transport& transport() const { return *transport_; }
  [[nodiscard]] const Transport& backend_transport() const { return *backend_transport_; }

 private:
  const Spec& spec_;
  const Part part_;
  const Settings& settings_ = spec_.hop.settings;
  const EngineRow* engine_ = nullptr;
  std::unique_ptr<Transport> transport_;
  const EngineRow* backend_engine_ = nullptr;
  std::unique_ptr<Transport> backend_transport_;
  std::vector<Flow*> flows_;
};

}  // namespace socklab
