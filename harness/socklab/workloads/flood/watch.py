"""Nothing comes back from a flood, so only the controller can see that it has stopped arriving."""

import time

from socklab.measurement.endpoints import Endpoint, Group
from socklab.results.findings import Finding, failed


class FloodWatch:
    """Compares the progress in the senders' heartbeats with that in each receiver's."""

    def __init__(self, group: Group, stall_s: float) -> None:
        self._group = group
        self._stall_s = stall_s
        self._progress = dict.fromkeys(group.agents, 0)
        self._moved = dict.fromkeys(group.receivers, time.monotonic())
        self._unanswered = dict.fromkeys(group.receivers, 0)
        """Heartbeats that showed sending since the receiver last moved. One may just have crossed its own."""

    def note(self, endpoint: Endpoint, progress: int) -> Finding | None:
        if endpoint not in self._progress:
            return None
        moved, self._progress[endpoint] = progress != self._progress[endpoint], progress
        if endpoint.role == "sender":
            for receiver in self._unanswered:
                self._unanswered[receiver] += moved
        elif moved:
            self._moved[endpoint], self._unanswered[endpoint] = time.monotonic(), 0
        elif (
            self._unanswered[endpoint] > 2 * len(self._group.senders)
            and time.monotonic() - self._moved[endpoint] > self._stall_s
        ):
            return failed(
                "stalled", f"{endpoint}: nothing arrived for {self._stall_s:g} s while the flood went on"
            )
        return None
