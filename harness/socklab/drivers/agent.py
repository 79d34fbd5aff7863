"""Drives socklab's own agent, by the protocol that native/agent/trial.hpp describes."""

import contextlib
import dataclasses
import queue
import secrets
from collections.abc import Iterator
from typing import Any, cast

from socklab.drivers import events, routing, tls
from socklab.drivers.driver import Context, Driver, Turn
from socklab.drivers.loading import loading_settings
from socklab.drivers.profiling import Profiling
from socklab.errors import HostError, InputError
from socklab.hosts import Frame, Host
from socklab.hosts.agent.channel import Agent
from socklab.hosts.shared_agents import Part
from socklab.measurement.agent_result import AgentResult
from socklab.measurement.endpoints import Endpoint
from socklab.measurement.warmup import Report
from socklab.results.findings import Finding, failed, unsupported
from socklab.scenario.variables import real_text
from socklab.settings import Settings
from socklab.workloads import workload_of

CONTROLLER_SETTINGS = (
    *("auto_duration", "cpus", "family", "link_speed_bps", "local", "repetitions", "slice", "tool"),
    *("load", "pattern", "profile", "request_names"),
)
"""No agent reads these. An agent refuses any other setting that it does not know."""
HARDWARE_EVENTS = {"cycles": (0, 0), "instructions": (0, 1), "cache_misses": (0, 3), "branch_misses": (0, 5)}
"""The type and the number of each, as perf_event_open takes them."""
_UNTIL_STOPPED_NS = 10**15
_WARMING_NS = 25_000_000
_LONGEST_WARMING_NS = 1_000_000_000
"""Between two reports on the warm-up. Many groups take turns, so that the controller keeps up."""


class _Forwarder(queue.SimpleQueue[Any]):
    """Stands in for an agent's inbox, and puts its frames on the trial's queue."""

    driver: Driver

    def put(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
        self.driver.tell(item[1])


class AgentDriver(Driver):
    has_heartbeat = is_transparent = reports_warm_up = True

    def __init__(self, endpoint: Endpoint[Host], context: Context) -> None:
        super().__init__(endpoint, context)
        self._agent: Agent | Part | None = None
        self._listens = endpoint.role != "sender"
        self._only_receives = self._listens and workload_of(self.group).one_way
        self._heartbeat_ns = int(min(1.0, context.silence_s / 4) * 1e9)
        self._has_counts = self._finished = self._loading = False
        self._argv: list[str] | None = None
        """That of another agent than the host's usual one."""
        self._profiling = Profiling(endpoint)

    def check(self) -> Iterator[Finding]:
        """TLS needs its files, and an agent that can load a library."""
        host, case = self.endpoint.host, self.context.case
        if not tls.speaks_tls(case, self.group, self.endpoint):
            return
        try:
            tls.of_hop(case, self.group, self.endpoint, self.group.receivers[0])
        except InputError as problem:
            yield failed("tls_file", str(problem))
        if host.launcher == "standalone" and host.platform == "linux":
            try:
                self._argv = host.agents.dynamic_argv(host.entry)
            except HostError as error:
                if not host.connected():
                    raise
                yield unsupported(
                    f"{self.endpoint}: the agent that can load OpenSSL does not start: {error}",
                    "use a host with glibc 2.34 or newer, or install socklab from source on one like this",
                )

    def launch(self) -> None:
        endpoint, inbox = self.endpoint, _Forwarder()
        inbox.driver = self
        if refusal := self._profiling.begin():
            self.tell(events.Finished(None, refusal))
        preload = real_text(endpoint.settings.preload or "", {}, endpoint.secrets)
        env = {"LD_PRELOAD": preload} if preload and endpoint.host.launcher == "module" else {}
        host, env = endpoint.host, {**endpoint.env, **env}
        if shared := self.context.shared_agents:
            self._agent = shared.part(host, endpoint.title, endpoint.traffic, inbox, env, self._argv)
        else:
            self._agent = host.start_agent(endpoint.title, inbox, env, self._argv)

    def prepare(self, settings: Settings, server: Driver | None) -> None:
        """A front tier has two hops: it listens on the first, and calls its backend on the second."""
        endpoint, hops, load = self.endpoint, [], {}
        if self._listens:
            hops.append(self._hop(settings, endpoint, routing.bound_address(self.group, endpoint)))
        if server:
            calling = _calling_settings(endpoint.settings, server.endpoint.settings) if hops else settings
            source, peer = server.reached_from(endpoint)
            hops.append(self._hop(calling, server.endpoint, source) | {"peer": peer})
            if settings.load and endpoint.index == 0:
                alone = {"peer": peer, "senders": 1}
                load["load"] = self._hop(loading_settings(settings), server.endpoint, source) | alone
        self._send(
            "prepare",
            cpus=endpoint.cpus,
            seed=secrets.randbits(62),
            shared_clock=self.group.shares_clock,
            heartbeat_ns=self._heartbeat_ns,
            warming_ns=min(_WARMING_NS * self.context.groups_at_once, _LONGEST_WARMING_NS),
            hardware_events=HARDWARE_EVENTS,
            keep_spans=self._profiling.is_on,
            leased=endpoint.background,
            **load,
            **dict(zip(("link", "backend"), hops, strict=False)),
        )

    def start(self) -> None:
        self._has_counts = True
        self._send("start", at_ns=self.endpoint.start_at_ns or 0)

    def begin_measuring(self, least_duration_ns: int, first_slice_ns: int | None = None) -> None:
        sliced = {} if first_slice_ns is None else {"slice_ns": first_slice_ns}
        self._send("measure", duration_ns=least_duration_ns, at_ns=self.endpoint.measure_at_ns or 0, **sliced)

    def extend_deadline(self, extra_s: float = 0) -> None:
        self._send("renew", lease_ns=int((2 * self.context.silence_s + 3 + extra_s) * 1e9))

    def announce_turn(self) -> bool:
        if self._only_receives:
            self._send("announce")
        return self._only_receives

    def give_turn(self, turn: Turn) -> None:
        """A listener that blocks is woken by the first request."""
        if not self._listens or (self.endpoint.polls and not self._only_receives):
            self._send("turn", **turn._asdict())

    def end_turn(self, pause: events.Paused, *, had_slice: bool) -> bool:
        if self._only_receives:
            totals = workload_of(self.group).turn_totals(self.group, pause.progress)
            self._send("settle", had_slice=had_slice, **totals)
        elif not pause.confirmed:  # the sender's word was lost
            self._send("pause", had_slice=had_slice)
        return self._only_receives

    def stop_sending(self) -> None:
        self._send("wind_down")

    def drain(self) -> bool:
        if not (workload := workload_of(self.group)).ends_by_itself:
            self._send("stop", **workload.totals_sent(self.group))
        return True

    def abort(self) -> bool:
        if self._has_counts:
            self._send("stop", after_fault=True)
        return self._has_counts

    def read(self, message: Frame | HostError) -> events.Event | None:
        """All text from a host enters a trial here, and loses the secrets that it quotes."""
        secrets = self.endpoint.secrets
        if isinstance(message, HostError):  # the agent has exited
            reason = secrets.scrub(f"background {message}" if self.endpoint.background else str(message))
            details = {"signal": getattr(message, "signal", None)}
            ended = Finding("failed", "agent_ended", reason, root=True, details=details)
            return None if self._finished else events.Finished(None, ended)
        head = message.head
        match head["type"]:
            case "hello":
                self.endpoint.pid = head["pid"]
            case "prepared":
                return events.Listening(head["endpoint"])
            case "loading":
                self._loading = not head["done"]
                return events.SettingUp()
            case "ready":
                return events.Ready(head["options"])
            case "accepted" | "started" | "ended" as step:
                return events.Reached(step)
            case "warming":
                return events.WarmingUp(cast("Report", head))
            case "heartbeat":
                return events.Heartbeat(head["progress"], head["overdue"])
            case "paused":
                return events.Paused(
                    head["turn_ns"],
                    head["measured_ns"],
                    head["progress"],
                    head["confirmed"],
                    head["windows"],
                    head["median_ns"],
                )
            case "counted":
                return events.Counted(
                    head.get("cpu_ns"), head.get("emptying_ns", 0), head.get("busy_threads", 0)
                )
            case "receiving":
                return events.Transferring()
            case "result":
                self._finished = True
                for thread in head.get("threads", ()):
                    thread["server"]["first_error"] = secrets.scrub_output(thread["server"]["first_error"])
                if "program" in head:
                    head["program"]["output"] = secrets.scrub_output(head["program"]["output"])
                failure = self._failure(head["failure"]) if "failure" in head else None
                return events.Finished(AgentResult(head, message.blob), failure)
            case "error":
                self._finished = True
                return events.Finished(None, self._failure(head))
        return None

    def release(self) -> None:
        if self._agent:
            self._agent.end_input()

    def close(self) -> None:
        try:
            if self._agent:
                self._agent.close()
        finally:
            self._profiling.end()

    def _hop(self, settings: Settings, listener: Endpoint[Host], address: str) -> dict[str, Any]:
        """Its end of a connection to `listener`. Traffic that lacks the token is counted as stray."""
        values = vars(settings) | {"load": None}
        if self.endpoint.background:
            values["duration_ns"] = _UNTIL_STOPPED_NS
        secured = tls.of_hop(self.context.case, self.group, self.endpoint, listener)
        return {
            **({"tls": secured} if secured else {}),
            "settings": values,
            "controller_settings": CONTROLLER_SETTINGS,
            "token": self.group.token,
            "index": self.endpoint.index,
            "senders": len(self.group.origins_of(listener)),
            "receivers": len(self.group.receivers),
            "address": address,
        }

    def _failure(self, failure: dict[str, Any]) -> Finding:
        failure["reason"] = self.endpoint.secrets.scrub(failure["reason"])
        cause, details = f"{self.endpoint}: {failure['reason']}", {"errno": failure.get("errno")}
        cause += " (in the loading phase)" if self._loading else ""
        if failure["status"] == "unsupported":
            return unsupported(cause, failure["remedy"])
        return Finding("failed", failure.get("code", "agent_failed"), cause, details=details)

    def _send(self, kind: str, **keys: Any) -> None:
        assert self._agent
        with contextlib.suppress(HostError):  # the message about its end is in the queue
            self._agent.send({"type": kind, **keys})


DRIVER = AgentDriver


def _calling_settings(front: Settings, backend: Settings) -> Settings:
    """The front tier calls with its own way of waiting, and the backend's engine and socket options."""
    return dataclasses.replace(
        backend,
        wait=front.wait,
        spin_time_ns=front.spin_time_ns,
        threads=front.threads,
        preload=front.preload,
        rdma_library=front.rdma_library,
        max_samples=0,
        count=None,
    )
