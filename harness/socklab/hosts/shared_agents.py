"""Agents that are kept for a whole trial, and each play one role of one host on many edges.

Each edge's end is a part of such an agent, with its own frames: see native/agent/part.hpp.
"""

from __future__ import annotations

import contextlib
import itertools
import queue
import threading
import time
from collections.abc import Mapping
from typing import Any

from socklab.errors import HostError
from socklab.hosts.agent.channel import HELLO_TIMEOUT_S, AgentEnded, Inbox
from socklab.hosts.agent.frames import Frame
from socklab.hosts.host import Host
from socklab.measurement.endpoints import clock_of
from socklab.measurement.moments import Clock, Moment

_DRIFT = 1e-4
"""Two hosts' clocks may part by this share of the time that passes."""
_IDLE_LEASE_S = 30
"""An agent without work ends after this long, unless it hears from the controller."""


class Part:
    """Stands in for an `Agent` of its own."""

    def __init__(self, agent: SharedAgent, number: int, inbox: Inbox) -> None:
        self.number, self.inbox = number, inbox
        self.is_prepared = self.has_result = False
        self._agent = agent

    def send(self, head: dict[str, Any]) -> None:
        self.is_prepared |= head["type"] == "prepare"
        self._agent.send(self, head)

    def end_input(self) -> None:
        self._agent.drop(self)

    close = end_input


class SharedAgent(queue.SimpleQueue[Any]):
    """It is the inbox of its process, and deals the frames out to the parts."""

    def __init__(self, host: Host, role: str, env: Mapping[str, str], argv: list[str] | None) -> None:
        self.host, self._role = host, role
        self.parts: dict[int, Part] = {}
        self.is_spent = False
        """Whether it has ended, or holds a part that failed and cannot be freed."""
        self.answered = threading.Event()
        """Set unless a reading of its clock is awaited."""
        self.answered.set()
        self._numbers = itertools.count(1)
        self._lock, self._asking = threading.RLock(), threading.Lock()
        self._answers: queue.SimpleQueue[Frame | HostError] = queue.SimpleQueue()
        self._to_all: list[Frame | HostError] = []
        """Its hello and its end, which a part that comes later must hear too."""
        self._ahead: tuple[float, int] | None = None
        """By how much its clock was at least ahead of ours, and when."""
        self._heard_at = self._asked_at = self._leased_at = time.monotonic()
        self.process = host.start_agent(role, self, env, argv)

    def add_part(self, inbox: Inbox) -> Part:
        with self._lock:
            part = Part(self, next(self._numbers), inbox)
            self.parts[part.number] = part
            for item in self._to_all:
                inbox.put((self.process, item))
        return part

    def send(self, part: Part, head: dict[str, Any]) -> None:
        """A cue may cross the end of its part. The agent would refuse that frame, and end with all others."""
        with self._lock:
            if part.number in self.parts:
                self.process.send(head | {"part": part.number})

    def drop(self, part: Part) -> None:
        with self._lock:
            self.is_spent |= part.is_prepared and not part.has_result
            with contextlib.suppress(HostError):
                self.send(part, {"type": "drop"})
            self.parts.pop(part.number, None)

    def put(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
        self._heard_at = time.monotonic()
        message: Frame | HostError = item[1]
        head: dict[str, Any] = message.head if isinstance(message, Frame) else {"type": "ended"}
        if "part" in head:
            if part := self.parts.get(head["part"]):
                part.has_result |= head["type"] == "result"
                part.inbox.put(item)
        elif head["type"] == "clock":
            now_ns = time.monotonic_ns()
            self._ahead = max(head["now_ns"] - now_ns, self.ahead_ns(now_ns)), now_ns
            self.answered.set()
        elif head["type"] == "route":
            self._answers.put(message)
        else:
            with self._lock:
                self._to_all += [message] if head["type"] != "receiving" else []
                for part in self.parts.values():
                    part.inbox.put(item)
            if isinstance(message, HostError):
                self.is_spent = True
                self.answered.set()
                self._answers.put(message)

    def ahead_ns(self, now_ns: int) -> float:
        """A reading takes time to arrive, so the one that puts its clock furthest ahead is the best."""
        return self._ahead[0] - _DRIFT * (now_ns - self._ahead[1]) if self._ahead else float("-inf")

    def read_clock(self, **keys: Any) -> None:
        """Does not wait for the answer."""
        if self.answered.is_set():
            self._asked_at = time.monotonic()
        self.answered.clear()
        try:
            self.process.send({"type": "clock", **keys})
        except HostError:
            self.answered.set()

    def route(self, question: dict[str, Any]) -> dict[str, Any]:
        with self._asking:
            self.process.send(question)
            try:
                answer = self._answers.get(timeout=HELLO_TIMEOUT_S)
            except queue.Empty:
                self.is_spent = True
                raise HostError(f"{self._role} on {self.host.name}: the agent sent no route") from None
        if isinstance(answer, HostError):
            raise answer
        return answer.head

    def look_after(self, silence_s: float) -> None:
        """Notices silence at any stage. A part under way has its own lease, so that it cannot hang."""
        now = time.monotonic()
        if not self.process.sent_a_frame:
            self._asked_at = now
        elif not self.answered.is_set():
            if now - max(self._asked_at, self._heard_at) > silence_s:
                cause = f"{self._role} on {self.host.name}: the agent was silent for {silence_s:g} s"
                self.put((self.process, AgentEnded(cause)))
        elif any(part.is_prepared and not part.has_result for part in list(self.parts.values())):
            self._leased_at = 0
            if now - self._heard_at > silence_s / 3:
                self.read_clock()
        elif now - self._leased_at > _IDLE_LEASE_S / 3:
            self._leased_at = now
            self.read_clock(lease_ns=_IDLE_LEASE_S * 10**9)

    def note_work(self) -> None:
        """The leases of its parts end with them."""
        self._leased_at = 0


class SharedAgents:
    """Those of one trial. Any thread may use it, and it must be closed."""

    def __init__(self, silence_s: float) -> None:
        self.silence_s = silence_s
        self._agents: dict[tuple[Host, str, str], SharedAgent] = {}
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._lenders: set[Host] = set()
        threading.Thread(target=self._look_after, name="socklab-shared", daemon=True).start()

    def part(
        self,
        host: Host,
        role: str,
        traffic: str,
        inbox: Inbox,
        env: Mapping[str, str],
        argv: list[str] | None,
    ) -> Part:
        """Starts the agent unless it is running. All parts of one role have the same `env` and `argv`."""
        agent = self._agent(host, role, traffic, env, argv)
        agent.note_work()
        return agent.add_part(inbox)

    def answer_for(self, host: Host) -> None:
        """From now on, these agents look up the host's routes, each of which would else start one."""

        def route(question: dict[str, Any]) -> dict[str, Any]:
            running = (each for each in self._all() if each.host is host and not each.is_spent)
            return (next(running, None) or self._agent(host, "probe", "", {}, None)).route(question)

        self._lenders.add(host)
        host.agents.find_route = route

    def reaching_ns(self, longest_s: float) -> int:
        """Reads the clocks of those at work, and returns about how long a frame to each part would take."""
        agents = [each for each in self._all() if each.parts and not each.is_spent]
        began = time.monotonic()
        for agent in agents:
            agent.read_clock()
        for agent in agents:
            agent.answered.wait(max(0.0, began + longest_s - time.monotonic()))
        parts = sum(len(agent.parts) for agent in agents)
        return int((time.monotonic() - began) * 1e9 * parts / max(len(agents), 1))

    def moment(self, delay_ns: int) -> Moment:
        """What each `Endpoint.clock` that has been read will show after this time."""
        now_ns = time.monotonic_ns()
        ahead_ns: dict[Clock, float] = {}
        for agent in self._all():
            clock = clock_of(agent.host)
            if (own_ns := agent.ahead_ns(now_ns)) > ahead_ns.get(clock, float("-inf")):
                ahead_ns[clock] = own_ns
        return Moment(now_ns, {clock: now_ns + int(each) for clock, each in ahead_ns.items()}).later_by(
            delay_ns
        )

    def have_told_time(self) -> bool:
        return all(agent.ahead_ns(0) > float("-inf") for agent in self._all() if agent.parts)

    def end_spent(self) -> None:
        """Between two steps. The next part of such a role starts another agent."""
        with self._lock:
            spent = [self._agents.pop(key) for key, agent in list(self._agents.items()) if agent.is_spent]
        _end(spent)

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            agents, self._agents = list(self._agents.values()), {}
        for host in self._lenders:
            host.agents.find_route = None
        for agent in agents:
            agent.put((agent.process, AgentEnded(f"host {agent.host.name}: the trial was broken off")))
        _end(agents)

    def _agent(
        self, host: Host, role: str, traffic: str, env: Mapping[str, str], argv: list[str] | None
    ) -> SharedAgent:
        with self._lock:
            if self._closed.is_set():
                raise HostError("the trial was broken off")
            if (key := (host, role, traffic)) not in self._agents:
                self._agents[key] = SharedAgent(host, role, env, argv)
            return self._agents[key]

    def _all(self) -> list[SharedAgent]:
        with self._lock:
            return list(self._agents.values())

    def _look_after(self) -> None:
        while not self._closed.wait(min(1.0, self.silence_s / 4)):
            for agent in self._all():
                agent.look_after(self.silence_s)


def _end(agents: list[SharedAgent]) -> None:
    """Side by side, since each that does not exit is waited for."""
    closers = [
        threading.Thread(target=each.process.close, name="socklab-close", daemon=True) for each in agents
    ]
    for agent in agents:
        agent.process.end_input()
    for closer in closers:
        closer.start()
    for closer in closers:
        closer.join()
