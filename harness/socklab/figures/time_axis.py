"""Puts what the agents of several flows recorded on the one time axis of their trial."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from socklab.measurement.agent_result import INTERVAL_FIELDS
from socklab.measurement.endpoints import Endpoint, Group
from socklab.measurement.moments import Moment
from socklab.measurement.spans import measuring
from socklab.results.histogram import Integers
from socklab.results.trial import Columns
from socklab.workloads import workload_of

Floats = NDArray[np.float64]

_MOST_INTERVALS = 200
_SHORTEST_INTERVAL_NS = 1_000_000


class _Recorded(NamedTuple):
    """One thread's own series."""

    edges_ns: Integers
    fields: dict[str, Integers]


class TimeAxis:
    """Its times count from the beginning of the measured span."""

    def __init__(self, zero: Moment, duration_ns: int) -> None:
        self.zero, self.duration_ns = zero, duration_ns
        count = min(_MOST_INTERVALS, max(1, duration_ns // _SHORTEST_INTERVAL_NS))
        self.edges_ns = np.arange(count + 1) * duration_ns // count

    def zero_of(self, endpoint: Endpoint) -> int:
        return self.zero.times_ns[endpoint.clock]

    def span_of(self, group: Group) -> tuple[int, int]:
        """From its first measured send until it had stopped. One-way traffic lasts to its last arrival."""
        outputs = [(t["output"], self.zero_of(each)) for each in group.agents for t in measuring([each])]
        start_ns = min((output["begin_ns"] - zero_ns for output, zero_ns in outputs), default=0)
        ends_ns = [output["end_ns"] - zero_ns for output, zero_ns in outputs]
        if workload_of(group).counts_bytes:
            ends_ns += [int(times_ns[-1]) for end in group.agents for times_ns, _ in self._arrivals(end)]
        elif workload_of(group).one_way:
            peers = [(peer, self.zero_of(end)) for end in group.receivers for peer in end.arrivals()]
            ends_ns += [peer["last_ns"] - zero_ns for peer, zero_ns in peers if peer["received"]]
        start_ns = min(max(start_ns, 0), self.duration_ns)
        return start_ns, min(max([start_ns, *ends_ns]), self.duration_ns)

    def bytes_within(self, sink: Endpoint, edges_ns: Integers) -> Floats:
        """What arrived of a stream between each two of these times."""
        totals = np.zeros(len(edges_ns))
        for times_ns, arrived in self._arrivals(sink):
            totals += np.interp(edges_ns, times_ns, arrived, left=0)
        return np.diff(totals)

    def series_of(self, group: Group) -> Columns:
        """A value for each interval of the axis."""
        workload, settings = workload_of(group), group.settings
        ends = group.agents if workload.one_way else group.senders
        threads = [thread for endpoint in ends for thread in self._recorded(endpoint)]
        messages = self._spread(threads, "messages")
        arrived = messages * (settings.size if workload.one_way else settings.response_size)
        back = np.zeros(len(arrived)) if workload.one_way else arrived
        if workload.counts_bytes:
            out, back = (
                np.sum([self.bytes_within(each, self.edges_ns) for each in sinks], axis=0)
                for sinks in (group.receivers, group.senders)
            )
            arrived = out + back
            messages = arrived / settings.size
        columns: Columns = {"messages": _whole(messages), "reverse_bytes": _whole(back)}
        columns["bytes"] = _whole(arrived - back) + _whole(back)
        columns["warmup_bytes"] = np.zeros(len(arrived))
        if workload.one_way:
            return columns | self._tcp_state(threads)
        replies = np.where(messages > 0, messages, np.nan)
        columns["rtt_mean_ns"] = self._spread(threads, "delay_sum_ns") / replies
        columns["rtt_max_ns"] = np.where(messages > 0, self._greatest(threads, "delay_max_ns"), np.nan)
        return columns

    def rows(self, label: str, columns: Columns, span_ns: tuple[int, int] | None = None) -> Columns:
        """Rows of the series table, for the intervals that touch the span."""
        start_ns, stop_ns = span_ns or (0, self.duration_ns)
        begins_ns, ends_ns = self.edges_ns[:-1], self.edges_ns[1:]
        kept = (ends_ns > start_ns) & (begins_ns < stop_ns)
        axis = {"label": np.full(len(kept), label), "time_ns": begins_ns, "interval_ns": ends_ns - begins_ns}
        return {name: np.asarray(values)[kept] for name, values in {**axis, **columns}.items()}

    def _arrivals(self, sink: Endpoint) -> Iterator[tuple[Integers, Integers]]:
        for peer in sink.arrivals():
            if len(peer["arrivals"]):
                yield peer["arrivals"][:, 0] - self.zero_of(sink), peer["arrivals"][:, 1]

    def _recorded(self, endpoint: Endpoint) -> Iterator[_Recorded]:
        for thread in endpoint.thread_results:
            if endpoint.result and (count := len(thread["series"])):
                origin_ns = endpoint.result.head["origin_ns"] - self.zero_of(endpoint)
                fields = dict(zip(INTERVAL_FIELDS, thread["series"].T, strict=True))
                yield _Recorded(origin_ns + np.arange(count + 1) * thread["interval_ns"], fields)

    def _spread(self, threads: list[_Recorded], field: str) -> Floats:
        """Each of a thread's intervals is shared out among those of the axis that it overlaps."""
        totals = np.zeros(len(self.edges_ns))
        for edges_ns, fields in threads:
            totals += np.interp(self.edges_ns, edges_ns, np.append(0, np.cumsum(fields[field])))
        return np.diff(totals)

    def _greatest(self, threads: list[_Recorded], field: str) -> Floats:
        greatest = np.zeros(len(self.edges_ns) - 1)
        for edges_ns, fields in threads:
            overlap = (edges_ns[:-1] < self.edges_ns[1:, None]) & (edges_ns[1:] > self.edges_ns[:-1, None])
            greatest = np.maximum(greatest, (overlap * fields[field]).max(axis=1))
        return greatest

    def _tcp_state(self, threads: list[_Recorded]) -> Columns:
        """The window and the round trip of the mean socket. A thread that waits for room takes no reading."""
        middles_ns = (self.edges_ns[:-1] + self.edges_ns[1:]) / 2
        sums = {name: np.zeros(len(middles_ns)) for name in ("gauged", "cwnd_bytes", "srtt_ns")}
        for edges_ns, fields in threads:
            read = np.flatnonzero(fields["gauged"])
            for name in sums if len(read) else ():
                sums[name] += np.interp(
                    middles_ns, (edges_ns[read] + edges_ns[read + 1]) / 2, fields[name][read]
                )
        if not sums["gauged"].any():
            return {}
        means: Columns = {name: sums[name] / sums["gauged"] for name in ("cwnd_bytes", "srtt_ns")}
        return {"retransmits": _whole(self._spread(threads, "retransmits")), **means}


def stacked(upper: Columns, lower: Columns) -> Columns:
    """The rows of both. Where one lacks a column, it has NaN."""
    blocks: list[Mapping[str, NDArray[np.generic]]] = [each for each in (upper, lower) if each]
    return {
        name: np.concatenate([each.get(name, np.full(len(each["time_ns"]), np.nan)) for each in blocks])
        for name in {**upper, **lower}
    }


def _whole(counts: Floats) -> Integers:
    """Rounded so that their total is kept."""
    return np.diff(np.rint(np.cumsum(counts)), prepend=0).astype(np.int64)
