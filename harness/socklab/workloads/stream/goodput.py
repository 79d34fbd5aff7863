"""A stream's rate in one direction, from the totals that had arrived by each moment."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from socklab.measurement.endpoints import Endpoint, Group, earliest_ns, results_of
from socklab.measurement.spans import sending_ns, warmed_ns
from socklab.results.histogram import Integers
from socklab.results.trial import Row
from socklab.workloads.stream.directions import Way, ways

Floats = NDArray[np.float64]

_RETRANSMIT_NS = 250_000_000
"""How long bytes can wait behind a lost segment beyond the round trips: TCP's least timeout, and a little."""
_QUEUED_NS = 1_000_000
"""With a shorter round trip, nothing waits long enough to matter."""
_INTERVAL_NS, _MOST_INTERVALS = 20_000_000, 100


@dataclass(frozen=True)
class Delivery:
    """What had arrived in one direction by when, whichever phase it was sent in."""

    times_ns: Floats
    totals: Floats
    by_sender: dict[Endpoint, Floats]
    """The part of the totals that came over the flows of each sender."""
    first: int
    last: int
    """The two points between which the rate is taken."""
    slack_ns: float
    """How far each of them may move, to a moment at which no bytes were waiting."""
    lossy: bool
    fastest: float
    """The most bytes a nanosecond that the sender's own time allows."""

    @property
    def span_ns(self) -> float:
        return float(self.times_ns[self.last] - self.times_ns[self.first])

    @property
    def bytes_per_ns(self) -> float:
        return self._rate(self.first)

    def share(self, sender: Endpoint) -> float:
        """This sender's part of what arrived in the span."""
        first, last = self._ends(self.first)
        own = self.by_sender.get(sender)
        return (
            0 if own is None else float((own[last] - own[first]) / (self.totals[last] - self.totals[first]))
        )

    @property
    def late_bytes_per_ns(self) -> float:
        """Over the second half alone."""
        middle_ns = self.times_ns[self.first] + self.span_ns / 2
        return self._rate(int(np.searchsorted(self.times_ns, middle_ns, side="right")) - 1)

    @property
    def largest_burst(self) -> float:
        """The greatest share of the bytes that came in one step."""
        steps = np.diff(self.totals[self.first : self.last + 1])
        return float(steps.max() / steps.sum())

    def most_within(self, window_ns: float) -> float:
        """The most bytes that arrived in any time of this length."""
        return float((self.totals - np.interp(self.times_ns - window_ns, self.times_ns, self.totals)).max())

    def _rate(self, first: int) -> float:
        first, last = self._ends(first)
        slope = (self.totals[last] - self.totals[first]) / (self.times_ns[last] - self.times_ns[first])
        return min(float(slope), self.fastest)

    def _ends(self, first: int) -> tuple[int, int]:
        """The two moments, one near each end, at which delivery was furthest ahead of its own rate.

        Bytes come in bursts, a window at a time or once a lost segment has been replaced. These moments are
        ends of bursts, so the span between them holds whole ones.
        """
        times_ns, totals, last = self.times_ns, self.totals, self.last
        inwards_ns = min(self.slack_ns, (times_ns[last] - times_ns[first]) / 3)
        # Bytes may have been waiting behind a lost segment since before the span, for all of its first third.
        from_ns = times_ns[first] - self.slack_ns * self.lossy
        early = np.flatnonzero((times_ns >= from_ns) & (times_ns <= times_ns[first] + inwards_ns))
        late = np.flatnonzero((times_ns >= times_ns[last] - inwards_ns) & (times_ns <= times_ns[last]))
        tried = set()
        while (first, last) not in tried:
            tried.add((first, last))
            slope = (totals[last] - totals[first]) / (times_ns[last] - times_ns[first])
            ahead = totals - slope * times_ns
            first, last = int(early[ahead[early].argmax()]), int(late[ahead[late].argmax()])
        return first, last


def recovery_ns(srtt_ns: int) -> int:
    """How long bytes can wait behind a lost segment, or 0 on a path so short that it does not matter."""
    return 2 * srtt_ns + _RETRANSMIT_NS if srtt_ns >= _QUEUED_NS else 0


class _Curve(NamedTuple):
    """What one thread had received from one source by when. Times count from the start of the trial."""

    sender: Endpoint
    """The end that connected, whichever way the bytes go."""
    source: Endpoint
    times_ns: Integers
    totals: Integers
    measured_bytes: int
    begin_ns: float
    """When the measured bytes began to arrive."""
    closed_ns: float | None
    """When the first of its flows ended."""


def _curves(way: Way) -> Iterator[_Curve]:
    # The sinks were all told to start at once, which is what different clocks have in common.
    for sink, started_ns in earliest_ns(way.sinks, "start_ns").items():
        zero_ns = sink.start_at_ns or started_ns
        for source in way.sources:
            for peer in sink.arrivals(source):
                if not len(peer["arrivals"]):
                    continue
                times_ns, totals = peer["arrivals"].T
                # The measured bytes arrive at least as long after they were sent as the first byte did.
                begin_ns = min(times_ns[0] + (warmed_ns(source) or 0), peer["first_ns"] or np.inf)
                yield _Curve(
                    sender=source if way.name == "forward" else sink,
                    source=source,
                    times_ns=times_ns - zero_ns,
                    totals=totals,
                    measured_bytes=peer["bytes"],
                    begin_ns=begin_ns - zero_ns,
                    closed_ns=peer["closed_ns"] - zero_ns if peer["closed_ns"] else None,
                )


def _closed_ns(curves: list[_Curve], otherwise_ns: float) -> float:
    return min((each.closed_ns for each in curves if each.closed_ns is not None), default=otherwise_ns)


def _end_ns(curves: list[_Curve], closed_ns: float) -> float:
    """The path stays full until the first flow ends. After that, the others have its share too."""
    in_order = sorted(curves, key=lambda each: each.begin_ns)
    ends_ns = {each.source: each.begin_ns + sending_ns(each.source) for each in in_order}
    # Without a warm-up, one sender may have ended before another began. The span then covers them all.
    together = max(each.times_ns[0] for each in curves) <= in_order[0].begin_ns
    return max(closed_ns, (min if together else max)(ends_ns.values()))


def _slack_ns(srtt_ns: int, *, lossy: bool) -> float:
    """Without loss, a burst ends in each round trip. The rest is room for that round trip to vary."""
    if srtt_ns < _QUEUED_NS:
        return 0
    return recovery_ns(srtt_ns) if lossy else 1.1 * srtt_ns


def share_span(groups: Sequence[Group]) -> None:
    """The groups with one receiving host become one delivery, and the first flow to end ends them all."""
    into: dict[tuple[str, str], list[tuple[Group, list[_Curve]]]] = defaultdict(list)
    for group in groups:
        for way in ways(group):
            into[way.name, group.receivers[0].host.name].append((group, list(_curves(way))))
    curves = {key: [curve for _, own in members for curve in own] for key, members in into.items()}
    closed_ns = min(_closed_ns(each, math.inf) for each in curves.values())
    for key, members in into.items():
        # A very slow edge may have had no two arrivals in the common span.
        joint = _delivery(curves[key], closed_ns) or _delivery(curves[key])
        for group, _ in members:
            group.shared_span[key[0]] = joint


def shared_series(group: Group) -> Row:
    """The bytes of its sender over the span that it shares. Empty if it shares none."""
    if not (joints := [each for each in group.shared_span.values() if each]):
        return {}
    count = min(max(round(joints[0].span_ns / _INTERVAL_NS), 1), _MOST_INTERVALS)
    interval_ns = max(round(joints[0].span_ns / count), 1)
    bounds_ns = joints[0].times_ns[joints[0].first] + interval_ns * np.arange(count + 1)
    totals = np.zeros(count + 1)
    for joint in joints:
        if (own := joint.by_sender.get(group.senders[0])) is not None:
            totals += np.interp(bounds_ns, joint.times_ns, own)
    return {"series_interval_ns": interval_ns, "series_bytes": np.diff(np.rint(totals).astype(int)).tolist()}


def delivery(group: Group, way: Way) -> Delivery | None:
    """Over all senders, which thus share one span. None where all came in one read, or nothing."""
    if group.shared_span:
        joint: Delivery | None = group.shared_span[way.name]
        return joint
    return _delivery(list(_curves(way)), by_count=bool(group.settings.count))


def _delivery(
    curves: list[_Curve], closed_ns: float = math.inf, *, by_count: bool = False
) -> Delivery | None:
    if not (measured := sum(each.measured_bytes for each in curves)):
        return None
    times_ns = np.unique(np.concatenate([each.times_ns for each in curves])).astype(float)
    by_sender: dict[Endpoint, Floats] = {}
    for each in curves:
        arrived = np.interp(times_ns, each.times_ns, each.totals, left=0)
        by_sender[each.sender] = by_sender.get(each.sender, 0) + arrived
    totals = np.sum(list(by_sender.values()), axis=0)

    begin_ns = min(each.begin_ns for each in curves)
    closed_ns = min(closed_ns, _closed_ns(curves, times_ns[-1]))
    end_ns = times_ns[-1] if by_count else _end_ns(curves, closed_ns)
    first, last = np.searchsorted(times_ns, [begin_ns, end_ns], side="right") - 1
    if first == last:
        return None

    sources = {each.source for each in curves}
    heads = [result.head for result in results_of(sources)]
    srtt_ns = max((head["srtt_ns"] for head in heads), default=0)
    lossy = any(head["evidence"].get("retransmits") for head in heads) and recovery_ns(srtt_ns) > 0
    slack_ns = 0 if by_count else _slack_ns(srtt_ns, lossy=lossy)
    sent_ns = max(map(sending_ns, sources))
    fastest = max(totals[-1] - totals[first], measured) / sent_ns if sent_ns else np.inf
    return Delivery(times_ns, totals, by_sender, int(first), int(last), slack_ns, lossy, fastest)
