"""What a workload declares and decides. docs/extending.md shows how to write one."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal, Protocol

from socklab.measurement.agent_result import Peer
from socklab.measurement.endpoints import Endpoint, Group
from socklab.measurement.traffic import Selection, Traffic, part_of
from socklab.measurement.traffic_row import TrafficRow
from socklab.measurement.warmup import Reports
from socklab.results.findings import Finding, failed
from socklab.results.trial import Row
from socklab.settings import Settings
from socklab.settings.scopes import Scope, View

RELIABLE_TRANSPORTS = ("tcp", "mptcp", "unix", "shm", "rsocket", "smc")


class StallWatch(Protocol):
    def note(self, endpoint: Endpoint, progress: int) -> Finding | None:
        """Takes the progress from a heartbeat, and gives a failure once the traffic has stalled."""


class Presentation:
    """How stored trials are judged and shown. The defaults suit an unknown workload."""

    roles: tuple[str, ...] = ("sender", "receiver")
    headline: tuple[str, ...] = ("messages_per_s",)
    """The metrics that it is judged by when nobody names one, the most telling first."""
    throughput = "messages_per_s"
    """The metric that plots of throughput show."""
    cost_per: Literal["message", "byte"] | None = "message"
    """What CPU time is divided by in tables, unless socklab counts neither."""
    tables: tuple[str, ...] = ("latency",)
    """The tables that can show its cases. The first is its own."""
    plots: tuple[str, ...] = ()
    """The plots that its reports include without being asked."""


class Workload(Presentation, ABC):
    name: str
    aliases: tuple[str, ...] = ()

    # The settings that it takes

    transports: tuple[str, ...] = (*RELIABLE_TRANSPORTS, "udp")
    settings: tuple[str, ...] = ()
    """Which of the settings that are declared `by_workload` act in it."""
    conditions: ClassVar[Mapping[str, Scope]] = {}
    """Settings that act in it only under a further condition."""
    defaults: ClassVar[Mapping[str, Any]] = {}
    """Defaults that differ from the declared ones."""
    instead: ClassVar[Mapping[str, str]] = {
        "direction": "to send the other way, swap the hosts of --sender and --receiver"
    }
    """For settings that do not act in it, how to get what they ask for without leaving the workload."""
    self_test: ClassVar[Mapping[str, Any]] = {}
    """The settings with which `doctor --selftest` and the test suite run it on every engine."""

    def refusals(self, view: View) -> Iterator[tuple[str, str]]:
        """Each key that a role cannot run with, and the cause and the remedy."""
        yield from ()

    # The shape of its traffic

    one_way = False
    """Whether nothing is answered. Such a workload can be a background load."""
    is_probe = False
    """Whether its purpose is latency and not throughput. It can then have a background load."""
    open_loop = False
    """Whether its senders send without waiting for what comes back."""
    counts_bytes = False
    """Whether its receivers count bytes and see no message boundaries."""
    keeps_connections = True
    takes_server = False
    """Whether a [server] can take its receiver's place."""
    ends_by_itself = False
    """Whether its receivers see the end of the traffic, and so need not be told to stop."""
    times_itself = False
    """Whether its sender begins and ends as it likes, and so has no warm-up that socklab could watch."""
    sample_component: str | None = None
    """The column of the part of each round trip that its raw samples also hold."""
    least_auto_receiver_threads = 1

    @abstractmethod
    def bytes_per_send(self, settings: Settings, *, connects: bool) -> int:
        """The size of what one end of a hop sends, or 0 if it sends nothing."""

    # While a trial runs

    def why_unbroken(self, view: View) -> str | None:
        """Why a case that has a role with these settings cannot be cut into slices, if it cannot."""
        return None

    def cycle_ns(self, settings: Settings, reply_ns: float) -> float:
        """How long each flow takes to have all its requests answered once, given the time for each reply."""
        return reply_ns * settings.flows

    def is_steady(self, group: Group, reports: Reports) -> bool:
        """Whether an automatic warm-up can end."""
        return True

    def least_duration_ns(self, group: Group, reports: Reports) -> int:
        """How long a default duration must be on this path."""
        return 0

    def stall_watch(self, group: Group, stall_s: float) -> StallWatch | None:
        """For a workload whose endpoints cannot see a stall by themselves."""
        return None

    @abstractmethod
    def peer_sees_stall(self, endpoint: Endpoint) -> bool:
        """Whether an endpoint that is past its time may wait on, because its peer would report a stall."""

    def totals_sent(self, group: Group) -> dict[str, int]:
        """What a receiver is told when it is stopped, so that it knows what it may still wait for."""
        return {}

    def turn_totals(self, group: Group, messages: int) -> dict[str, int]:
        """The same at the end of a turn of one-way traffic, in which the sender has come to `messages`."""
        return {}

    # Its figures and checks

    def share_span(self, groups: Sequence[Group]) -> None:
        """Sees all the groups that were measured side by side, before `measure` sees any of them."""
        return

    def shared_series(self, group: Group) -> Row:
        """The series of such a group's edge on their common time axis, if its own has another."""
        return {}

    @abstractmethod
    def measure(self, selection: Selection) -> Traffic:
        """Counts, rates and delays. An endpoint that died has no result."""

    def measure_part(self, selection: Selection, total: Row) -> Row:
        """The columns of one of several senders or receivers. Their rates add up to those of the `total`."""
        return part_of(total, self.measure(selection).row)

    @abstractmethod
    def observed_ns(self, group: Group, row: TrafficRow) -> int:
        """How long measured messages were seen. On a long or a full path, that is more than `elapsed_ns`."""

    def columns(self, group: Group, row: TrafficRow) -> Row:
        """Its own further columns."""
        return {}

    @abstractmethod
    def deliveries(self, group: Group, receiver: Endpoint) -> list[list[Peer]]:
        """Each flow of messages through this receiver that must have delivered something."""

    def why_nothing_arrived(self, group: Group, row: TrafficRow) -> str | None:
        """A cause that is particular to it, with the remedy."""
        return None

    @abstractmethod
    def find_losses(self, group: Group, row: TrafficRow) -> Iterator[Finding]:
        """For a trial in which something was delivered: the findings about what was not."""

    def check(self, group: Group, row: TrafficRow) -> Iterator[Finding]:
        """Its other checks, for a trial whose endpoints all ended without failing."""
        yield from ()

    def find_warnings(self, group: Group, row: TrafficRow) -> Iterator[Finding]:
        """What does not change the status, but could make a figure be misread."""
        yield from ()

    def diagnosis(self, group: Group, row: TrafficRow, findings: list[Finding] | None) -> Row:
        """Columns that follow from the checks. `findings` is None if the trial broke off before them."""
        return {}


def why_schedules_cannot_pause(view: View) -> str | None:
    several = view["role"] == "sender" and view["threads"] != 1
    return "the schedules of several sender threads cannot pause together" if several else None


def reliable_loss(row: TrafficRow) -> Finding:
    return failed(
        "messages_lost", f"a reliable transport delivered {row['received']} of {row['sent']} messages"
    )
