"""Waits for the drivers of one trial, and keeps track of their steps. Every wait here has a deadline."""

import contextlib
import math
import queue
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from socklab.drivers import Driver, events
from socklab.drivers.driver import SET_UP_S
from socklab.results.findings import Finding, failed

GRACE_S = 1.0
"""After a failure, how long the other endpoints get to hand in their counts."""
_LEAST_UNHEARD_S = 3.0
"""A busy machine can stand still for a second or two. That is no sign of a lost agent, however short
`stall_timeout` is, and the agent that is given up cannot say what stalled."""


def unheard_limit_s(stall_s: float) -> float:
    """After this long without a word, an agent is given up, whether it has one part or many."""
    return max(stall_s, _LEAST_UNHEARD_S)


class Halt(Exception):
    """A failure has been recorded, and the trial cannot go on."""


class Dispatcher:
    """`handle` is given each event, after its step has been noted."""

    def __init__(self, stall_s: float, handle: Callable[[Driver, events.Event], None]) -> None:
        self.messages: queue.SimpleQueue[tuple[Driver, Any]] = queue.SimpleQueue()
        self.silence_s = max(stall_s, 1.0)
        self._unheard_s = unheard_limit_s(stall_s)
        self.failures: list[Finding] = []
        self._stall_s, self._handle = stall_s, handle
        self._steps: dict[Driver, set[str]] = defaultdict(set)
        self._deadlines: dict[Driver, float] = {}
        """For each driver that is watched, when its silence becomes a failure."""
        self._silent: Driver | None = None
        self._moved_at = 0.0
        """When the wait for a step began, or a set-up last made progress."""

    def reached(self, drivers: Iterable[Driver], step: str) -> bool:
        return all(step in self._steps[driver] for driver in drivers)

    def watch(self, drivers: Iterable[Driver]) -> None:
        """From now on, these must not fall silent."""
        for driver in drivers:
            if driver.has_heartbeat and "finished" not in self._steps[driver]:
                self._deadlines[driver] = time.monotonic() + self._unheard_s

    def unwatch(self, drivers: Iterable[Driver]) -> None:
        for driver in drivers:
            self._deadlines.pop(driver, None)

    def is_watched(self, driver: Driver) -> bool:
        return driver in self._deadlines

    def await_step(self, drivers: Iterable[Driver], step: str) -> None:
        allowed_s = math.inf if step == "finished" else SET_UP_S + self._stall_s
        self._moved_at = time.monotonic()
        for driver in drivers:
            while not self.await_that(lambda: step in self._steps[driver], self._moved_at + allowed_s):  # noqa: B023
                if time.monotonic() >= self._moved_at + allowed_s:
                    cause = f"{driver.endpoint}: the agent did not get {step} in {allowed_s:g} s"
                    self.fail(driver, "no_answer", cause)

    def await_that(self, reached: Callable[[], bool], limit: float = math.inf) -> bool:
        """Handles messages until `reached()`. False if the limit came first."""
        while not reached():
            if self._receive(min([limit, *self._deadlines.values()])):
                continue
            for silent, deadline in list(self._deadlines.items()):
                if time.monotonic() >= deadline:
                    self.fail(
                        silent,
                        "no_answer",
                        f"{silent.endpoint}: the agent was silent for {self._unheard_s:g} s",
                    )
            if time.monotonic() >= limit:
                return False
        return True

    def collect_counts(self, drivers: Iterable[Driver]) -> None:
        """After a failure, stops the endpoints that still run, and takes what they had counted."""
        running = [
            each for each in drivers if each is not self._silent and not self.reached([each], "finished")
        ]
        limit = time.monotonic() + GRACE_S
        self._deadlines = {driver: limit for driver in running if driver.abort()}
        # Even with nobody running, an agent's death may be a moment behind the error that it caused.
        while True:
            with contextlib.suppress(Halt):
                if not self._receive(limit if self._deadlines else 0):
                    break
        for driver in self._deadlines:
            self.failures.append(
                failed("no_answer", f"{driver.endpoint}: the agent stopped answering", root=True)
            )

    def fail(self, driver: Driver, code: str, cause: str) -> NoReturn:
        """Gives up on this driver, which is not asked for its counts."""
        self._silent = driver
        self.halt(failed(code, cause, root=True))

    def halt(self, failure: Finding) -> NoReturn:
        self.failures.append(failure)
        raise Halt

    def _receive(self, limit: float) -> bool:
        """Handles one message. False if none came in time."""
        try:
            driver, message = self.messages.get(timeout=max(0.0, min(limit - time.monotonic(), 60)))
        except queue.Empty:
            return False
        if driver in self._deadlines:
            self._deadlines[driver] = time.monotonic() + self._unheard_s
        if event := message if isinstance(message, events.Event) else driver.read(message):
            self._note(driver, event)
            self._handle(driver, event)
        return True

    def _note(self, driver: Driver, event: events.Event) -> None:
        match event:
            case events.Listening(address):
                driver.listening = address
                self._steps[driver].add("prepared")
            case events.SettingUp():
                self._moved_at = time.monotonic()
            case events.Ready(options):
                driver.endpoint.options = options
                self._steps[driver].add("ready")
            case events.Cued():
                self._steps[driver].add("cued")
            case events.Reached(step):
                self._steps[driver].add(step)
            case events.Transferring():
                self.watch([each for each in self._deadlines if each.endpoint.host is driver.endpoint.host])
                driver.extend_deadline()
            case events.Finished(result, failure):
                driver.endpoint.result = result
                self._steps[driver].add("finished")
                self.unwatch([driver])
                if failure:
                    self.halt(failure)
