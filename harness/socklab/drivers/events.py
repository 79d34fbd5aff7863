"""What a driver tells its trial."""

from dataclasses import dataclass
from typing import Any, Literal

from socklab.measurement.agent_result import AgentResult
from socklab.measurement.warmup import Report
from socklab.results.findings import Finding

Address = dict[str, Any]
"""Where a listener can be reached: `address` and `port`, and whatever else its transport needs."""


@dataclass(frozen=True)
class Listening:
    address: Address


@dataclass(frozen=True)
class SettingUp:
    """Its set-up takes long, but is making progress."""


@dataclass(frozen=True)
class Ready:
    """It can start. `options` has each socket option as it was requested and as it is in effect."""

    options: dict[str, Any]


@dataclass(frozen=True)
class Cued:
    """The trial's own word that the other measured groups are ready too."""


@dataclass(frozen=True)
class Reached:
    """A listener has `accepted` its flows, or the role's traffic has `started` or `ended`."""

    step: Literal["accepted", "started", "ended"]


@dataclass(frozen=True)
class WarmingUp:
    report: Report


@dataclass(frozen=True)
class Heartbeat:
    progress: int
    overdue: bool
    """Whether it is past the time at which it should have ended."""


@dataclass(frozen=True)
class Paused:
    """A sender's turn has ended. `measured_ns` and `progress` count from the start of the trial."""

    turn_ns: int
    measured_ns: int
    progress: int
    confirmed: bool
    """Whether the listeners are known to have seen the end of the turn."""
    windows: list[list[int]]
    """The length and the requests of each window, if the turn had no slice."""
    median_ns: float
    """Of the delays in its slice, or 0 without any."""


@dataclass(frozen=True)
class Counted:
    """A listener is ready for the start or the end of a turn."""

    cpu_ns: int | None
    """What a program has used so far."""
    emptying_ns: int
    """For how long one-way traffic went on arriving after the word that the turn had ended."""
    busy_threads: int
    """How many of a program's threads worked in the warm-up, or 0 if that is not known."""


@dataclass(frozen=True)
class Transferring:
    """Its result is still crossing a slow link, which holds up everything else from that host."""


@dataclass(frozen=True)
class Finished:
    """It has ended, with its counts if it had started, and with a failure if something went wrong."""

    result: AgentResult | None
    failure: Finding | None


Event = (
    Listening
    | SettingUp
    | Ready
    | Cued
    | Reached
    | WarmingUp
    | Heartbeat
    | Paused
    | Counted
    | Transferring
    | Finished
)
