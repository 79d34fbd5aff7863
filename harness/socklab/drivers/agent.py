"""Drives socklab's own agent, by the protocol that native/agent/trial.hpp describes."""

import contextlib
import dataclasses
import queue
import secrets
from typing import Any, cast

from socklab.drivers import events
from socklab.drivers.driver import Driver, Hop, Messages, Turn
from socklab.errors import HostError
from socklab.hosts import Frame, Host
from socklab.measurement.agent_result import AgentResult
from socklab.measurement.endpoints import Endpoint
from socklab.measurement.warmup import Report
from socklab.results.findings import Finding, unsupported
from socklab.scenario.variables import real_text

CONTROLLER_SETTINGS = (
    *("auto_duration", "cpus", "family", "link_speed_bps", "local", "repetitions", "slice", "tool"),
)
"""No agent reads these. An agent refuses any other setting that it does not know."""
HARDWARE_EVENTS = {"cycles": (0, 0), "instructions": (0, 1), "cache_misses": (0, 3), "branch_misses": (0, 5)}
"""The type and the number of each, as perf_event_open takes them."""
_UNTIL_STOPPED_NS = 10**15


class _Forwarder(queue.SimpleQueue[Any]):
    """Stands in for an agent's inbox, and puts its frames on the trial's queue."""

    driver: Driver
    messages: Messages

    def put(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
        self.messages.put((self.driver, item[1]))


class AgentDriver:
    def __init__(self, endpoint: Endpoint[Host], messages: Messages) -> None:
        self.endpoint = endpoint
        self._finished = False
        inbox = _Forwarder()
        inbox.driver, inbox.messages = self, messages
        preload = real_text(endpoint.settings.preload or "", {}, endpoint.secrets)
        env = {"LD_PRELOAD": preload} if preload and endpoint.host.launcher == "module" else {}
        self._agent = endpoint.host.start_agent(endpoint.title, inbox, {**endpoint.env, **env})

    def prepare(self, hop: Hop, backend: Hop | None, *, shared_clock: bool, heartbeat_s: float) -> None:
        self._send(
            "prepare",
            link=self._link(hop),
            cpus=self.endpoint.cpus,
            seed=secrets.randbits(62),
            shared_clock=shared_clock,
            heartbeat_ns=int(heartbeat_s * 1e9),
            hardware_events=HARDWARE_EVENTS,
            leased=self.endpoint.background,
            **({"backend": self._link(backend)} if backend else {}),
        )

    def start(self) -> None:
        self._send("start")

    def begin_measuring(self, least_duration_ns: int, first_slice_ns: int | None = None) -> None:
        sliced = {} if first_slice_ns is None else {"slice_ns": first_slice_ns}
        self._send("measure", duration_ns=least_duration_ns, **sliced)

    def give_turn(self, turn: Turn) -> None:
        """A listener that blocks is woken by the first request."""
        if self.endpoint.role == "sender" or self.endpoint.polls:
            self._send("turn", **turn._asdict())

    def end_turn(self, *, had_slice: bool) -> None:
        self._send("pause", had_slice=had_slice)

    def extend_deadline(self, seconds: float) -> None:
        self._send("renew", lease_ns=int(seconds * 1e9))

    def stop_sending(self) -> None:
        self._send("wind_down")

    def stop(self, totals_sent: dict[str, int], *, after_fault: bool = False) -> None:
        self._send("stop", **totals_sent)

    def read(self, message: Frame | HostError) -> events.Event | None:
        """All text from a host enters a trial here, and loses the secrets that it quotes."""
        scrub = self.endpoint.secrets.scrub
        if isinstance(message, HostError):  # the agent has exited
            reason = scrub(f"background {message}" if self.endpoint.background else str(message))
            details = {"signal": getattr(message, "signal", None)}
            ended = Finding("failed", "agent_ended", reason, root=True, details=details)
            return None if self._finished else events.Finished(None, ended)
        head = message.head
        match head["type"]:
            case "prepared":
                return events.Listening(head["endpoint"])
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
                )
            case "receiving":
                return events.Transferring()
            case "result":
                self._finished = True
                for thread in head.get("threads", ()):
                    thread["server"]["first_error"] = scrub(thread["server"]["first_error"])
                if "program" in head:
                    head["program"]["output"] = scrub(head["program"]["output"])
                fault = self._fault(head["failure"]) if "failure" in head else None
                return events.Finished(AgentResult(head, message.blob), fault)
            case "error":
                self._finished = True
                return events.Finished(None, self._fault(head))
        return None

    def release(self) -> None:
        self._agent.end_input()

    def close(self) -> None:
        self._agent.close()

    def _link(self, hop: Hop) -> dict[str, Any]:
        settings = dataclasses.asdict(hop.settings)
        if self.endpoint.background:
            settings["duration_ns"] = _UNTIL_STOPPED_NS
        return {
            "settings": settings,
            "controller_settings": CONTROLLER_SETTINGS,
            "token": hop.token,
            "index": self.endpoint.index,
            "senders": hop.senders,
            "receivers": hop.receivers,
            "address": hop.address,
        } | ({"peer": hop.peer} if hop.peer else {})

    def _fault(self, failure: dict[str, Any]) -> Finding:
        failure["reason"] = self.endpoint.secrets.scrub(failure["reason"])
        cause, details = f"{self.endpoint}: {failure['reason']}", {"errno": failure.get("errno")}
        if failure["status"] == "unsupported":
            return unsupported(cause, failure["remedy"])
        return Finding("failed", failure.get("code", "agent_failed"), cause, details=details)

    def _send(self, kind: str, **keys: Any) -> None:
        with contextlib.suppress(HostError):  # the message about its end is in the queue
            self._agent.send({"type": kind, **keys})
