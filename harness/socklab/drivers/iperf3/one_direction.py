"""One direction of an iperf3 test, from the reports of one or both sides, checked against each other."""

from dataclasses import dataclass
from statistics import fmean

from socklab.drivers.iperf3.json_report import Amount, Direction, Options, Report, WayName
from socklab.drivers.measured import TIMER_ERROR
from socklab.measurement.traffic import sum_if_known

_IN_FLIGHT_SHARE = {"forward": 0.05, "reverse": 0.2}
"""With -R the server goes on sending until it hears that the client has stopped counting."""
_FEW_DATAGRAMS = 10
"""So many may be in flight at the end even if that is a large share of a slow test."""
_LATE_ARRIVALS_FILL_GAPS = (3, 2)
"""Older receivers still count a gap after its datagram has come."""
_JITTER_STARTS_CLEAN = (3, 8)
"""Older receivers take the offset between the two clocks for the first change of delay."""
_JITTER_DECAY = 15 / 16
_LARGEST_OFFSET_MS = 2**32 * 1000
"""A datagram has the seconds of its time in 32 bits."""


@dataclass(frozen=True)
class OneDirection:
    """`reports` has the client's first, which also knows the server's totals."""

    way: WayName
    reports: list[Report]

    @property
    def views(self) -> list[Direction]:
        return [report.directions[self.way] for report in self.reports]

    @property
    def options(self) -> Options:
        return self.reports[0].options

    @property
    def interrupted(self) -> bool:
        return any(report.interrupted for report in self.reports)

    @property
    def at_sender(self) -> Direction | None:
        return next((view for view in self.views if view.sends), None)

    @property
    def at_receiver(self) -> Direction | None:
        return next((view for view in self.views if not view.sends), None)

    @property
    def sent(self) -> Amount | None:
        return next((view.sent for view in self.views if view.sent), None)

    @property
    def counted(self) -> Amount | None:
        """The receiver's own comes first: a client before 3.2 divides the server's bytes by its own time."""
        views = sorted(self.views, key=lambda view: view.sends)
        return next((view.received for view in views if view.received), None)

    @property
    def duplicates(self) -> int:
        """How many more datagrams arrived than the sequence numbers less the gaps. There may be more.

        iperf3 takes a duplicate for a datagram that came late, and lets it cancel a loss if there is one.
        """
        view, counted = self.at_receiver or self.views[0], self.counted
        if not (self.options.udp and counted) or view.reordered == 0:
            return 0
        if not view.sends and view.intervals:
            moved = sum(each.bytes for each in view.intervals)
            datagrams = sum_if_known(each.datagrams for each in view.intervals)
            gaps = sum_if_known(each.gaps for each in view.intervals)
        elif self.options.omit_s:  # some versions leave the omitted seconds in a summary's counts
            return 0
        else:
            moved, datagrams, gaps = counted.bytes, view.datagrams, view.gaps
        if datagrams is None or gaps is None:
            return 0
        if not self.reports[-1].is_at_least(*_LATE_ARRIVALS_FILL_GAPS):
            gaps = 0
        excess = moved // self.options.size - (datagrams - gaps)
        # A stream's thread may have counted a datagram's bytes but not its number when an interval ends.
        return excess if excess > self.options.streams * self.interrupted else 0

    @property
    def received(self) -> Amount | None:
        """A client before 3.11 has only the datagrams that were sent and the gaps that the server saw."""
        view = self.views[0]
        if self.counted and (extra := self.duplicates):
            return Amount(max(self.counted.bytes - extra * self.options.size, 0), self.counted.seconds)
        if self.counted or not view.sent or view.datagrams is None or view.gaps is None:
            return self.counted
        if self.options.omit_s and view.gaps:  # they include those of the omitted time
            return None
        silent = not view.gaps and not view.jitter_ms and view.datagrams > 2  # the server saw none at all
        arrived = 0 if silent else max(view.datagrams - view.gaps, 0)
        return Amount(arrived * self.options.size, view.sent.seconds)

    @property
    def spans_differ(self) -> bool:
        """With -O each side begins to count by its own timer, and with -R the client stops first."""
        return self.options.udp and (self.way == "reverse" or self.options.omit_s > 0 or self.interrupted)

    def bytes_per_s(self, amount: Amount | None) -> float | None:
        """At a low rate, the gap after the last datagram reaches far past the end, and counts too."""
        if not (amount and amount.seconds):
            return None
        options, rate = self.options, amount.bytes / amount.seconds
        if not (options.udp and options.rate_bps):
            return rate
        offered = self.sent or Amount(amount.bytes + (self.gaps or 0) * options.size, amount.seconds)
        each_sent = offered.bytes / options.size / options.streams
        each_due = options.rate_bps / 8 / options.size * offered.seconds
        on_schedule = each_sent > 0 and abs(each_sent - each_due) <= 1
        return rate * each_due / each_sent if on_schedule and each_sent * TIMER_ERROR < 1 else rate

    @property
    def gaps(self) -> int | None:
        """The datagrams that the receiver missed in its own span."""
        size, view = self.options.size, self.at_receiver or self.views[0]
        if not view.sends or not view.gaps:
            return view.gaps
        # Some versions tell the client of the omitted gaps too, and then the counts do not add up.
        arrived = self.received and self.received.bytes // size
        return view.gaps if view.datagrams and view.datagrams - view.gaps == arrived else None

    @property
    def silent_tail(self) -> int:
        """A count of gaps misses whatever was sent after the last arrival. A few may still be in flight."""
        if not (self.spans_differ and self.sent and self.received) or self.gaps is None:
            return 0
        sent, received = (each.bytes // self.options.size for each in (self.sent, self.received))
        if self.interrupted and self.received.seconds < self.sent.seconds:
            sent = int(sent * self.received.seconds / self.sent.seconds)
        unknown = sent - received - self.gaps
        in_flight = max(_IN_FLIGHT_SHARE[self.way] * sent, _FEW_DATAGRAMS) if received else 0
        return unknown if unknown > in_flight else 0

    @property
    def lost(self) -> int | None:
        """Sent minus received, where both count the same datagrams. Otherwise, what the receiver missed."""
        if self.duplicates:
            return None
        if self.sent and self.received and not self.spans_differ:
            size = self.options.size
            return max(self.sent.bytes // size - self.received.bytes // size, 0)
        return None if self.gaps is None else self.gaps + self.silent_tail

    @property
    def bytes_sent(self) -> int | None:
        """Over the span in which `received` and `lost` were counted, so that the three add up."""
        if self.interrupted and not self.options.udp and self.sent and self.received:
            # The side that was not interrupted has counted only its whole intervals.
            return self.sent.bytes if self.sent.bytes >= self.received.bytes else None
        if not (self.spans_differ and self.sent and self.received):
            return self.sent.bytes if self.sent else None
        return None if self.lost is None else self.received.bytes + self.lost * self.options.size

    @property
    def jitter_ms(self) -> float | None:
        """The mean of the estimate at the end of each interval, or else its last value."""
        report = next((each for each in self.reports if not each.directions[self.way].sends), self.reports[0])
        view, options = report.directions[self.way], self.options
        intervals = [] if view.sends else [each for each in view.intervals if each.bytes]
        estimates = [(each.bytes, each.jitter_ms) for each in intervals if each.jitter_ms is not None]
        if not estimates and (last := next((v.jitter_ms for v in self.views if v.jitter_ms), None)):
            arrived = self.received
            estimates = [(arrived.bytes if arrived else 0, last)]
        # -O sets the estimate back to 0.
        offset_ms: float = (
            0 if options.omit_s or report.is_at_least(*_JITTER_STARTS_CLEAN) else _LARGEST_OFFSET_MS
        )
        clean = []
        for moved, estimate_ms in estimates:
            # The most that can be left of the offset, which decays with each datagram of a stream.
            offset_ms = min(
                offset_ms * _JITTER_DECAY ** (moved / options.size / options.streams), estimate_ms
            )
            if offset_ms <= TIMER_ERROR * estimate_ms:
                clean.append(estimate_ms)
        return fmean(clean) if clean else None
