"""Keeps the state machines of several measured groups on one clock.

Each asks for a cue twice: to start, and to end an automatic warm-up. The cue comes once all have asked, or
have left. It names a moment just ahead, on the clock of each host, so that the agents act together however
long their frames take.
"""

import threading
from collections.abc import Callable, Mapping
from typing import NamedTuple

from socklab.hosts.agent.channel import HELLO_TIMEOUT_S
from socklab.hosts.shared_agents import SharedAgents
from socklab.measurement.moments import Clock, Moment

_LEAST_LEAD_NS = 5_000_000
_UNWARMED_LEAD_NS = 100_000_000
"""Without a warm-up, nothing absorbs a late start."""
_READINGS = 3
_LONGEST_LEAD_NS = 2_000_000_000
_ROUND_TRIPS_TO_START, _ROUND_TRIPS_TO_MEASURE = 3, 1
"""A start goes to one side after the other, and the word to measure only one way. The rest is room."""
_LONGEST_READING_S = 0.5
"""An agent that is slower than this to tell its time may have died, which must not hold up the others."""


class Cue(NamedTuple):
    times_ns: Mapping[Clock, int]
    """By `Endpoint.clock`. An agent whose clock is missing acts at once."""
    least_duration_ns: int
    """The longest that any group asked for."""
    is_called_off: bool = False


class AfterCue(NamedTuple):
    """How long after the cue to start a group acts. Without `connect_ns`, it has connected before."""

    start_ns: int = 0
    connect_ns: int = 0


class Timetable:
    """Any thread may use it. With one group, a cue comes at once and names no moment."""

    def __init__(
        self,
        groups: int,
        agents: SharedAgents | None = None,
        on_start: Callable[[Moment], None] | None = None,
    ) -> None:
        """The state machine of each of the `groups` must ask or leave.

        With `on_start`, which is told the moment, they start all or none, and even one group gets a moment.
        The start is called off if a group has left, or if a clock could not be read.
        """
        self.start: Moment | None = None
        """With `on_start`, the moment for which the start was set."""
        self._on_start = on_start
        self.groups, self.shared_agents = groups, agents
        self._round_trips = _ROUND_TRIPS_TO_START
        self._lock = threading.Lock()
        self._left: set[object] = set()
        self._waiting: dict[object, tuple[int, Callable[[Cue], None]]] = {}

    def ask(self, member: object, act: Callable[[Cue], None], least_duration_ns: int = 0) -> None:
        """`act` is called on the thread of whoever is the last to ask or to leave, and must not wait."""
        with self._lock:
            self._waiting[member] = least_duration_ns, act
            due = self._take_due()
        self._give_cue(due)

    def leave(self, member: object) -> None:
        """It may be called again."""
        with self._lock:
            self._left.add(member)
            self._waiting.pop(member, None)
            due = self._take_due()
        self._give_cue(due)

    def _take_due(self) -> list[tuple[int, Callable[[Cue], None]]]:
        if len(self._waiting) + len(self._left) < self.groups:
            return []
        due, self._waiting = list(self._waiting.values()), {}
        return due

    def _give_cue(self, due: list[tuple[int, Callable[[Cue], None]]]) -> None:
        if self._on_start and due:
            self.start = self._common_start() if len(due) == self.groups else None
            if self.start:
                self._on_start(self.start)
            for _, act in due:
                act(Cue(self.start.times_ns if self.start else {}, 0, is_called_off=not self.start))
            return
        times_ns: Mapping[Clock, int] = {}
        if self.shared_agents and len(due) > 1:
            lead_ns = _LEAST_LEAD_NS + self._round_trips * self.shared_agents.reaching_ns(_LONGEST_READING_S)
            times_ns = self.shared_agents.moment(min(lead_ns, _LONGEST_LEAD_NS)).times_ns
            self._round_trips = _ROUND_TRIPS_TO_MEASURE
        cue = Cue(times_ns, max((least_ns for least_ns, _ in due), default=0))
        for _, act in due:
            act(cue)

    def _common_start(self) -> Moment | None:
        """The best of several readings counts, since figures of different hosts go on one time axis."""
        agents = self.shared_agents
        assert agents
        agents.reaching_ns(HELLO_TIMEOUT_S)  # the agent of a group that connects later may still be starting
        reaching_ns = max(agents.reaching_ns(agents.silence_s) for _ in range(_READINGS))
        lead_ns = min(_UNWARMED_LEAD_NS + _ROUND_TRIPS_TO_START * reaching_ns, _LONGEST_LEAD_NS)
        return agents.moment(lead_ns) if agents.have_told_time() else None
