"""Nothing comes back from a flood, so only the controller can see that it has stopped arriving."""

import time

from socklab.trial.cast import Part, Troupe
from socklab.trial.fault import Fault


class FloodWatch:
    """Compares the progress in the senders' heartbeats with that in each receiver's."""

    def __init__(self, troupe: Troupe, stall_s: float) -> None:
        self._troupe = troupe
        self._stall_s = stall_s
        self._progress = dict.fromkeys(troupe.parts, 0)
        self._moved = dict.fromkeys(troupe.receivers, time.monotonic())
        self._unanswered = dict.fromkeys(troupe.receivers, 0)
        """Heartbeats that showed sending since the receiver last moved. One may just have crossed its own."""

    def note(self, part: Part, progress: int) -> Fault | None:
        if part not in self._progress:
            return None
        moved, self._progress[part] = progress != self._progress[part], progress
        if part.role == "sender":
            for receiver in self._unanswered:
                self._unanswered[receiver] += moved
        elif moved:
            self._moved[part], self._unanswered[part] = time.monotonic(), 0
        elif (
            self._unanswered[part] > 2 * len(self._troupe.senders)
            and time.monotonic() - self._moved[part] > self._stall_s
        ):
            return Fault("failed", f"{part}: nothing arrived for {self._stall_s:g} s while the flood went on")
        return None
