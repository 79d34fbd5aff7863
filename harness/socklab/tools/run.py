"""Runs one trial with another tool: its server on the receiver's host, and its client on the sender's."""

import shlex
import time
from contextlib import ExitStack, closing
from datetime import UTC, datetime

from socklab.builder import ResultBuilder
from socklab.errors import HostError
from socklab.hosts import Host
from socklab.hosts.access.process import one_line
from socklab.hosts.commands import GRACE_S, TIMED_OUT
from socklab.measurement.endpoints import Endpoint, Group, by_kernel
from socklab.measurement.traffic import quotient
from socklab.results.findings import Finding, failed, unsupported
from socklab.results.trial import Row, Trial
from socklab.scenario import Case
from socklab.tools import ports
from socklab.tools.base import Job, Measured, Tool
from socklab.tools.iperf3.tool import Iperf3
from socklab.tools.program import Program
from socklab.tools.refusals import refusals
from socklab.tools.sockperf.tool import Sockperf
from socklab.trial import Placement, route
from socklab.trial.pinning import pin
from socklab.trial.single import PreparedTrial

TOOLS: dict[str, Tool] = {tool.name: tool for tool in (Iperf3(), Sockperf())}

SPARE_S = 10.0
"""With `stall_timeout`, this is how much longer than planned a tool may take at each step."""
_POLL_S = 0.02
_NOT_FOUND = 127
_SHOWN_CHARACTERS = 300


class _EndedError(Exception):
    """The trial cannot go on."""

    def __init__(self, fault: Finding) -> None:
        self.fault = fault


def _failure(reason: str) -> _EndedError:
    return _EndedError(failed("tool_failed", reason))


def run_tool_trial(case: Case, placement: Placement, repetition: int) -> Trial:
    return begin_tool_result(case, placement, repetition).build()


def begin_tool_result(case: Case, placement: Placement, repetition: int) -> ResultBuilder:
    """However it ends, also by Ctrl-C, the tool's processes are gone."""
    tool = TOOLS[case.value("tool")]
    started = datetime.now(UTC).isoformat(timespec="milliseconds")
    columns = case.columns() | {"repetition": repetition, "started": started}
    for role, hosts in (("sender", placement.senders), ("receiver", placement.receivers)):
        columns[f"{role}_host"] = ",".join(host.name for host in hosts)
    if refusal := next(refusals(tool, case, placement), None):
        return Measured(faults=[refusal]).result(columns)
    prepared = PreparedTrial(case, placement, repetition)
    if faults := prepared.clear_path():
        return Measured(faults=faults).result(columns)
    attempt = _Attempt(tool, case, prepared.groups[0])
    try:
        measured = attempt.measure()
    except _EndedError as ended:
        measured = Measured(faults=[ended.fault])
    except HostError as error:
        measured = Measured(faults=[failed("host_error", str(error))])
    attempt.describe(measured.trial)
    return measured.result(columns)


class _Attempt:
    def __init__(self, tool: Tool, case: Case, group: Group[Host]) -> None:
        self._tool, self._case, self._group = tool, case, group
        self._sender, self._receiver = group.senders[0], group.receivers[0]
        self._spare_s = SPARE_S + group.settings.stall_timeout_ns / 1e9
        self._evidence: dict[Endpoint[Host], Row] = {self._sender: {}, self._receiver: {}}

    def measure(self) -> Measured:
        tool = self._tool
        for endpoint in self._group.endpoints:
            self._find_programs(endpoint)
        self._pin()
        job = self._job()
        if refusal := next(tool.address_refusals(job), None):
            raise _EndedError(refusal)
        client_s = tool.seconds(job) + self._spare_s
        with ExitStack() as stack:
            server = self._start(stack, self._receiver, tool.server(job), client_s + 2 * self._spare_s, job)
            self._await_listener(server, job)
            client = self._start(stack, self._sender, tool.client(job), client_s, job)
            client.wait(client_s + GRACE_S)
            if problem := self._problem(self._sender, client):
                also = server.wait(0.2) and self._problem(self._receiver, server)
                raise _failure(f"{problem}; {also}" if also else problem)
            ended = server.wait(self._spare_s if tool.server_exits else 0)
            if (ended or tool.server_exits) and (problem := self._problem(self._receiver, server)):
                raise _failure(problem)
        try:
            return tool.measure(job, client.output, server.output)
        except ValueError as problem:
            raise _failure(f"the output of {tool.name} is not a result: {problem}") from None

    def _find_programs(self, endpoint: Endpoint[Host]) -> None:
        host, name = endpoint.host, self._tool.name
        if host.locks and not host.locks.held(host):
            raise _failure(f"host {host.name}: the lock on the host was lost")
        needed = [name, *(["taskset"] if endpoint.cpus else [])]
        lines = [f"command -v {each} >/dev/null || {{ echo {each}; exit {_NOT_FOUND}; }}" for each in needed]
        script = "; ".join([*lines, f"{name} --version 2>&1; :"])
        found = host.run(script, timeout_s=self._spare_s, env=endpoint.env)
        if found.status == _NOT_FOUND:
            missing = found.output.strip()
            other = ', or set cpus = "none"' if missing != name else ""
            remedy = f"Install {missing} there, in a folder of its PATH{other}."
            raise _EndedError(unsupported(f"host {host.name} has no {missing}", remedy))
        if found.status is None:
            raise _failure(f"{name} --version on {host.name} did not finish in time, and was killed")
        self._evidence[endpoint]["version"] = one_line(found.output.partition("\n")[0][:_SHOWN_CHARACTERS])

    def _pin(self) -> None:
        """Only its version tells how many threads a tool has. Each gets a CPU, as an agent's thread does."""
        for endpoint in self._group.endpoints:
            version = self._evidence[endpoint]["version"]
            endpoint.settings.threads = self._tool.threads(endpoint.role, endpoint.settings, version)
            endpoint.cpus = []
        for endpoints in by_kernel([self._group]):
            pin(endpoints)
        for endpoint in self._group.endpoints:
            endpoint.cpus = endpoint.cpus[: endpoint.settings.threads]

    def _job(self) -> Job:
        sender, receiver, host = self._sender, self._receiver, self._receiver.host
        port = receiver.settings.port or ports.free_port(host)
        # Otherwise the program that has the port would be taken for the server, and get the traffic.
        if ports.is_listening(host, port, self._tool.listens_on(receiver.settings)):
            raise _failure(f"port {port} is in use on {host.name}; choose another, or leave port out")
        bound = route.hop(self._group, receiver, sender).address
        hop = route.hop(self._group, sender, receiver, {"address": bound, "port": port})
        assert hop.peer
        cpus = len(set(sender.cpus or sender.host.cpus))
        return Job(
            self._case,
            sender.settings,
            receiver.settings,
            bound,
            hop.peer["address"],
            hop.address,
            port,
            cpus,
        )

    def _start(
        self, stack: ExitStack, endpoint: Endpoint[Host], argv: list[str], timeout_s: float, job: Job
    ) -> Program:
        if endpoint.cpus:
            argv = ["taskset", "-c", ",".join(map(str, endpoint.cpus)), *argv]
        self._evidence[endpoint]["command"] = shlex.join(argv)
        try:
            program = Program(endpoint.host, argv, endpoint.env, timeout_s, self._tool.most_output_bytes(job))
        except HostError as error:
            raise _failure(f"host {endpoint.host.name}: {error}") from None
        return stack.enter_context(closing(program))

    def _await_listener(self, server: Program, job: Job) -> None:
        host, until = self._receiver.host, time.monotonic() + self._spare_s
        while not ports.is_listening(host, job.port, self._tool.listens_on(job.receiver)):
            if server.wait(_POLL_S):
                said = one_line(server.output[-_SHOWN_CHARACTERS:])
                ended = f"{self._named(self._receiver)} ended before it listened" + f": {said}" * bool(said)
                raise _failure(self._problem(self._receiver, server) or ended)
            if time.monotonic() > until:
                raise _failure(f"{self._named(self._receiver)} did not listen within {self._spare_s:g} s")

    def _named(self, endpoint: Endpoint[Host]) -> str:
        part = "client" if endpoint is self._sender else "server"
        return f"the {self._tool.name} {part} on {endpoint.host.name}"

    def _problem(self, endpoint: Endpoint[Host], program: Program) -> str | None:
        """Why a program that should have ended by now gave no result."""
        who = self._named(endpoint)
        if program.overflowed:
            return f"{who} printed far more than a result, and was killed"
        if complaint := self._tool.complaint(program.output):
            return f"{who} failed: {one_line(complaint[:_SHOWN_CHARACTERS])}"
        if program.result == TIMED_OUT or not program.wait(0):
            return f"{who} did not finish in time, and was killed (a slow path needs a longer stall_timeout)"
        if program.result == "0":
            return None
        said = program.errors[-_SHOWN_CHARACTERS:] or one_line(program.output[-_SHOWN_CHARACTERS:])
        how = f"failed with status {program.result}" if program.result else "lost its shell or its connection"
        return f"{who} {how}" + (f": {said}" if said else "")

    def describe(self, trial: Trial) -> None:
        """Adds where each role ran, and its CPU time as a share of the CPUs that it may use."""
        row = trial.row
        row["shared_kernel"] = self._sender.host.kernel_id == self._receiver.host.kernel_id
        for endpoint in self._group.endpoints:
            role, host = endpoint.role, endpoint.host
            cpus, cpu_ns = len({*host.cpus, *endpoint.cpus}), row.get(f"{role}_cpu_ns")
            share = quotient(cpu_ns, (row.get("elapsed_ns") or 0) * cpus)
            cost = {"host_cpus": cpus, "cpu_ns": cpu_ns, "cpu_percent": share and 100 * share}
            row |= {f"{role}_{key}": value for key, value in cost.items()}
            placed = {"role": role, "index": 0, "host": host.name, "kernel_id": host.kernel_id}
            trial.roles.append(
                placed | {"cpus": endpoint.cpus or None, "evidence": self._evidence[endpoint]} | cost
            )
