"""What a private link reported, as columns of a trial and as rows of its time series."""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from socklab.hosts.link import DirectionReport
from socklab.results.trial import Columns, Row


def link_columns(reports: Sequence[DirectionReport], row: Row) -> Row:
    """The link knows a measured datagram by socklab's own header, and after an overflow not at all."""
    foreign = (row["tool"] != "socklab" or row.get("client")) and row["transport"] == "udp"
    known = not foreign and not any(report["overflowed"] for report in reports)
    return {
        "link_dropped": sum(report["dropped"] for report in reports) if known else None,
        "link_marked": sum(report["marked"] for report in reports),
        "link_late_max_ns": max(report["late_max_ns"] for report in reports),
    }


def queue_series(report: DirectionReport, bounds_ns: npt.NDArray[np.int64]) -> Columns:
    """The mean length of one direction's queue, and the mean wait of the packets that left it.

    The bounds of the intervals are on the monotonic clock.
    """
    times_ns, *totals = zip(*report["queue"], strict=True)
    byte_ns, waited_ns, packets = (np.diff(np.interp(bounds_ns, times_ns, total)) for total in totals)
    stood = np.where(byte_ns > 0, np.nan, 0.0)  # while nothing leaves, only an empty queue has a known wait
    return {
        "queue_delay_ns": np.divide(waited_ns, packets, out=stood, where=packets > 0),
        "queue_bytes": byte_ns / np.diff(bounds_ns),
    }
