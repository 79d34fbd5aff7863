// The sending side of `flood`: numbered datagrams, flat out or by a schedule.
#pragma once

#include "workloads/message.hpp"
#include "workloads/schedule.hpp"

namespace socklab {

template <Engine E>
void run_flood_sender(const Task& task) {
  struct FlowState {
    TimedHeader header;  // of the next datagram
    std::byte* out = nullptr;
    std::vector<Buffer> buffers;
    bool busy = false;
  };
  const Settings& settings = task.settings();
  const Format format(settings.size, settings.verify);
  const std::uint32_t segments = settings.segments();
  const std::size_t buffer_stride = round_up(std::size_t{segments} * settings.size, kCacheLine);
  const auto flows = static_cast<std::uint32_t>(task.flows.size());
  EngineSetup setup = task.engine_setup(buffer_stride * settings.batch * flows, kCacheLine);
  setup.max_buffers = settings.batch;
  setup.tick_ns = kTick;
  E engine(setup);
  std::vector<FlowState> states(flows);
  for (std::size_t i = 0; i < flows; ++i) {
    const Flow& flow = *task.flows[i];
    states[i] = {
        {{task.hop.token, flow.id, flow.sender, 0, kFirstSequence}, 0},
        engine.send_memory() + (i * buffer_stride * settings.batch),
        std::vector(settings.batch, Buffer{nullptr, 0, flow.destination ? &*flow.destination : nullptr})};
  }
  Output& output = task.counters.output;
  std::uint32_t busy = 0;

  const auto send = [&](std::uint32_t flow, std::uint32_t count, bool measured, Nanos now_ns) {
    FlowState& state = states[flow];
    TimedHeader header = state.header;
    header.flags = measured ? Header::kMeasured : 0;
    header.sent_ns = now_ns;
    std::size_t used = 0;
    for (std::uint32_t left = count; left > 0; ++used) {
      std::byte* out = state.out + (used * buffer_stride);
      const std::uint32_t here = std::min(left, segments);
      state.buffers[used].data = out;
      state.buffers[used].size = here * format.size();
      format.write_run(out, header, here);
      header.sequence += here;
      left -= here;
    }
    state.header = header;
    (measured ? output.sent : output.warm) += count;
    output.last_ns = now_ns;
    task.counters.progress.add(count);
    const Posted posted = engine.send(flow, {state.buffers.data(), used});
    if (measured && posted.refused_bytes != 0) output.refused += posted.refused_bytes / format.size();
    state.busy = !posted.done;
    busy += posted.done ? 0 : 1;
  };
  const auto reap = [&](Nanos max_wait_ns) {
    for (const Completion& done : engine.reap(std::min(max_wait_ns, kTick))) {
      if (done.event != Event::kSent) continue;
      states[done.flow].busy = false;
      --busy;
      if (states[done.flow].header.measured()) output.refused += done.size / format.size();
    }
  };

  StallWatch stall(settings.stall_timeout_ns);
  const auto await_room = [&](Nanos now_ns, Nanos moved_ns, Nanos max_wait_ns) {
    if (task.stalled(stall, now_ns, moved_ns)) task.fail_stalled();
    task.counters.stall_checks.add(1);
    reap(max_wait_ns);
  };

  Schedule schedule(task, task.group.await_start());
  std::uint32_t flow = 0;
  std::uint32_t sends = 0;
  const auto send_turn = [&] {
    Nanos now_ns = os::now_ns();
    for (Nanos moved_ns = now_ns; schedule.running(now_ns) && !task.group.winding_down();
         now_ns = os::now_ns()) {
      if (busy == flows) {
        await_room(now_ns, moved_ns, schedule.phase_left_ns(now_ns));
      } else if (schedule.due_ns() > now_ns) {
        reap(schedule.idle_ns(now_ns));
      } else {
        do {
          flow = flow + 1 < flows ? flow + 1 : 0;
        } while (states[flow].busy);
        const std::uint32_t count = schedule.take(now_ns, segments * settings.batch);
        if (settings.work_ns > 0) {
          do_work(settings.work_ns * count);
          now_ns = os::now_ns();
        }
        send(flow, count, schedule.measured(), now_ns);
        moved_ns = now_ns;
        if (busy > 0 && busy < flows && ++sends % flows == 0) reap(0);  // frees flows that were held up
      }
    }
  };
  const auto finish_sends = [&](bool /*had_slice*/ = false) {
    for (const Nanos since_ns = os::now_ns(); busy > 0 && !task.group.stopping();)
      await_room(os::now_ns(), since_ns, kTick);
    return false;  // only the controller can tell the receiver that a turn has ended
  };
  do {
    send_turn();
  } while (schedule.pause(finish_sends));
  schedule.close();
  finish_sends();
  task.counters.cpu.close();
  engine.report(task.counters.engine);
}

}  // namespace socklab
