"""One moment, as several clocks show it."""

from collections.abc import Mapping
from typing import NamedTuple

Clock = tuple[str, object]
"""Names the clock of a host: see `endpoints.clock_of`."""


class Moment(NamedTuple):
    controller_ns: int
    times_ns: Mapping[Clock, int]
    """By `Endpoint.clock`."""

    def later_by(self, delay_ns: int) -> "Moment":
        times_ns = {clock: each + delay_ns for clock, each in self.times_ns.items()}
        return Moment(self.controller_ns + delay_ns, times_ns)
