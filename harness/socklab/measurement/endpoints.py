"""The endpoints of a trial: which role each plays on which host, and what it reported."""

import itertools
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, Protocol

from typing_extensions import TypeVar

from socklab.measurement.agent_result import AgentResult, OutputCount, Peer, Thread
from socklab.measurement.moments import Clock
from socklab.measurement.recording import Tick
from socklab.secrecy import Secrets
from socklab.settings import Settings
from socklab.settings.host_and_link import Value


class HostInfo(Protocol):
    """As much of a host as the figures need. The code that reaches hosts uses `Endpoint[Host]`."""

    name: str
    platform: str
    launcher: str
    kernel_id: str
    cpus: list[int]
    facts: dict[str, Any]


def clock_of(host: HostInfo) -> Clock:
    """Equal for hosts whose times can be compared."""
    return host.kernel_id, host.facts.get("time_namespace")


H_co = TypeVar("H_co", bound=HostInfo, default=HostInfo, covariant=True)


@dataclass(frozen=True)
class Program:
    """Somebody else's client, server or proxy. It has a command, or it is running already and has an address.

    It has neither in the receiver's place behind a client that has no [server].
    """

    command: str | None
    address: tuple[str, int] | None
    vars: Mapping[str, Value]


@dataclass(eq=False)
class Endpoint(Generic[H_co]):
    """One role on one host."""

    role: str
    index: int
    """Its place among the endpoints of its role."""
    host: H_co
    settings: Settings
    background: bool
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    secrets: Secrets = field(default_factory=Secrets)
    program: Program | None = None
    """What plays the role, unless socklab's agent does."""
    sized: bool = False
    """Whether its number of threads was fitted to the host."""
    cpus: list[int] = field(default_factory=list)
    spare_cpus: list[int] | None = None
    """For a program that is not pinned: those of no other role, to which its busy threads may be kept."""
    options: dict[str, Any] = field(default_factory=dict)
    """For each socket option, what was requested and what is in effect."""
    result: AgentResult | None = None
    pid: int | None = None
    """That of its agent."""
    scratch: str | None = None
    """A folder for its program's `{scratch}`, if that must outlast the program."""
    read_ticks: Callable[[], list[Tick]] | None = None
    """If it is profiled: gives the samples of its host, once it has ended. Raises HostError."""
    start_at_ns: int | None = None
    measure_at_ns: int | None = None
    """The moments on its own clock at which it was to start and to measure, together with other groups."""
    shares_agent: bool = False
    """Whether its agent plays other endpoints at the same time."""
    flow: str = ""
    """The label of the [[flow]] that it belongs to."""

    def __str__(self) -> str:
        if self.program and self.program.address:
            return f"{self.title} at {self.program.address[0]} port {self.program.address[1]}"
        return f"{'background ' if self.background else ''}{self.title} on {self.host.name}"

    @property
    def title(self) -> str:
        titles = {"sender": "client", "receiver": "server"} if self.program else {}
        return titles.get(self.role, self.role)

    @property
    def traffic(self) -> str:
        """Endpoints that differ in this never share an agent."""
        return "background" if self.background else self.flow

    @property
    def is_running(self) -> bool:
        """Whether it is a program that socklab did not start. Its `host` then says nothing about it."""
        return bool(self.program and not self.program.command)

    @property
    def clock(self) -> Clock:
        return clock_of(self.host)

    @property
    def threads(self) -> int:
        """The number of its I/O threads and workers."""
        return self.settings.threads + self.settings.workers

    @property
    def cpus_in_use(self) -> set[int]:
        """A program has all the CPUs of its list, and an agent one for each thread."""
        whole = self.program or self.settings.sqpoll
        return set((self.cpus if whole else self.cpus[: self.threads]) or self.host.cpus)

    @property
    def spins(self) -> bool:
        return self.settings.wait == "spin" or self.settings.sqpoll

    @property
    def polls(self) -> bool:
        """Whether its threads use the CPU while they wait. The agent decides this in the same way."""
        return self.settings.wait in ("spin", "hybrid") or bool(self.settings.busy_poll_ns)

    @property
    def thread_results(self) -> list[Thread]:
        """Empty if it handed in no result."""
        return self.result.threads if self.result else []

    def arrivals(self, source: "Endpoint | None" = None) -> list[Peer]:
        """What each of its threads received from one endpoint, or from any."""
        return [
            peer
            for thread in self.thread_results
            for index, peer in enumerate(thread["peers"])
            if source is None or index == source.index
        ]

    @property
    def datagrams_received(self) -> int:
        """With those of the warm-up."""
        warm = sum(thread["warm_received"] for thread in self.thread_results)
        return warm + sum(peer["received"] for peer in self.arrivals())

    def counted(self, counter: str) -> int:
        """One of its engine's counters, over all threads."""
        return sum(thread["counters"].get(counter, 0) for thread in self.thread_results)


@dataclass(frozen=True)
class Edge(Generic[H_co]):
    """Traffic from an endpoint that connects to one that listens. It has the server's transport."""

    client: Endpoint[H_co]
    server: Endpoint[H_co]

    @property
    def label(self) -> str:
        """An edge from a sender is `main`. The others are named for what they add to the path."""
        if self.client.background:
            return "background"
        return {"sender": "main", "proxy": "proxy", "receiver": "backend"}[self.client.role]


@dataclass
class Group(Generic[H_co]):
    """The endpoints of one workload: the one that is measured, or the background load beside it."""

    senders: list[Endpoint[H_co]]
    receivers: list[Endpoint[H_co]]
    backend: Endpoint[H_co] | None
    proxy: Endpoint[H_co] | None = None
    token: int = field(default_factory=lambda: secrets.randbits(32))
    starting_ns: int = 0
    """The time from telling the first sender to start until the last had said that it had."""
    shared_span: dict[str, Any] = field(default_factory=dict, repr=False)
    """What its workload has worked out over all the groups that were measured beside it."""

    @property
    def tiers(self) -> list[list[Endpoint[H_co]]]:
        """All endpoints, in the order in which a request passes them."""
        proxies, backends = ([each] if each else [] for each in (self.proxy, self.backend))
        return [tier for tier in (self.senders, proxies, self.receivers, backends) if tier]

    @property
    def edges(self) -> list[Edge[H_co]]:
        """From each endpoint of a tier to each of the next."""
        pairs = itertools.pairwise(self.tiers)
        return [
            Edge(client, server) for clients, servers in pairs for client in clients for server in servers
        ]

    @property
    def endpoints(self) -> list[Endpoint[H_co]]:
        """Those that socklab starts."""
        return [*self.senders, *self.servers]

    @property
    def agents(self) -> list[Endpoint[H_co]]:
        return [endpoint for endpoint in self.endpoints if not endpoint.program]

    @property
    def programs(self) -> list[Endpoint[H_co]]:
        return [endpoint for endpoint in self.servers if endpoint.program]

    @property
    def is_direct(self) -> bool:
        """Whether the senders are known to connect to the receivers' hosts."""
        return not (self.proxy or self.receivers[0].is_running)

    def origins_of(self, listener: Endpoint) -> list[Endpoint[H_co]]:
        """Those whose flows it serves. A proxy only passes on the senders' flows."""
        return self.receivers if listener is self.backend else self.senders

    def clients_of(self, listener: Endpoint) -> list[Endpoint[H_co]]:
        """Those that connect to it. The senders stand in for a proxy whose host is unknown."""
        through_proxy = self.proxy and not self.proxy.is_running and listener in self.receivers
        return [self.proxy] if self.proxy and through_proxy else self.origins_of(listener)

    @property
    def servers(self) -> list[Endpoint[H_co]]:
        """Those of the `endpoints` that listen."""
        return [each for each in (*self.receivers, self.backend, self.proxy) if each and not each.is_running]

    @property
    def backend_calls(self) -> list[Thread]:
        """The results of the front tier's threads, as clients of the backend."""
        return [thread for result in results_of(self.receivers) for thread in result.backend_threads]

    @property
    def settings(self) -> Settings:
        """For the settings that all roles have in common."""
        return self.senders[0].settings

    @property
    def shares_clock(self) -> bool:
        return len({endpoint.clock for endpoint in self.agents}) == 1


def threads_of(endpoints: Iterable[Endpoint]) -> list[Thread]:
    """The results of all their threads."""
    return [thread for endpoint in endpoints for thread in endpoint.thread_results]


def results_of(endpoints: Iterable[Endpoint]) -> list[AgentResult]:
    """The results of those that handed one in."""
    return [endpoint.result for endpoint in endpoints if endpoint.result]


def output_of(endpoints: Iterable[Endpoint], *keys: OutputCount) -> int:
    """The sum of these counters of what was sent, over all their threads."""
    return sum(thread["output"][key] for thread in threads_of(endpoints) for key in keys)


def by_clock(endpoints: Iterable[Endpoint]) -> list[list[Endpoint]]:
    """Those that handed in a result, grouped so that the times within a group can be compared."""
    clocks = defaultdict(list)
    for endpoint in endpoints:
        if endpoint.result:
            clocks[endpoint.clock].append(endpoint)
    return list(clocks.values())


def earliest_ns(
    endpoints: Iterable[Endpoint], moment: Literal["start_ns", "origin_ns"]
) -> dict[Endpoint, int]:
    """For each that handed in a result, when the first on its clock reached this moment."""
    return {
        endpoint: min(result.head[moment] for result in results_of(together))
        for together in by_clock(endpoints)
        for endpoint in together
    }


def by_kernel(groups: Iterable[Group]) -> list[list[Endpoint]]:
    """The endpoints, grouped by the CPUs that they compete for."""
    kernels = defaultdict(list)
    for group in groups:
        for endpoint in group.endpoints:
            kernels[endpoint.host.kernel_id].append(endpoint)
    return list(kernels.values())
