"""A stream's rate in one direction, from the totals that had arrived by each moment."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from socklab.measurement.agent_result import Peer
from socklab.measurement.endpoints import Endpoint, Group
from socklab.measurement.spans import sending_ns, warmed_ns

Floats = NDArray[np.float64]

_RETRANSMIT_NS = 250_000_000
"""How long bytes can wait behind a lost segment beyond the round trips: TCP's least timeout, and a little."""
_QUEUED_NS = 1_000_000
"""With a shorter round trip, nothing waits long enough to matter."""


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
        earliest_ns = times_ns[first] - self.slack_ns * self.lossy
        early = np.flatnonzero((times_ns >= earliest_ns) & (times_ns <= times_ns[first] + inwards_ns))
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


class _Flows(NamedTuple):
    """What one thread received from one source."""

    sender: Endpoint
    source: Endpoint
    peer: Peer
    zero_ns: int
    """The time on this thread's clock from which the times of the whole direction count."""

    def since(self, time_ns: float) -> float:
        return time_ns - self.zero_ns

    @property
    def first_ns(self) -> float:
        return self.since(self.peer["arrivals"][0, 0])

    @property
    def begin_ns(self) -> float:
        """The measured bytes arrive at least as long after they were sent as the first byte did."""
        return min(self.first_ns + (warmed_ns(self.source) or 0), self.since(self.peer["first_ns"] or np.inf))


def _flows(group: Group, direction: str) -> list[_Flows]:
    (receiver,) = group.receivers
    if direction == "forward":
        if not (result := receiver.result):
            return []
        zero_ns = result.head["start_ns"]
        return [
            _Flows(each, each, peer, zero_ns) for each in group.senders for peer in result.peers(each.index)
        ]
    # The senders were all told to start at once, which is what different clocks have in common.
    results = {each: each.result for each in group.senders if each.result}
    zeros_ns: dict[object, int] = {}
    for each, own in results.items():
        zeros_ns[each.clock] = min(own.head["start_ns"], zeros_ns.get(each.clock, own.head["start_ns"]))
    return [
        _Flows(each, receiver, peer, zeros_ns[each.clock])
        for each, own in results.items()
        for peer in own.peers()
    ]


def _end_ns(flows: list[_Flows], last_ns: float) -> float:
    """The path stays full until the first flow ends. After that, the others have its share too."""
    closed_ns = min((f.since(f.peer["closed_ns"]) for f in flows if f.peer["closed_ns"]), default=last_ns)
    ends_ns = {f.source: f.begin_ns + sending_ns(f.source) for f in sorted(flows, key=lambda f: f.begin_ns)}
    # Without a warm-up, one sender may have ended before another began. The span then covers them all.
    together = max(f.first_ns for f in flows) <= min(f.begin_ns for f in flows)
    return max(closed_ns, (min if together else max)(ends_ns.values()))


def delivery(group: Group, direction: str) -> Delivery | None:
    """Over all senders, which thus share one span. None where all came in one read, or nothing."""
    flows = [each for each in _flows(group, direction) if len(each.peer["arrivals"])]
    if not (measured := sum(each.peer["bytes"] for each in flows)):
        return None
    curves = [(each.peer["arrivals"][:, 0] - each.zero_ns, each.peer["arrivals"][:, 1]) for each in flows]
    times_ns = np.unique(np.concatenate([times for times, _ in curves])).astype(float)
    by_sender: dict[Endpoint, Floats] = {}
    for each, curve in zip(flows, curves, strict=True):
        by_sender[each.sender] = by_sender.get(each.sender, 0) + np.interp(times_ns, *curve, left=0)
    totals = np.sum(list(by_sender.values()), axis=0)

    counted = group.settings.count
    end_ns = times_ns[-1] if counted else _end_ns(flows, times_ns[-1])
    first, last = np.searchsorted(times_ns, [min(each.begin_ns for each in flows), end_ns], side="right") - 1
    if first == last:
        return None
    heads = [each.source.result.head for each in flows if each.source.result]
    srtt_ns = max((head["srtt_ns"] for head in heads), default=0)
    lossy = any(head["evidence"].get("retransmits") for head in heads) and recovery_ns(srtt_ns) > 0
    # Without loss, a burst ends in each round trip. The rest is room for that round trip to vary.
    slack_ns = recovery_ns(srtt_ns) if lossy else 1.1 * srtt_ns
    if counted or srtt_ns < _QUEUED_NS:
        slack_ns = 0
    sent_ns = max(sending_ns(each.source) for each in flows)
    fastest = max(totals[-1] - totals[first], measured) / sent_ns if sent_ns else np.inf
    return Delivery(times_ns, totals, by_sender, int(first), int(last), slack_ns, lossy, fastest)
