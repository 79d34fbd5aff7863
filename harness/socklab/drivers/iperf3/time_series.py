"""Turns iperf3's intervals into a trial's time series."""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from socklab.drivers.iperf3.json_report import Interval
from socklab.results.trial import Columns

Intervals = Sequence[Interval]
Floats = npt.NDArray[np.float64]


def time_series(
    counted: Sequence[Intervals], senders: Sequence[Intervals], size: int, *, sent: bool
) -> Columns:
    """`counted` has each direction's bytes, and `senders` each direction's TCP state, if all are known.

    With `sent`, the bytes are those that left, and say nothing about those that arrived.
    """
    if not counted or not all(counted):
        return {}
    ends = np.unique([each.end_s for each in counted[0] if each.end_s])
    if not len(ends):
        return {}
    lengths = np.diff(ends, prepend=0)
    if len(ends) > 1 and lengths[-1] < lengths[-2] / 2:  # a sliver at the end would show a wild rate
        ends = np.delete(ends, -2)
    edges_ns = np.rint(np.append(0, ends) * 1e9).astype(np.int64)
    so_far = np.sum([_bytes_until(ends, each) for each in counted], axis=0)
    columns: Columns = {"time_ns": edges_ns[:-1], "interval_ns": np.diff(edges_ns)}
    messages, moved = np.diff(so_far // size, prepend=0), np.diff(so_far, prepend=0)
    columns |= {"sent": messages, "bytes_sent": moved} if sent else {"messages": messages, "bytes": moved}
    if senders and all(senders):
        columns |= _tcp_state(ends, senders)
    return columns


def _bytes_until(ends: Floats, intervals: Intervals) -> Floats:
    """The two sides have their own timers, so the bytes of one side's interval are spread evenly over it."""
    totals = np.cumsum([0, *(each.bytes for each in intervals)], dtype=float)
    until: Floats = np.rint(np.interp(ends, [0, *(each.end_s for each in intervals)], totals))
    until[-1] = totals[-1]
    return until


def _tcp_state(ends: Floats, senders: Sequence[Intervals]) -> Columns:
    every = [interval for intervals in senders for interval in intervals]
    edges = [np.array([0, *(each.end_s for each in intervals)]) for intervals in senders]
    middles = np.concatenate([(each[:-1] + each[1:]) / 2 for each in edges])
    places = np.minimum(np.searchsorted(ends, middles), len(ends) - 1)
    readings = np.bincount(places, minlength=len(ends))
    counts = np.where(readings > 0, readings, np.nan)
    columns: Columns = {}
    for name, values, divisor in (
        ("retransmits", [each.retransmits for each in every], np.where(readings > 0, 1, np.nan)),
        ("cwnd_bytes", [each.cwnd_bytes for each in every], counts),
        ("srtt_ns", [each.srtt_us and each.srtt_us * 1000 for each in every], counts),
    ):
        if None not in values:
            columns[name] = np.bincount(places, np.array(values, dtype=float), len(ends)) / divisor
    return columns
