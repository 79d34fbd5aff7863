"""Takes the drivers of one trial through its steps. Every wait here has a deadline."""

import contextlib
import dataclasses
import queue
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from socklab.drivers import Driver, Hop, Messages, events, open_driver
from socklab.errors import HostError
from socklab.hosts import Host
from socklab.measurement.endpoints import Endpoint, Group
from socklab.results.findings import Finding, failed
from socklab.settings import Settings
from socklab.trial import route
from socklab.trial.warmup import WarmUp
from socklab.workloads import workload_of

SET_UP_S = 30.0
"""How long a step of the set-up may take, beyond `stall_timeout`."""
GRACE_S = 1.0
"""After a fault, how long the other endpoints get to hand in their counts."""


class _Halt(Exception):
    """A fault has been recorded, and the trial cannot go on."""


class Coordinator:
    def __init__(self, groups: Sequence[Group[Host]]) -> None:
        self._groups = groups
        self._messages: Messages = queue.SimpleQueue()
        self._drivers: dict[Endpoint[Host], Driver] = {}
        self._steps: dict[Endpoint[Host], set[str]] = defaultdict(set)
        self._addresses: dict[Endpoint[Host], events.Address] = {}
        self._deadlines: dict[Endpoint[Host], float] = {}
        """For each running endpoint, when its silence becomes a fault."""
        self._silent: Endpoint[Host] | None = None
        self.faults: list[Finding] = []
        self._stall_s = groups[0].settings.stall_timeout_ns / 1e9
        self._silence_s = max(self._stall_s, 1.0)
        self._watches = [watch for g in groups if (watch := workload_of(g).stall_watch(g, self._stall_s))]
        self._warm_up = WarmUp(groups) if groups[0].settings.auto_warmup else None
        """None once it is over."""

    def run(self) -> list[Finding]:
        """Leaves each endpoint's options and result on it, and returns what went wrong."""
        with self._ending_on_fault():
            self._set_up()
            self._finish()
            self.close()
        return self.faults

    def close(self) -> None:
        """Ends whatever still runs. It may be called again."""
        for driver in self._drivers.values():
            driver.release()
        for driver in self._drivers.values():
            driver.close()

    @contextlib.contextmanager
    def _ending_on_fault(self) -> Iterator[None]:
        try:
            try:
                yield
            except _Halt:
                self._collect_counts()
                self.close()
            except HostError as error:
                self.faults = [failed("host_error", str(error))]
                self.close()
        except BaseException:
            self.close()
            raise

    def _set_up(self) -> None:
        for endpoint in (endpoint for group in self._groups for endpoint in group.endpoints):
            self._drivers[endpoint] = open_driver(endpoint, self._messages)
        for group in self._groups:
            self._connect(group)
        for group in self._groups:
            self._await(group.senders, "ready")
            self._await_flows(
                [p for p in group.receivers if not p.program], group.clients_of(group.receivers[0])[0]
            )
        self._await(self._drivers, "ready")
        for group in reversed(self._groups):
            self._start(group)

    def _connect(self, group: Group[Host]) -> None:
        """Listeners come first, because each of the others needs to know where its peer is."""
        first, to_backend = group.receivers[0], None
        if backend := group.backend:
            self._prepare(group, backend, route.hop(group, backend, first))
            self._await([backend], "prepared")
            hop = route.hop(group, first, backend, self._addresses[backend])
            to_backend = dataclasses.replace(
                hop, settings=_calling_settings(first.settings, backend.settings)
            )
        address = self._listen(group, first, to_backend)
        if backend:
            self._await_flows([backend], first)
        for receiver in group.receivers[1:]:  # the members of a multicast group listen on one port
            settings = dataclasses.replace(receiver.settings, port=address["port"])
            hop = route.hop(group, receiver, group.senders[0])
            self._prepare(group, receiver, dataclasses.replace(hop, settings=settings))
        self._await(group.receivers[1:], "prepared")
        if proxy := group.proxy:
            onward = None if proxy.is_running else route.hop(group, proxy, first, address)
            first, address = proxy, self._listen(group, proxy, onward)
        for sender in group.senders:
            self._prepare(group, sender, route.hop(group, sender, first, address))

    def _listen(self, group: Group[Host], listener: Endpoint[Host], onward: Hop | None) -> events.Address:
        if listener.program and listener.program.address:
            return dict(zip(("address", "port"), listener.program.address, strict=True))
        self._prepare(group, listener, route.hop(group, listener, group.clients_of(listener)[0]), onward)
        self._await([listener], "prepared")
        return self._addresses[listener]

    def _prepare(self, group: Group, endpoint: Endpoint[Host], hop: Hop, backend: Hop | None = None) -> None:
        heartbeat_s = min(1.0, self._silence_s / 4)
        self._drivers[endpoint].prepare(
            hop, backend, shared_clock=group.shares_clock, heartbeat_s=heartbeat_s
        )

    def _await_flows(self, listeners: list[Endpoint[Host]], client: Endpoint[Host]) -> None:
        """Their clients have connected, so the flows are a moment away unless something else took them."""
        limit = time.monotonic() + self._silence_s
        for listener in listeners:
            while "accepted" not in self._steps[listener]:
                if not self._receive(limit) and time.monotonic() >= limit:
                    peer = route.as_reached(listener, client, self._addresses[listener])
                    self._fail(
                        listener,
                        f"no connection reached the {listener} within {self._silence_s:g} s, or not every "
                        f"one, though something answered at {peer['address']} port {peer['port']}: "
                        "look for a port forward, a NAT or a proxy that leads elsewhere",
                    )

    def _start(self, group: Group[Host]) -> None:
        """Whoever receives is running before the first message leaves."""
        sides = [group.servers, group.senders]
        for side in reversed(sides) if group.settings.direction == "reverse" else sides:
            told_ns = time.monotonic_ns()
            for endpoint in side:
                self._drivers[endpoint].start()
                self._deadlines[endpoint] = time.monotonic() + self._silence_s
            self._await(side, "started")
            if side is group.senders:
                group.starting_ns = time.monotonic_ns() - told_ns

    def _finish(self) -> None:
        measured, *loads = self._groups
        self._await(measured.senders, "finished")
        for endpoint in (endpoint for load in loads for endpoint in load.endpoints):
            self._drivers[endpoint].stop_sending()
        for group in self._groups:
            self._await(group.senders, "finished")
            workload = workload_of(group)
            for server in () if workload.ends_by_itself else group.servers:
                if not server.program:
                    self._drivers[server].stop(workload.totals_sent(group))
        agents = [endpoint for endpoint in self._drivers if not endpoint.program]
        self._await(agents, "finished")
        for program in reversed(measured.programs):
            self._drivers[program].stop({})
            self._await([program], "finished")

    def _collect_counts(self) -> None:
        """After a fault, stops the endpoints that still run, and takes what they had counted."""
        for program in self._groups[0].programs:  # its output may explain a fault in the set-up
            if (
                self._steps[program] & {"prepared", "finished"} == {"prepared"}
                and program is not self._silent
            ):
                self._deadlines[program] = 0
        for endpoint in self._deadlines:
            self._drivers[endpoint].stop({}, after_fault=True)
        limit = time.monotonic() + GRACE_S
        # Even with nobody running, an agent's death may be a moment behind the error that it caused.
        while True:
            with contextlib.suppress(_Halt):
                if not self._receive(limit if self._deadlines else 0):
                    break
        for endpoint in self._deadlines:
            self.faults.append(failed("no_answer", f"{endpoint}: the agent stopped answering", root=True))

    def _await(self, endpoints: Iterable[Endpoint[Host]], step: str) -> None:
        allowed_s = float("inf") if step == "finished" else SET_UP_S + self._stall_s
        limit = time.monotonic() + allowed_s
        for endpoint in endpoints:
            if not self._await_that(lambda: step in self._steps[endpoint], limit):  # noqa: B023
                self._fail(endpoint, f"{endpoint}: the agent did not get {step} in {allowed_s:g} s")

    def _await_that(self, reached: Callable[[], bool], limit: float = float("inf")) -> bool:
        """Handles messages until `reached()`. False if the limit came first."""
        while not reached():
            if self._receive(min([limit, *self._deadlines.values()])):
                continue
            for silent, deadline in list(self._deadlines.items()):
                if time.monotonic() >= deadline:
                    self._fail(silent, f"{silent}: the agent was silent for {self._silence_s:g} s")
            if time.monotonic() >= limit:
                return False
        return True

    def _receive(self, limit: float) -> bool:
        """Handles one message. False if none came in time."""
        try:
            driver, message = self._messages.get(timeout=max(0.0, min(limit - time.monotonic(), 60)))
        except queue.Empty:
            return False
        if driver.endpoint in self._deadlines:
            self._deadlines[driver.endpoint] = time.monotonic() + self._silence_s
        if event := driver.read(message):
            self._handle(driver.endpoint, event)
        return True

    def _handle(self, endpoint: Endpoint[Host], event: events.Event) -> None:
        match event:
            case events.Listening(address):
                self._addresses[endpoint] = address
                self._steps[endpoint].add("prepared")
            case events.Ready(options):
                endpoint.options = options
                self._steps[endpoint].add("ready")
            case events.Reached(step):
                self._steps[endpoint].add(step)
                if step == "ended":
                    self._note_end()
            case events.WarmingUp(report) if self._warm_up and self._warm_up.note(endpoint, report):
                self._end_warm_up(self._warm_up)
            case events.Transferring():
                for waiting in [each for each in self._deadlines if each.host is endpoint.host]:
                    self._deadlines[waiting] = time.monotonic() + self._silence_s
                self._extend(endpoint)
            case events.Heartbeat() if endpoint.program:
                self._extend(endpoint)
            case events.Heartbeat(progress, overdue):
                if endpoint.background or self._warm_up or (overdue and self._watched_by_peer(endpoint)):
                    self._extend(endpoint)
                for watch in self._watches:
                    if stalled := watch.note(endpoint, progress):
                        self._halt(stalled)
            case events.Finished(result, fault):
                endpoint.result = result
                self._steps[endpoint].add("finished")
                self._deadlines.pop(endpoint, None)
                if fault:
                    self._halt(fault)

    def _note_end(self) -> None:
        """A program's CPU time is read as soon as the traffic through it has ended."""
        measured = self._groups[0]
        last = measured.agents if workload_of(measured).one_way else measured.senders
        if all("ended" in self._steps[endpoint] for endpoint in last):
            for program in measured.programs:
                self._drivers[program].stop_sending()

    def _end_warm_up(self, warm_up: WarmUp) -> None:
        least_ns, self._warm_up = warm_up.least_duration_ns(), None
        for driver in self._drivers.values():
            driver.begin_measuring(least_ns)

    def _extend(self, endpoint: Endpoint[Host]) -> None:
        self._drivers[endpoint].extend_deadline(2 * self._silence_s + 3)

    def _watched_by_peer(self, endpoint: Endpoint) -> bool:
        measured = self._groups[0]
        peers = measured.receivers if endpoint.role == "sender" else measured.senders
        return workload_of(measured).peer_sees_stall(endpoint) and any(p in self._deadlines for p in peers)

    def _fail(self, endpoint: Endpoint[Host], reason: str) -> None:
        self._deadlines.pop(endpoint, None)
        self._silent = endpoint
        self._halt(failed("no_answer", reason, root=True))

    def _halt(self, fault: Finding) -> None:
        self.faults.append(fault)
        raise _Halt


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
