"""Takes one measured group, and any background load beside it, through the states of a trial.

    checked -> connected -> warming up -> first turn -> finishing -> closed
                                            |    ^
                                            v    |
                                           paused <-> a further turn

An unbroken trial is one whose first turn lasts to its end. Between its turns a sliced trial's agents sleep,
and other trials have the hosts. A failure in any state collects the counts so far, and closes the trial.
Several measured groups have a state machine each, and share a timetable.
"""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from socklab.builder import ResultBuilder
from socklab.drivers import Context, Driver, Turn, driver_for, events
from socklab.drivers.driver import SET_UP_S
from socklab.errors import HostError
from socklab.hosts import Host
from socklab.measurement.endpoints import Endpoint, Group
from socklab.results.findings import Finding, failed
from socklab.scenario import Case
from socklab.settings import Settings
from socklab.slices.control import Window
from socklab.slices.passes import UNBROKEN_NS
from socklab.slices.policy import Slicing
from socklab.trial.dispatch import Dispatcher, Halt
from socklab.trial.steady_state import WarmUp
from socklab.trial.timetable import AfterCue, Cue, Timetable
from socklab.workloads import workload_of

_AT_ONCE = AfterCue()


class _Ended(Exception):
    """The trial ended during the control."""


class StateMachine:
    """`begin` takes the first turn. Unless that has left the trial `closed`, `take_turn` takes the others."""

    def __init__(
        self,
        case: Case,
        groups: Sequence[Group[Host]],
        take_hosts: Callable[[], None] = lambda: None,
        timetable: Timetable | None = None,
        measuring_from: Callable[[int], None] = lambda time_ns: None,
        after_cue: AfterCue = _AT_ONCE,
    ) -> None:
        """The first group is measured, and any other is a background load. `take_hosts` is as in `Member`."""
        self._after_cue, self._is_called_off = after_cue, False
        self._take_hosts, self._timetable = take_hosts, timetable or Timetable(1)
        shared, at_once = self._timetable.shared_agents, self._timetable.groups
        self._groups, self._measured = groups, groups[0]
        self._measuring_from = measuring_from
        stall_s = self._measured.settings.stall_timeout_ns / 1e9
        self._events = Dispatcher(stall_s, self._handle)
        self._drivers: dict[Endpoint[Host], Driver] = {}
        """In the order of the path, from the senders on."""
        for group in groups:
            context = Context(case, group, self._events.messages, self._events.silence_s, shared, at_once)
            self._drivers |= {each: driver_for(each, context) for tier in group.tiers for each in tier}
        self._senders = self._of(self._measured.senders)
        self._listeners = [each for each in self._drivers.values() if each not in self._senders]
        self._watches = [watch for g in groups if (watch := workload_of(g).stall_watch(g, stall_s))]
        self._warm_up: WarmUp | None = None
        """None once it is over, and if the agents time it by themselves."""
        self._slicing: Slicing | None = None
        self._sliced = self._is_steady = self.has_started = self.closed = False
        self._pause: events.Paused | None = None
        self._paused_at, self._progress = time.monotonic(), 0
        self._counted: dict[Endpoint, events.Counted] = {}

    @property
    def is_transparent(self) -> bool:
        return all(driver.is_transparent for driver in self._drivers.values())

    @property
    def has_failed(self) -> bool:
        return bool(self._events.failures)

    def check(self) -> Finding | None:
        """The first thing that keeps a role from starting. Raises HostError."""
        self._take_hosts()
        return next((finding for driver in self._drivers.values() for finding in driver.check()), None)

    def begin(self, slicing: Slicing | None) -> None:
        """Without `slicing`, or if that decides against slices, the first turn is the whole trial."""
        self._slicing = slicing
        if slicing or self._measured.settings.auto_warmup:
            self._warm_up = WarmUp(self._groups)
        with self._closing_on_failure():
            self._set_up()
            self.has_started = True
            if self._await_pause() and slicing:
                with contextlib.suppress(_Ended):
                    slicing.run_control(self._unmeasured, self._busy_threads())
                    if slicing.is_spent:
                        self._events.collect_counts(self._drivers.values())
                        self.close()
                    elif slicing.ruled_out:
                        self._turn(UNBROKEN_NS, self._measured.settings.warmup_ns)

    def take_turn(self, slice_ns: int) -> None:
        with self._closing_on_failure():
            self._turn(slice_ns)

    def keep_alive(self) -> None:
        """Moves the hard deadline of agents that wait, and so make no progress. Any thread may call it."""
        if self._sliced and not self.closed and time.monotonic() - self._paused_at > 1:
            for driver in self._drivers.values() if self._pause else self._listeners:
                driver.extend_deadline()

    def close(self) -> None:
        """Ends whatever still runs. It may be called again."""
        self.closed = True
        self._timetable.leave(self)
        if self._slicing:
            self._slicing.ended = True
        for driver in self._drivers.values():
            driver.release()
        for driver in self._drivers.values():
            driver.close()

    def hand_in(self, builder: ResultBuilder) -> None:
        """Gives the builder what went wrong and what was counted, while the hosts are still as they were."""
        try:
            self._take_hosts()
        except HostError as error:
            self._events.failures = self._events.failures or [failed("host_error", str(error))]
        builder.add(*self._events.failures)
        if self._slicing and not self._events.failures:
            builder.add(*self._slicing.findings())
        self._senders[0].add_figures(builder, self._groups)

    @contextlib.contextmanager
    def _closing_on_failure(self) -> Iterator[None]:
        try:
            try:
                yield
            except Halt:
                self._timetable.leave(self)
                self._events.collect_counts(self._drivers.values())
                if self._slicing and self._sliced:
                    self._slicing.note_failures(self._events.failures)
                self.close()
            except HostError as error:
                self._events.failures = [failed("host_error", str(error))]
                self.close()
        except BaseException:
            self.close()
            raise

    def _of(self, endpoints: Iterable[Endpoint[Host]]) -> list[Driver]:
        return [self._drivers[endpoint] for endpoint in endpoints]

    # Setting up

    def _set_up(self) -> None:
        for driver in self._drivers.values():
            driver.launch()
        if connect_ns := self._after_cue.connect_ns:
            self._await_cue()
            assert self._timetable.start
            self._events.await_that(lambda: False, (self._timetable.start.controller_ns + connect_ns) / 1e9)
        for group in self._groups:
            self._connect(group)
        self._events.await_step(self._drivers.values(), "ready")
        if not connect_ns:
            self._await_cue()
        for group in reversed(self._groups):
            self._start(group)

    def _await_cue(self) -> None:
        self._timetable.ask(self, self._note_start)
        self._events.await_that(lambda: self._events.reached(self._senders[:1], "cued"))
        if self._is_called_off:
            raise Halt

    def _note_start(self, cue: Cue) -> None:
        self._is_called_off = cue.is_called_off
        for endpoint in self._drivers:
            cued_ns = cue.times_ns.get(endpoint.clock)
            endpoint.start_at_ns = cued_ns and cued_ns + self._after_cue.start_ns
        self._senders[0].tell(events.Cued())

    def _connect(self, group: Group[Host]) -> None:
        """From the far end of the path back, because each client needs to know where its server is."""
        onward = {edge.client: self._drivers[edge.server] for edge in reversed(group.edges)}
        for tier in reversed(group.tiers[1:]):
            first, *others = self._of(tier)
            first.prepare(self._settings(first), onward.get(first.endpoint))
            self._events.await_step([first], "prepared")
            for other in others:  # the members of a multicast group listen on one port
                settings = dataclasses.replace(self._settings(other), port=first.listening["port"])
                other.prepare(settings, onward.get(other.endpoint))
            self._events.await_step(others, "prepared")
            self._await_flows(group, tier)
        for sender in self._of(group.senders):
            sender.prepare(self._settings(sender), onward[sender.endpoint])
        self._events.await_step(self._of(group.senders), "ready")
        self._await_flows(group, group.senders)

    def _settings(self, driver: Driver) -> Settings:
        settings = driver.endpoint.settings
        return self._slicing.warm_up_settings(settings) if self._slicing else settings

    def _await_flows(self, group: Group[Host], tier: list[Endpoint[Host]]) -> None:
        """This tier has connected, so its flows are a moment away unless something else took them."""
        silence_s = self._events.silence_s
        limit = time.monotonic() + silence_s
        for listener in self._of(each for each in group.servers if group.origins_of(each) == tier):
            if not self._events.await_that(lambda: self._events.reached([listener], "accepted"), limit):  # noqa: B023
                _, peer = listener.reached_from(group.clients_of(listener.endpoint)[0])
                self._events.fail(
                    listener,
                    "no_answer",
                    f"no connection reached the {listener.endpoint} within {silence_s:g} s, or not every "
                    f"one, though something answered at {peer['address']} port {peer['port']}: "
                    "look for a port forward, a NAT or a proxy that leads elsewhere",
                )

    def _start(self, group: Group[Host]) -> None:
        """Whoever receives is running before the first message leaves."""
        sides = [group.servers, group.senders]
        for side in reversed(sides) if group.settings.direction == "reverse" else sides:
            told_ns, drivers = time.monotonic_ns(), self._of(side)
            # Unless the warm-up will report its end, this is the moment to tell when that is.
            if side is self._measured.senders and not (self._warm_up and drivers[0].reports_warm_up):
                self._measuring_from(told_ns + (0 if self._warm_up else group.settings.warmup_ns))
            for driver in drivers:
                driver.start()
            self._events.watch(drivers)
            self._events.await_step(drivers, "started")
            if side is group.senders:
                group.starting_ns = time.monotonic_ns() - told_ns

    # Running

    def _handle(self, driver: Driver, event: events.Event) -> None:
        endpoint = driver.endpoint
        match event:
            case events.SettingUp():
                for other in self._drivers.values():
                    other.extend_deadline(SET_UP_S)
            case events.WarmingUp(report) if self._warm_up and not self._is_steady:
                if self._warm_up.note(endpoint, report):
                    self._end_warm_up(self._warm_up)
            case events.Heartbeat(progress, overdue):
                if endpoint.background or self._warm_up or (overdue and self._watched_by_peer(endpoint)):
                    driver.extend_deadline()
                for watch in self._watches:
                    if stalled := watch.note(endpoint, progress):
                        self._events.halt(stalled)
            case events.Paused():
                self._pause = event
                self._events.unwatch([driver])
            case events.Counted():
                self._counted[endpoint] = event
                self._events.unwatch([driver])
            case events.Reached("ended"):
                self._note_end()

    def _end_warm_up(self, warm_up: WarmUp) -> None:
        if self._slicing and self._slicing.is_worthwhile(warm_up.reports):
            self._sliced, self._warm_up = True, None
            for driver in self._drivers.values():
                driver.begin_measuring(0, self._slicing.first_slice_ns)
            self._events.unwatch(self._listeners)  # they send no heartbeats during the turns
        elif not self._slicing or warm_up.has_lasted():
            self._is_steady = True
            self._timetable.ask(self, self._begin_measuring, warm_up.least_duration_ns())

    def _begin_measuring(self, cue: Cue) -> None:
        self._warm_up = None
        self._measuring_from(time.monotonic_ns())
        for endpoint, driver in self._drivers.items():
            endpoint.measure_at_ns = cue.times_ns.get(endpoint.clock)
            driver.begin_measuring(cue.least_duration_ns)

    def _watched_by_peer(self, endpoint: Endpoint) -> bool:
        measured = self._measured
        peers = self._of(measured.receivers if endpoint in measured.senders else measured.senders)
        return workload_of(measured).peer_sees_stall(endpoint) and any(map(self._events.is_watched, peers))

    def _note_end(self) -> None:
        """Replies end at the senders. One-way traffic may end at either side."""
        sinks = self._of(self._measured.receivers) if workload_of(self._measured).one_way else []
        if self._events.reached([*self._senders, *sinks], "ended"):
            for driver in self._of(self._measured.servers):
                driver.note_traffic_ended()

    # Taking turns

    def _turn(self, slice_ns: int, warm_ns: int = 0, window_ns: int = 0, windows: int = 0) -> list[Window]:
        slicing = self._slicing
        assert slicing
        told_ns, progress = time.monotonic_ns(), self._progress
        self._take_hosts()  # which is a part of the handover
        turn = Turn(slice_ns, max(warm_ns, slicing.warm_ns), slicing.warm_cycles, window_ns, windows)
        self._pause = None
        slicing.note_start(self._await_counts(lambda driver: driver.announce_turn()))
        for driver in reversed(self._drivers.values()):
            driver.give_turn(turn)
        self._events.watch(self._senders)
        if not (pause := self._await_pause()):
            return []
        slicing.note_turn(pause.turn_ns, pause.progress - progress, time.monotonic_ns() - told_ns)
        return [Window(*each) for each in pause.windows]

    def _await_pause(self) -> events.Paused | None:
        """None if the trial has ended instead."""
        self._events.await_that(lambda: bool(self._pause) or self._events.reached(self._senders, "finished"))
        if not (self._slicing and (pause := self._pause)):
            self._finish()
            return None
        had_slice = pause.measured_ns > self._slicing.measured_ns
        cpu_ns = self._await_counts(lambda driver: driver.end_turn(pause, had_slice=had_slice))
        emptying_ns = max([0, *(each.emptying_ns for each in self._counted.values())])
        self._slicing.note_slice(pause.measured_ns, pause.median_ns)
        self._slicing.note_end(emptying_ns, cpu_ns)
        self._paused_at, self._progress = time.monotonic(), pause.progress
        return pause

    def _await_counts(self, ask: Callable[[Driver], bool]) -> dict[Endpoint, int]:
        """Asks from the far end back, since a proxy is done only then. Returns the programs' CPU times."""
        self._counted = {}
        for driver in filter(ask, reversed(self._listeners)):
            self._events.watch([driver])
            self._events.await_that(lambda: driver.endpoint in self._counted)  # noqa: B023
        return {endpoint: each.cpu_ns for endpoint, each in self._counted.items() if each.cpu_ns is not None}

    def _busy_threads(self) -> dict[Endpoint, int]:
        return {each: counted.busy_threads for each, counted in self._counted.items() if counted.busy_threads}

    def _unmeasured(self, pause_ns: int, warm_ns: int, window_ns: int, windows: int) -> list[Window]:
        time.sleep(pause_ns / 1e9)
        found = [] if self.closed else self._turn(0, warm_ns, window_ns, windows)
        if len(found) < windows:
            raise _Ended
        return found

    # Finishing

    def _finish(self) -> None:
        """The measured senders have finished. No listener ends before its clients have."""
        if self._sliced:
            self._events.watch(self._listeners)
        for driver in self._of(each for load in self._groups[1:] for each in load.endpoints):
            driver.stop_sending()
        draining = []
        for group in self._groups:
            self._events.await_step(self._of(group.senders), "finished")
            draining += [driver for driver in self._of(group.servers) if driver.drain()]
        self._events.await_step(draining, "finished")
        for driver in self._listeners:
            if not self._events.reached([driver], "finished"):
                driver.stop()
                self._events.await_step([driver], "finished")
        self.close()
