"""The interface through which a trial runs each of its roles."""

import queue
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

from socklab.drivers.events import Address, Event
from socklab.hosts import Host
from socklab.measurement.endpoints import Endpoint
from socklab.settings import Settings

Messages: TypeAlias = "queue.SimpleQueue[tuple[Driver, Any]]"
"""The one queue on which a trial waits for all of its drivers. `Driver.read` interprets each message."""


@dataclass(frozen=True)
class Hop:
    """One end of the connection between two roles."""

    settings: Settings
    token: int
    """Random for each trial. Traffic that lacks it is counted as stray."""
    senders: int
    receivers: int
    address: str
    """The local address to bind, or empty to leave that to the kernel."""
    peer: Address | None = None
    """Where to connect. A listener has none."""


class Turn(NamedTuple):
    """A warm-up, and then either a slice or some windows, whose requests are counted but not measured."""

    slice_ns: int
    warm_ns: int
    warm_cycles: int
    window_ns: int = 0
    windows: int = 0


class Driver(Protocol):
    """No method waits for its role or raises if that has died. What happens comes back as events."""

    endpoint: Endpoint[Host]

    def prepare(self, hop: Hop, backend: Hop | None, *, shared_clock: bool, heartbeat_s: float) -> None:
        """Listens or connects. A listener answers `Listening` and `accepted`, and every role `Ready`."""

    def start(self) -> None:
        """Begins the traffic, with the warm-up. It answers `started`, and then sends heartbeats."""

    def begin_measuring(self, least_duration_ns: int, first_slice_ns: int | None = None) -> None:
        """Ends an automatic warm-up. After a first slice, which may be empty, a sender answers `Paused`."""

    def give_turn(self, turn: Turn) -> None:
        """Has it warm up again and measure a slice. A sender then answers `Paused` or `Finished`."""

    def end_turn(self, *, had_slice: bool) -> None:
        """Tells a listener of the end of a turn, in case the sender's word was lost.

        A program has no other word of it. It answers this and `give_turn` with `Counted`.
        """

    def extend_deadline(self, seconds: float) -> None:
        """Lets it run on although it cannot see any progress by itself."""

    def stop_sending(self) -> None:
        """Ends a program's measured time, or a background load, whose messages in flight still count."""

    def stop(self, totals_sent: dict[str, int], *, after_fault: bool = False) -> None:
        """Ends it, and after a fault in haste. It answers `Finished`, with its result."""

    def read(self, message: Any) -> Event | None:
        """What one of its messages means for the trial, if anything."""

    def release(self) -> None:
        """Tells it to exit, without waiting."""

    def close(self) -> None:
        """Waits a moment for its exit, and then kills it."""
