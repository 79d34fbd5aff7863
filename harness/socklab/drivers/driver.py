"""The interface through which a trial runs each of its roles."""

import queue
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from socklab.builder import ResultBuilder
from socklab.drivers import events, routing
from socklab.hosts import Host
from socklab.hosts.shared_agents import SharedAgents
from socklab.measurement.endpoints import Endpoint, Group
from socklab.results.findings import Finding
from socklab.scenario import Case
from socklab.settings import Settings

SET_UP_S = 30.0
"""How long a step of the set-up may take, beyond `stall_timeout`."""


@dataclass(frozen=True)
class Context:
    """What a driver knows of its trial."""

    case: Case
    group: Group[Host]
    messages: "queue.SimpleQueue[tuple[Driver, Any]]"
    """The one queue on which a trial waits for all of its drivers. `Driver.read` interprets each message."""
    silence_s: float
    """How long a running role may be silent."""
    shared_agents: SharedAgents | None = None
    """Those that play its roles, unless each role starts one of its own."""
    groups_at_once: int = 1
    """How many measured groups report to the controller."""


class Turn(NamedTuple):
    """A warm-up, and then either a slice or some windows, whose requests are counted but not measured."""

    slice_ns: int
    warm_ns: int
    warm_cycles: int
    window_ns: int = 0
    windows: int = 0


class Driver:
    """A trial calls these methods in the order in which they stand, and hears what happens as events.

    Each default suits a role that has nothing to do at that step. From `start` on, no method waits without a
    limit, or raises if its role has died. Before that, a HostError fails the trial.
    """

    has_heartbeat = False
    """Whether silence from its running role is a failure. Any other driver keeps its own deadlines."""
    is_transparent = False
    """Whether its role is known to do nothing by the clock, and nothing while no traffic flows."""
    reports_warm_up = False
    """Whether, as a sender, it tells how its warm-up goes, and measures only when it is told to."""

    def __init__(self, endpoint: Endpoint[Host], context: Context) -> None:
        self.endpoint, self.context, self.group = endpoint, context, context.group
        self.listening: events.Address = {}
        """Where it listens, once it has said so."""

    # Setting up

    def check(self) -> Iterator[Finding]:
        """What keeps it from starting. It may still change its `threads` and `cpus`, as none is pinned."""
        yield from ()

    def launch(self) -> None:
        """Begins whatever takes long, without waiting, so that all hosts do it side by side."""

    def prepare(self, settings: Settings, server: "Driver | None") -> None:
        """Listens unless it is a sender, and connects to the `server` of its onward edge if it has one.

        A listener answers `Listening`, and `accepted` once it has its flows. Every role answers `Ready`.
        """
        raise NotImplementedError

    def reached_from(self, client: Endpoint[Host]) -> tuple[str, events.Address]:
        """The address that a client of this listener binds, if any, and the one that it connects to."""
        source = routing.source_address(self.group, client, self.endpoint)
        return source, routing.as_reached(self.endpoint, client, self.listening)

    # Running

    def start(self) -> None:
        """Begins the traffic, with the warm-up, and answers `started`. A sender ends with `Finished`."""
        self.tell(events.Reached("started"))

    def begin_measuring(self, least_duration_ns: int, first_slice_ns: int | None = None) -> None:
        """Ends an automatic warm-up. After a first slice, which may be empty, a sender answers `Paused`."""

    def extend_deadline(self, extra_s: float = 0) -> None:
        """Lets it run on although it cannot see any progress by itself. Any thread may call it."""

    # Taking turns

    def announce_turn(self) -> bool:
        """True if the turn must wait until it has answered `Counted`."""
        return False

    def give_turn(self, turn: Turn) -> None:
        """Has it warm up again and measure a slice. A sender then answers `Paused` or `Finished`."""

    def end_turn(self, pause: events.Paused, *, had_slice: bool) -> bool:
        """True if the next turn must wait until it has answered `Counted`."""
        return False

    # Ending

    def note_traffic_ended(self) -> None:
        """The last measured message has arrived."""

    def stop_sending(self) -> None:
        """Ends a background load, whose messages in flight still count."""

    def drain(self) -> bool:
        """Tells a listener that its senders have finished. True if it will then answer `Finished`."""
        return False

    def stop(self) -> None:
        """Ends a listener that did not drain, now that none of its clients is left. It answers `Finished`."""
        self.tell(events.Finished(None, None))

    def abort(self) -> bool:
        """Ends it in haste, after a failure at any step. True if it will answer `Finished`."""
        return False

    def release(self) -> None:
        """Tells it to exit, without waiting."""

    def close(self) -> None:
        """Waits a moment for its exit, and then kills it. It may be called at any step, and again."""

    def add_figures(self, builder: ResultBuilder, groups: Sequence[Group[Host]]) -> None:
        """The first sender's driver is asked, because a trial's figures are what its senders saw."""
        builder.add_traffic(list(groups))

    # Its messages

    def tell(self, *messages: object) -> None:
        """Any thread may call it."""
        for message in messages:
            self.context.messages.put((self, message))

    def read(self, message: Any) -> events.Event | None:
        """What a message that is not yet an event means for the trial, if anything."""
        raise NotImplementedError
