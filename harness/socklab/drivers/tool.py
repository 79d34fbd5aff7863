"""Drives another measuring tool: its server on the receiver's host, and its client on the sender's."""

import shlex
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from socklab.builder import ResultBuilder
from socklab.drivers import events, routing
from socklab.drivers.driver import Context, Driver
from socklab.drivers.measured import Measured
from socklab.drivers.tool_limits import unsupported_settings
from socklab.errors import HostError
from socklab.hosts import Host, ports
from socklab.hosts.access.process import SHOWN_CHARACTERS, last_words, one_line
from socklab.hosts.commands import GRACE_S, NOT_FOUND, TIMED_OUT, RunningCommand
from socklab.measurement.endpoints import Endpoint, Group
from socklab.measurement.traffic import quotient
from socklab.results.findings import Finding, failed, unsupported
from socklab.results.trial import Row, Trial
from socklab.scenario import Case
from socklab.settings import Settings

SPARE_S = 10.0
"""With `stall_timeout`, this is how much longer than planned a tool may take at each step."""
_POLL_S = 0.02
_LAST_WORDS_S = 0.2
"""After its client has failed, how long a server gets to say why."""


@dataclass(frozen=True)
class Job:
    """One trial of a tool, as one of its ends sees it."""

    case: Case
    sender: Settings
    receiver: Settings
    address: str
    """The address that the server binds, or at which the client reaches it."""
    port: int
    source: str
    """The address that the client binds, or empty to leave that to the kernel."""
    sender_cpus: int
    """How many CPUs the client may run on."""


class ToolDriver(Driver, ABC):
    """A tool declares what it can do, spells its two commands, and reads their output."""

    name: ClassVar[str]
    workloads: ClassVar[Mapping[str, tuple[str, ...]]]
    """The workloads that it can run, each with the settings that it honours there."""
    server_exits: ClassVar[bool]
    """Whether its server ends after one test, with a report."""

    def unsupported_values(self, case: Case) -> Iterator[Finding]:
        """For the settings that it honours: the values that it cannot take."""
        yield from ()

    def unsupported_address(self, address: str) -> Iterator[Finding]:
        yield from ()

    def threads(self, role: str, settings: Settings, version: str) -> int:
        """How many busy threads it has in this role. `version` is the first line that --version prints."""
        return 1

    def listens_on(self, settings: Settings) -> str:
        """The protocol of the socket that shows that its server is ready."""
        return settings.transport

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

    # What is the same for every tool

    def __init__(self, endpoint: Endpoint[Host], context: Context) -> None:
        super().__init__(endpoint, context)
        self._spare_s = SPARE_S + self.group.settings.stall_timeout_ns / 1e9
        self._is_client = endpoint in self.group.senders
        self._evidence: Row = {}
        self._job: Job
        self._server: ToolDriver | None = None
        self._command: RunningCommand | None = None
        self._output: str | None = None
        """What it printed, once it has ended well."""

    def __str__(self) -> str:
        return f"the {self.name} {'client' if self._is_client else 'server'} on {self.endpoint.host.name}"

    def check(self) -> Iterator[Finding]:
        """Only its version tells how many threads a tool has. Each gets a CPU, as an agent's thread does."""
        endpoint, case = self.endpoint, self.context.case
        if self._is_client:
            yield from unsupported_settings(self.name, self.workloads, case, self.group)
            yield from self.unsupported_values(case)
        yield from self._find_programs()
        endpoint.settings.threads = self.threads(endpoint.role, endpoint.settings, self._evidence["version"])
        if not self._is_client:
            yield from self.unsupported_address(routing.bound_address(self.group, endpoint))

    def _find_programs(self) -> Iterator[Finding]:
        host, name = self.endpoint.host, self.name
        if host.locks and not host.locks.held(host):
            raise HostError(f"host {host.name}: the lock on the host was lost")
        needed = [name] if self.endpoint.settings.cpus == "none" else [name, "taskset"]
        lines = [f"command -v {each} >/dev/null || {{ echo {each}; exit {NOT_FOUND}; }}" for each in needed]
        script = "; ".join([*lines, f"{name} --version 2>&1; :"])
        found = host.run(script, timeout_s=self._spare_s, env=self.endpoint.env)
        if found.status == NOT_FOUND:
            missing = found.output.strip()
            other = ', or set cpus = "none"' if missing != name else ""
            remedy = f"Install {missing} there, in a folder of its PATH{other}."
            yield unsupported(f"host {host.name} has no {missing}", remedy)
        elif found.status is None:
            raise HostError(f"{name} --version on {host.name} did not finish in time, and was killed")
        self._evidence["version"] = one_line(found.output.partition("\n")[0][:SHOWN_CHARACTERS])

    def launch(self) -> None:
        self.endpoint.cpus = self.endpoint.cpus[: self.endpoint.settings.threads]

    def prepare(self, settings: Settings, server: Driver | None) -> None:
        if isinstance(server, ToolDriver):
            self._server = server
            source, peer = server.reached_from(self.endpoint)
            self._job = self._job_at(peer["address"], peer["port"], source)
            self.tell(events.Ready({}))
        else:
            self._listen(settings)

    def _job_at(self, address: str, port: int, source: str = "") -> Job:
        (sender,), (receiver,) = self.group.senders, self.group.receivers
        cpus = len(set(sender.cpus or sender.host.cpus))
        return Job(self.context.case, sender.settings, receiver.settings, address, port, source, cpus)

    def _listen(self, settings: Settings) -> None:
        host, protocol = self.endpoint.host, self.listens_on(settings)
        address, port = (
            routing.bound_address(self.group, self.endpoint),
            settings.port or ports.free_port(host),
        )
        # Otherwise the program that has the port would be taken for the server, and get the traffic.
        if ports.is_listening(host, port, protocol):
            return self._fail(f"port {port} is in use on {host.name}; choose another, or leave port out")
        self._job = job = self._job_at(address, port)
        command = self._run(self.server(job), self.seconds(job) + 3 * self._spare_s)
        until = time.monotonic() + self._spare_s
        while not ports.is_listening(host, port, protocol):
            if command.wait(_POLL_S):
                said = last_words(command.output)
                ended = f"{self} ended before it listened" + (f": {said}" if said else "")
                return self._fail(self._why_failed(command) or ended)
            if time.monotonic() > until:
                return self._fail(f"{self} did not listen within {self._spare_s:g} s")
        listening = events.Listening({"address": address, "port": port})
        return self.tell(listening, events.Reached("accepted"), events.Ready({}))

    def start(self) -> None:
        super().start()
        if self._is_client:
            timeout_s = self.seconds(self._job) + self._spare_s
            command = self._run(self.client(self._job), timeout_s)

            def await_end() -> None:
                command.wait(timeout_s + GRACE_S)
                self.tell(command)

            threading.Thread(target=await_end, name="socklab-tool", daemon=True).start()

    def read(self, message: RunningCommand) -> None:
        """The client has ended, or is past its time."""
        self._end(message, self._why_failed(message))

    def stop(self) -> None:
        command = self._command
        assert command
        ended = command.wait(self._spare_s if self.server_exits else 0)
        cause = self._why_failed(command) if ended or self.server_exits else None
        self.close()  # a server that is ended from outside may print its last words only then
        self._end(command, cause)

    def abort(self) -> bool:
        if not (self._command and self._command.wait(_LAST_WORDS_S)):
            return False
        self._end(self._command, self._why_failed(self._command))
        return True

    def close(self) -> None:
        command, self._command = self._command, None
        if command:
            command.close()

    def _run(self, argv: list[str], timeout_s: float) -> RunningCommand:
        endpoint, most_bytes = self.endpoint, self.most_output_bytes(self._job)
        if endpoint.cpus:
            argv = ["taskset", "-c", ",".join(map(str, endpoint.cpus)), *argv]
        self._evidence["command"] = shlex.join(argv)
        self._command = endpoint.host.start(
            argv, timeout_s=timeout_s, env=endpoint.env, most_bytes=most_bytes
        )
        return self._command

    def _end(self, command: RunningCommand, cause: str | None) -> None:
        if cause:
            self._fail(cause)
        else:
            self._output = command.output
            self.tell(events.Finished(None, None))

    def _fail(self, cause: str) -> None:
        self.tell(events.Finished(None, failed("tool_failed", cause)))

    def _why_failed(self, command: RunningCommand) -> str | None:
        """Why a command that should have ended by now gave no result."""
        if command.truncated:
            return f"{self} printed far more than a result, and was killed"
        if complaint := self.complaint(command.output):
            return f"{self} failed: {one_line(complaint[:SHOWN_CHARACTERS])}"
        if command.result == TIMED_OUT or not command.wait(0):
            return f"{self} did not finish in time, and was killed (a slow path needs a longer stall_timeout)"
        if command.result == "0":
            return None
        said = command.errors[-SHOWN_CHARACTERS:] or last_words(command.output)
        how = f"failed with status {command.result}" if command.result else "lost its shell or its connection"
        return f"{self} {how}" + (f": {said}" if said else "")

    def add_figures(self, builder: ResultBuilder, groups: Sequence[Group[Host]]) -> None:
        measured, server = Measured(), self._server
        if server and self._output is not None and server._output is not None:
            try:
                measured = self.measure(self._job, self._output, server._output)
            except ValueError as error:
                builder.add(failed("tool_failed", f"the output of {self.name} is not a result: {error}"))
        trial, group = measured.trial, self.group
        for role, endpoints in (("sender", group.senders), ("receiver", group.receivers)):
            trial.row[f"{role}_host"] = ",".join(endpoint.host.name for endpoint in endpoints)
        if server:
            trial.row["shared_kernel"] = self.endpoint.host.kernel_id == server.endpoint.host.kernel_id
            self._describe(trial)
            server._describe(trial)
        measured.add_to(builder)

    def _describe(self, trial: Trial) -> None:
        """Adds where its role ran, and its CPU time as a share of the CPUs that it may use."""
        endpoint, row = self.endpoint, trial.row
        role, host = endpoint.role, endpoint.host
        cpus, cpu_ns = len({*host.cpus, *endpoint.cpus}), row.get(f"{role}_cpu_ns")
        share = quotient(cpu_ns, (row.get("elapsed_ns") or 0) * cpus)
        cost = {"host_cpus": cpus, "cpu_ns": cpu_ns, "cpu_percent": share and 100 * share}
        row |= {f"{role}_{key}": value for key, value in cost.items()}
        placed = {"role": role, "index": 0, "host": host.name, "kernel_id": host.kernel_id}
        trial.roles.append(placed | {"cpus": endpoint.cpus or None, "evidence": self._evidence} | cost)
