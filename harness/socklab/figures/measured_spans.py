"""When an endpoint handled measured messages, on its own clock, and how that maps to the samples' time."""

import bisect
import statistics
from collections.abc import Iterator
from typing import NamedTuple

from socklab.measurement.endpoints import Endpoint, Group


class Span(NamedTuple):
    begin_ns: int
    end_ns: int
    shift_ns: int = 0
    """Of a sender: taking this from a time in the span gives the `time_ns` of the raw samples."""


class Spans:
    """The union of some spans."""

    def __init__(self, spans: list[Span]) -> None:
        self.all: list[Span] = []
        for span in sorted(spans):
            if self.all and span.begin_ns <= self.all[-1].end_ns:
                self.all[-1] = self.all[-1]._replace(end_ns=max(span.end_ns, self.all[-1].end_ns))
            else:
                self.all.append(span)
        self._ends_ns = [span.end_ns for span in self.all]

    def __contains__(self, time_ns: int) -> bool:
        return any(self.within(time_ns, time_ns + 1))

    def within(self, begin_ns: int, end_ns: int) -> Iterator[Span]:
        """Their parts that lie between the two times."""
        for place in range(bisect.bisect_right(self._ends_ns, begin_ns), len(self.all)):
            if (span := self.all[place]).begin_ns >= end_ns:
                return
            yield Span(max(begin_ns, span.begin_ns), min(end_ns, span.end_ns), span.shift_ns)


def own_spans(endpoint: Endpoint) -> Spans:
    """Those in which its CPU time was counted. A server's also have the warm-ups of its turns."""
    if not (result := endpoint.result):
        return Spans([])
    if client := result.head.get("client"):
        begin_ns = client["begin_ns"]
        return Spans([Span(begin_ns, begin_ns + client["elapsed_ns"], begin_ns)])
    if program := result.head.get("program"):
        return Spans([Span(*each) for each in program["measured"]["spans"]])
    rows = (row for thread in result.threads for row in result.array(thread["spans"], 3).tolist())
    return Spans([Span(begin, end, paused + result.head["origin_ns"]) for begin, end, paused in rows])


def senders_spans(group: Group, endpoint: Endpoint) -> Spans:
    """The measured time of the senders, on the endpoint's clock.

    Another clock is matched by the ends of the spans, which is right to about the delay between the hosts.
    """
    if beside := [sender for sender in group.senders if sender.clock == endpoint.clock]:
        return Spans([span for sender in beside for span in own_spans(sender).all])
    theirs, own = own_spans(group.senders[0]).all, own_spans(endpoint).all
    gaps_ns = [mine.end_ns - other.end_ns for mine, other in zip(own[::-1], theirs[::-1], strict=False)]
    ahead_ns = statistics.median_low(gaps_ns or [0])
    return Spans([Span(*(time_ns + ahead_ns for time_ns in span)) for span in theirs])
