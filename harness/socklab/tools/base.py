"""What a tool declares, and what it hands back."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import ClassVar

from socklab.builder import ResultBuilder
from socklab.results.findings import Finding, degraded
from socklab.results.trial import Row, Trial
from socklab.scenario import Case
from socklab.settings import Settings

_KEPT_UP = 0.98


@dataclass
class Measured:
    """A tool's figures in our columns, before the trial has a status."""

    trial: Trial = field(default_factory=lambda: Trial({}))
    faults: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)

    def result(self, columns: Row) -> ResultBuilder:
        builder = ResultBuilder(columns)
        builder.add_figures(self.trial)
        builder.add(*self.faults, *self.warnings)
        return builder

    def concluded(self, columns: Row) -> Trial:
        return self.result(columns).build()


@dataclass(frozen=True)
class Job:
    """One trial of a tool. The sender runs its client, and the receiver its server."""

    case: Case
    sender: Settings
    receiver: Settings
    bound: str
    """The address that the server binds."""
    target: str
    """The same address, as the client reaches it."""
    source: str
    """The address that the client binds, or empty to leave that to the kernel."""
    port: int
    sender_cpus: int
    """How many CPUs the client may run on."""


class Tool(ABC):
    name: str
    workloads: ClassVar[Mapping[str, tuple[str, ...]]]
    """The workloads that it can run, each with the settings that it honours there."""
    transports = ("tcp", "udp")
    server_exits: bool
    """Whether its server ends after one test, with a report."""

    @abstractmethod
    def refusals(self, case: Case) -> Iterator[Finding]:
        """For the settings that it honours: the values that it cannot take."""

    def address_refusals(self, job: Job) -> Iterator[Finding]:
        yield from ()

    @abstractmethod
    def threads(self, role: str, settings: Settings, version: str) -> int:
        """How many busy threads it has in this role. `version` is the first line that --version prints."""

    @abstractmethod
    def listens_on(self, settings: Settings) -> str:
        """The protocol of the socket that shows that its server is ready."""

    @abstractmethod
    def server(self, job: Job) -> list[str]: ...

    @abstractmethod
    def client(self, job: Job) -> list[str]: ...

    @abstractmethod
    def seconds(self, job: Job) -> float:
        """How long the client takes if all goes well."""

    @abstractmethod
    def most_output_bytes(self, job: Job) -> int: ...

    @abstractmethod
    def complaint(self, output: str) -> str | None:
        """The error that it printed, whatever its exit status was."""

    @abstractmethod
    def measure(self, job: Job, client: str, server: str) -> Measured:
        """Reads the output of both. Raises ValueError if that is not a result."""


def missed_rate(asked_per_s: float, achieved_per_s: float, seconds: float) -> Iterator[Finding]:
    """One message is allowed for, because the ends of the measured time fall between two messages."""
    if achieved_per_s + 1 / seconds < _KEPT_UP * asked_per_s:
        yield degraded(
            "rate_missed",
            f"the rate was not reached: {achieved_per_s:,.0f}/s of {asked_per_s:,.0f}/s",
            "Lower the rate.",
        )
