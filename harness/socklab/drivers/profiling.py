"""Has a role's host sampled from before its agent starts until after it has ended."""

import secrets

from socklab.hosts import Host
from socklab.hosts.profiler import USUAL_HZ, CannotProfile, Recording
from socklab.measurement.endpoints import Endpoint
from socklab.measurement.recording import Tick
from socklab.results.findings import Finding, unsupported
from socklab.scenario.variables import names_in

_MOST_TICKS = 30_000
"""Of one CPU in one trial. A longer trial is sampled less often, which bounds the time to read it."""
_LEAST_HZ = 7
_COMMAND_S = 60


class Profiling:
    """It does nothing for an endpoint that is not profiled."""

    def __init__(self, endpoint: Endpoint[Host]) -> None:
        self._endpoint = endpoint
        self.is_on = endpoint.settings.profile and not endpoint.background
        self._recording: Recording | None = None
        self._removal: list[str] = []

    @property
    def pid(self) -> int | None:
        return self._endpoint.pid

    def begin(self) -> Finding | None:
        """Returns why the role cannot be profiled. Raises HostError."""
        endpoint, host = self._endpoint, self._endpoint.host
        if not self.is_on:
            return None
        if host.platform != "linux":
            return unsupported(f"host {host.name} has no perf", "use a Linux host, or set profile = false")
        hz = min(USUAL_HZ, _MOST_TICKS * 10**9 // (endpoint.settings.duration_ns or 1))
        self._recording = host.profiler.recording(max(_LEAST_HZ, hz) | 1)
        try:
            self._recording.join(self)
        except CannotProfile as error:
            return unsupported(str(error), error.remedy)
        if endpoint.program and "scratch" in names_in(endpoint.program.command or ""):
            self._make_scratch()
        endpoint.read_ticks = self._read
        return None

    def end(self) -> None:
        if self._recording:
            self._recording.leave(self, will_read=self._endpoint.result is not None)

    def _make_scratch(self) -> None:
        """The usual folder ends with the program, and with it the symbols of whatever was built there."""
        parent = f"{self._endpoint.host.temporary}/socklab-profiled.{secrets.token_hex(12)}"
        self._endpoint.scratch, self._removal = f"{parent}/files", ["rm", "-rf", parent]
        making = ["mkdir", "-m", "711", parent, self._endpoint.scratch]
        self._endpoint.host.run(making, timeout_s=_COMMAND_S, undo=self._removal)

    def _read(self) -> list[Tick]:
        assert self._recording
        ticks = self._recording.read()
        if self._removal:
            self._endpoint.host.run(self._removal, timeout_s=_COMMAND_S)
        return ticks
