"""Takes one trial through its turns. Between them its agents sleep, and other trials have the hosts."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Callable, Sequence

from socklab.drivers import Driver, Hop, Turn, events
from socklab.hosts import Host
from socklab.measurement.endpoints import Endpoint, Group
from socklab.results.findings import Finding
from socklab.trial.coordinator import Coordinator
from socklab.trial.shapers import known_shaper
from socklab.trial.slice_control import Window, is_unchanged
from socklab.trial.slice_lengths import WARM_NS, SliceLengths, slice_too_short
from socklab.trial.warmup import WarmUp
from socklab.workloads import workload_of

UNBROKEN_NS = 2**60
"""As the length of a slice, this lasts until the trial ends."""
_SHORTEST_WARM_UP_NS = 20_000_000
_TRIAL_OVER_WARM_UP = 10

_HANDOVERS_TIMED = 10
_IDLE_LOOKS = 5
_IDLE_LOOK_S = 0.02
_MOST_IDLE_SHARE = 0.1


Controls = dict[str, str | None]
"""For each case that has had its first trial: why its slices would not give the unbroken figure, or None."""


class _Ended(Exception):
    """The trial ended during the control."""


class TurnCoordinator(Coordinator):
    """`begin` takes the first turn. Unless that has left the trial `done`, `take_turn` takes the others."""

    def __init__(self, groups: Sequence[Group[Host]], case: str, controls: Controls) -> None:
        """A case's first trial adds to `controls`."""
        super().__init__(groups)
        self._group = groups[0]
        self._sender = self._group.senders[0]
        self._warm_up = WarmUp(groups)
        self._case, self._controls = case, controls
        self._shaped = known_shaper(self._group)
        self._passed = case in controls and not controls[case]
        self._sliced = False
        self._pause: events.Paused | None = None
        self._progress = 0
        self._paused_at = time.monotonic()
        self.lengths = SliceLengths(self._group, self._shaped)
        self.measured_ns = 0
        self.done = False
        self._counted: dict[Endpoint[Host], events.Counted] = {}

    @property
    def flaws(self) -> list[Finding]:
        """What makes the trial degraded, although it ran to its end."""
        result = self._sender.result
        asked_ns, why = self.lengths.asked_ns, self._controls.get(self._case)
        fault = self.lengths.too_short() or (slice_too_short(asked_ns, why) if asked_ns and why else None)
        return [fault] if fault and result and result.head["slices"] > 1 else []

    def begin(self) -> None:
        with self._ending_on_fault():
            self._set_up()
            self._await_pause()
            if self.done:
                return
            if self._case not in self._controls and not self.lengths.too_short():
                with contextlib.suppress(_Ended):
                    self._controls[self._case] = self._why_pauses_matter()
            if self._controls.get(self._case) and not (self.lengths.asked_ns or self.done):
                self._turn(UNBROKEN_NS, self._group.settings.warmup_ns)

    def take_turn(self, slice_ns: int) -> None:
        with self._ending_on_fault():
            self._turn(slice_ns, WARM_NS)

    def keep_alive(self) -> None:
        """Moves the hard deadline of agents that wait, and so make no progress. Any thread may call it."""
        if self._sliced and not self.done and time.monotonic() - self._paused_at > 1:
            for endpoint in self._group.endpoints if self._pause else self._group.servers:
                self._extend(endpoint)

    def close(self) -> None:
        self.done = True
        super().close()

    def _prepare(self, group: Group, endpoint: Endpoint[Host], hop: Hop, backend: Hop | None = None) -> None:
        """The agents report on their warm-up even if the user set it, since their pace decides the slices."""
        settings = hop.settings
        warmup_ns = settings.warmup_ns
        if settings.auto_warmup and settings.duration_ns and self._passed:
            warmup_ns = min(warmup_ns, max(_SHORTEST_WARM_UP_NS, settings.duration_ns // _TRIAL_OVER_WARM_UP))
        asking = dataclasses.replace(settings, auto_warmup=True, warmup_ns=warmup_ns)
        super()._prepare(group, endpoint, dataclasses.replace(hop, settings=asking), backend)

    def _end_warm_up(self, warm_up: WarmUp) -> None:
        ruled_out = self._controls.get(self._case) and not self.lengths.asked_ns
        if ruled_out or not self.lengths.worth_slicing(warm_up.reports):
            if warm_up.has_lasted():
                super()._end_warm_up(warm_up)
            return
        self._sliced, self._warm_up = True, None
        # The queue that an open loop has built in its warm-up must reach into its first slice.
        first_ns = round(self.lengths.slice_ns) if workload_of(self._group).open_loop else 0
        for driver in self._drivers.values():
            driver.begin_measuring(0, first_ns)
        self._deadlines = {self._sender: self._deadlines[self._sender]}

    def _handle(self, endpoint: Endpoint[Host], event: events.Event) -> None:
        if isinstance(event, events.Paused):
            self._pause = event
        elif isinstance(event, events.Counted):
            self._counted[endpoint] = event
            self._deadlines.pop(endpoint, None)
        super()._handle(endpoint, event)

    def _turn(self, slice_ns: int, warm_ns: int, window_ns: int = 0, windows: int = 0) -> list[Window]:
        told_ns, progress = time.monotonic_ns(), self._progress
        turn = Turn(slice_ns, warm_ns, self.lengths.warm_cycles, window_ns, windows)
        self._pause = None
        self._ask_programs(lambda driver: driver.give_turn(turn))
        for endpoint in reversed(self._group.agents):
            self._drivers[endpoint].give_turn(turn)
        self._deadlines[self._sender] = time.monotonic() + self._silence_s
        if not (pause := self._await_pause()):
            return []
        handover_ns = time.monotonic_ns() - told_ns - pause.turn_ns
        self.lengths.note_turn(pause.turn_ns, pause.progress - progress, handover_ns)
        return [Window(*each) for each in pause.windows]

    def _await_pause(self) -> events.Paused | None:
        """None if the trial has ended instead."""
        self._await_that(lambda: bool(self._pause) or "finished" in self._steps[self._sender])
        if not (pause := self._pause):
            self._watch_all()
            self._finish()
            self.close()
            return None
        had_slice = pause.measured_ns > self.measured_ns
        for server in () if pause.confirmed else self._group.agents[1:]:
            self._drivers[server].end_turn(had_slice=had_slice)
        self._ask_programs(lambda driver: driver.end_turn(had_slice=had_slice))
        self._paused_at, self._progress, self.measured_ns = (
            time.monotonic(),
            pause.progress,
            pause.measured_ns,
        )
        return pause

    def _ask_programs(self, ask: Callable[[Driver], None]) -> dict[Endpoint[Host], events.Counted]:
        """Waits for their answers, so that reading their CPU time disturbs no slice."""
        programs, self._counted = self._group.programs, {}
        for program in programs:
            ask(self._drivers[program])
            self._deadlines[program] = time.monotonic() + self._silence_s
        self._await_that(lambda: len(self._counted) == len(programs))
        return self._counted

    def _why_pauses_matter(self) -> str | None:
        """None if it is known, or the control shows, that slices give the figure of unbroken traffic."""
        if self._shaped is False:
            return None
        if busy := self._busy_programs():
            return f"the {busy[0]} is busy between its turns"
        if workload_of(self._group).open_loop:
            return "here a pause could hide an overload, and an open loop cannot test for that"
        for _ in range(_HANDOVERS_TIMED):
            self._unmeasured(0, 0, 0, 1)
        control = self.lengths.control
        if not (control.fits or self.lengths.asked_ns):
            return "the control would take longer than the trial"
        ratio = control.run(self._unmeasured)
        logging.getLogger(__name__).info("%s: pauses change the rate by a factor of %.3f", self._case, ratio)
        if is_unchanged(ratio):
            return None
        return f"with pauses its rate is {ratio:.2f} times the unbroken one, as behind a shaper or a limit"

    def _unmeasured(self, pause_ns: int, warm_ns: int, window_ns: int, windows: int) -> list[Window]:
        time.sleep(pause_ns / 1e9)
        found = [] if self.done else self._turn(0, max(warm_ns, WARM_NS), window_ns, windows)
        if len(found) < windows:
            raise _Ended
        return found

    def _busy_programs(self) -> list[Endpoint[Host]]:
        """A program that uses the CPU without a request would slow the turns of the other cases."""

        def read() -> dict[Endpoint[Host], events.Counted]:
            return self._ask_programs(lambda driver: driver.end_turn(had_slice=False))

        busy, before = self._group.programs, read()
        for _ in range(_IDLE_LOOKS):
            if not busy:
                break
            time.sleep(_IDLE_LOOK_S)
            after = read()
            busy = [
                each
                for each in busy
                if after[each].cpu_ns - before[each].cpu_ns
                > _MOST_IDLE_SHARE * (after[each].time_ns - before[each].time_ns)
            ]
            before = after
        return busy

    def _collect_counts(self) -> None:
        if self._sliced:
            self._watch_all(but=self._silent)
        super()._collect_counts()

    def _watch_all(self, but: Endpoint[Host] | None = None) -> None:
        """Listeners send no heartbeats during the turns, and so have had no deadline."""
        for endpoint in self._group.endpoints:
            if endpoint is not but and "finished" not in self._steps[endpoint]:
                self._deadlines[endpoint] = time.monotonic() + self._silence_s
