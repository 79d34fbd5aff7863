"""Starts the agents of one host, asks them single questions, and kills those that do not exit."""

from __future__ import annotations

import contextlib
import queue
import secrets
import threading
from collections.abc import Callable, Mapping
from typing import Any

from socklab.errors import HostError
from socklab.hosts.access.host_access import Access
from socklab.hosts.access.process import Process
from socklab.hosts.agent import launchers
from socklab.hosts.agent.channel import HELLO_TIMEOUT_S, Agent, Inbox, next_frame
from socklab.hosts.agent.frames import PROTOCOL
from socklab.hosts.facts.host_facts import facts_request
from socklab.scenario.inventory import HostEntry


class Agents:
    def __init__(self, host_name: str, access: Access) -> None:
        self.argv: list[str] = []
        self.installed = False
        self.find_route: Callable[[dict[str, Any]], dict[str, Any]] | None = None
        """While it is set, an agent that is running anyway answers a question for a route."""
        self._host_name, self._access = host_name, access
        self._abandoned: set[str] = set()
        self._reapers: list[threading.Thread] = []
        self._dynamic_argv: list[str] | None = None

    def dynamic_argv(self, entry: HostEntry) -> list[str]:
        """That of the standalone agent that can load libraries. The first call sends it, and tries it."""
        if self._dynamic_argv is None:
            if self._access.shell is None:
                raise HostError("the host is not connected")
            argv = launchers.install_dynamic(entry, self._access.shell)
            self.ask(facts_request(None), argv=argv)
            self._dynamic_argv = argv
        return self._dynamic_argv

    def forget_dynamic(self) -> None:
        """After a new login, since its file may be gone."""
        self._dynamic_argv = None

    def start(
        self,
        role: str,
        inbox: Inbox,
        env: Mapping[str, str],
        may_measure: Callable[[], None] | None = None,
        argv: list[str] | None = None,
    ) -> Agent:
        """An agent that measures has `may_measure`, which raises HostError to keep it from starting."""
        token, shell = f"--id={role}-{secrets.token_hex(12)}", self._access.shell
        command = [*(argv or self.argv), token]

        def spawn() -> Process:
            if shell is None:
                raise HostError("the host is not connected")
            if may_measure:
                may_measure()
            return shell.spawn(command, env)

        def abandon(agent: Agent) -> None:
            if may_measure and agent.ended and not agent.sent_a_frame and self._access.connection:
                self.installed = False  # perhaps a cleaner of /tmp has taken its file
            self._abandoned.add(token)
            reaper = threading.Thread(target=self.reap, name="socklab-reap", daemon=True)
            reaper.start()
            self._reapers = [*filter(threading.Thread.is_alive, self._reapers), reaper]

        return Agent(self._host_name, role, inbox, spawn, abandon)

    def ask(
        self, question: dict[str, Any], answer_type: str = "", argv: list[str] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Sends one frame to a fresh agent, and returns its hello and its answer."""
        if self.find_route and question["type"] == "route":
            return {}, self.find_route(question)
        inbox: Inbox = queue.SimpleQueue()
        with contextlib.closing(self.start("probe", inbox, {}, argv=argv)) as agent:
            hello = next_frame(inbox, agent, "hello", timeout_s=HELLO_TIMEOUT_S).head
            if hello.get("protocol") != PROTOCOL:
                raise HostError(
                    f"the agent speaks protocol {hello.get('protocol')} and this socklab {PROTOCOL}; "
                    "rebuild it from this version"
                )
            if hello.get("build") != (build := launchers.build_id()):
                raise HostError(
                    f"the agent was built from other sources (build {hello.get('build')}) than this socklab "
                    f"({build}); rebuild it from this version"
                )
            agent.send(question)
            return hello, next_frame(inbox, agent, answer_type or question["type"]).head

    def reap(self) -> None:
        """Kills agents that may not have exited. If the host is unreachable, the next call does it."""
        with contextlib.suppress(HostError):
            for token in list(self._abandoned):
                if shell := self._access.shell:
                    shell.kill(token)
                    self._abandoned.discard(token)

    def await_reaping(self) -> None:
        for reaper in self._reapers:
            reaper.join(2)
