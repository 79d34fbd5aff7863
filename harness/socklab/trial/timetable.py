"""Keeps the state machines of several measured groups on one clock.

Each asks for a cue twice: to start, and to end an automatic warm-up. The cue comes once all have asked, or
have left. It names a moment just ahead, on the clock of each host, so that the agents act together however
long their frames take.
"""

import threading
from collections.abc import Callable, Mapping
from typing import NamedTuple

from socklab.hosts.shared_agents import SharedAgents

_LEAST_LEAD_NS = 5_000_000
_LONGEST_LEAD_NS = 2_000_000_000
_ROUND_TRIPS_TO_START, _ROUND_TRIPS_TO_MEASURE = 3, 1
"""A start goes to one side after the other, and the word to measure only one way. The rest is room."""
_LONGEST_READING_S = 0.5
"""An agent that is slower than this to tell its time may have died, which must not hold up the others."""


class Cue(NamedTuple):
    times_ns: Mapping[tuple[str, object], int]
    """By `Endpoint.clock`. An agent whose clock is missing acts at once."""
    least_duration_ns: int
    """The longest that any group asked for."""


class Timetable:
    """Any thread may use it. With one group, a cue comes at once and names no moment."""

    def __init__(self, groups: int, agents: SharedAgents | None = None) -> None:
        """The state machine of each of the `groups` must ask or leave."""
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
        times_ns = {}
        if self.shared_agents and len(due) > 1:
            lead_ns = _LEAST_LEAD_NS + self._round_trips * self.shared_agents.reaching_ns(_LONGEST_READING_S)
            times_ns = self.shared_agents.moment(min(lead_ns, _LONGEST_LEAD_NS))
            self._round_trips = _ROUND_TRIPS_TO_MEASURE
        cue = Cue(times_ns, max((least_ns for least_ns, _ in due), default=0))
        for _, act in due:
            act(cue)
