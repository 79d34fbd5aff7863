"""Drives somebody else's server or proxy, by the protocol that native/agent/program.hpp describes."""

import secrets
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from socklab.drivers import events, routing, tls
from socklab.drivers.agent import AgentDriver
from socklab.drivers.driver import Driver, Turn
from socklab.errors import HostError
from socklab.hosts import Frame, Host
from socklab.hosts.access.process import describe_signal, last_words
from socklab.hosts.commands import conceal
from socklab.measurement.agent_result import AgentResult, ProgramReport
from socklab.measurement.endpoints import Endpoint
from socklab.results.findings import Finding, failed
from socklab.scenario.variables import fill_command, names_in, real_command
from socklab.settings import Settings
from socklab.settings.host_and_link import Value

LEFT_RUNNING = "could not be ended, and still runs; put sudo into the host's prefix, not into the command"


class Launch(NamedTuple):
    shown: str
    """The command without its secrets."""
    keys: dict[str, Any]
    """What tells an agent to run it."""


def launch_of(endpoint: Endpoint[Host], supplied: Mapping[str, Value]) -> Launch:
    """Its command, with its own variables, `{scratch}` and those that are `supplied`."""
    assert endpoint.program and endpoint.program.command
    command = endpoint.program.command
    needs_folder = "scratch" in names_in(command) and not endpoint.scratch
    scratch = f"{endpoint.host.temporary}/socklab-scratch.{secrets.token_hex(12)}" if needs_folder else ""
    values = {**supplied, "scratch": endpoint.scratch or f"{scratch}/files", **endpoint.program.vars}
    shown, real = fill_command(command, values), real_command(command, values, endpoint.secrets)
    line, env = (real, {}) if real == shown else conceal(real)
    return Launch(shown, {"command": line, "env": env, "scratch": scratch})


class ProgramDriver(AgentDriver):
    """An agent on its host starts it, counts its CPU time, and ends it."""

    is_transparent = False

    def check(self) -> Iterator[Finding]:
        """A program is pinned only to CPUs that the user lists.

        Nobody knows how many it would use, and many choose their number of workers by their affinity mask.
        """
        if self.endpoint.settings.cpus == "auto":
            self.endpoint.settings.cpus, self.endpoint.spare_cpus = "none", []
        yield from ()

    def prepare(self, settings: Settings, server: Driver | None) -> None:
        address = routing.bound_address(self.group, self.endpoint)
        self._values: dict[str, Value] = {"address": address}
        if server:
            _, target = server.reached_from(self.endpoint)
            self._values |= {"target_address": target["address"], "target_port": target["port"]}
        self._launch: dict[str, Any] = {
            "address": address,
            "port": settings.port,
            "datagrams": settings.transport == "udp",
            "cpus": self.endpoint.cpus,
            "spare_cpus": self.endpoint.spare_cpus or [],
            "may_end": self.endpoint.role == "proxy",
            "heartbeat_ns": self._heartbeat_ns,
            **{key: getattr(settings, key) for key in ("warmup_ns", "auto_warmup", "stall_timeout_ns")},
        }
        self._values["tls"] = bool(self.context.case.tls)
        if files := tls.files_for(self.context.case, self.endpoint):
            self._send("hold", files=files)
        self._send("reserve", **self._launch)

    def announce_turn(self) -> bool:
        self._send("turn")
        return True

    def give_turn(self, turn: Turn) -> None:
        """The requests wake it."""

    def end_turn(self, pause: events.Paused, *, had_slice: bool) -> bool:
        """It has no other word of the end of a turn."""
        self._send("pause", had_slice=had_slice)
        return True

    def note_traffic_ended(self) -> None:
        """Its CPU time is read at once."""
        self._send("wind_down")

    def drain(self) -> bool:
        return False

    def stop(self) -> None:
        self._send("stop", after_fault=False)

    def read(self, message: Frame | HostError) -> events.Event | None:
        head = message.head if isinstance(message, Frame) else {}
        match head.get("type"):
            case "held":
                self._values |= head["paths"]
                return None
            case "reserved":
                self._start_command(head["port"])
                return None
            case "prepared":
                self._has_counts = True  # its output may explain a failure in the rest of the set-up
                self.tell(events.Reached("accepted"))  # its connections cannot be seen
            case "heartbeat":  # it cannot see the traffic's progress
                self.extend_deadline()
                return None
        event = super().read(message)
        if not (isinstance(event, events.Finished) and event.result):
            return event
        return self._ended(event.result)

    def _start_command(self, port: int) -> None:
        launch = launch_of(self.endpoint, self._values | {"port": port})
        self._launch |= {"port": port, "command": launch.shown}
        self._send("launch", **self._launch | launch.keys)

    def _ended(self, result: AgentResult) -> events.Finished:
        report = result.head["program"]
        report["command"] = self._launch["command"]
        cause = self._what_went_wrong(report)
        said = last_words(report["output"])
        reason = f"the {self.endpoint} {cause}" + (f": {said}" if said else "")
        return events.Finished(result, failed("program_failed", reason, root=True) if cause else None)

    def _what_went_wrong(self, report: ProgramReport) -> str | None:
        when = "during the trial" if report["listened"] else "before it listened"
        if report["left_running"]:
            return LEFT_RUNNING
        if report["died"]:
            return f"{ending(report['status'])} {when}"
        if not report["listened"] and not report["stopped"]:
            protocol = "UDP" if self._launch["datagrams"] else "TCP"
            return (
                f"did not listen on {protocol} port {self._launch['port']} within "
                f"{self._launch['stall_timeout_ns'] / 1e9:g} s (put {{port}} into its command, or raise "
                "stall_timeout if it is slow to start)"
            )
        return None


DRIVER = ProgramDriver


def ending(status: int | None) -> str:
    if status is None:
        return "was killed"
    if status < 0:
        return f"was killed by {describe_signal(-status)}"
    return f"exited with status {status}" if status else "ended"
