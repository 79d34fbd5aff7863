"""The columns of a group's traffic that other figures and the checks look up by name."""

from typing import TypedDict, cast

from socklab.results.trial import Row


class TrafficRow(TypedDict, total=False):
    """It becomes a part of the trial's row. What an agent that died had counted is None."""

    sent: int | None
    received: int | None
    lost: int | None
    late: int | None
    errors: int | None
    replies: dict[str, int] | None
    bytes_sent: int | None
    bytes_received: int | None
    elapsed_ns: int | None
    messages_per_s: float | None
    goodput_bps: float | None
    forward_goodput_bps: float | None
    reverse_goodput_bps: float | None
    shared_kernel: bool | None

    # Of round trips. The delays are read only where some were received.
    rtt_min_ns: int
    rtt_mean_ns: float
    rtt_max_ns: int
    samples_kept: int
    samples_total: int

    # Of an open loop
    scheduled: int
    unsent: int
    offered_per_s: float | None
    send_lag_p50_ns: int | None

    # Of a flood, and of a stream
    lost_refused: int | None
    lost_overflow: int | None
    zerocopy_copied_share: float | None

    # With timestamps
    stamped: int
    unstamped: int
    stamped_share: float | None
    stamp_source: str


def typed(row: Row) -> TrafficRow:
    """The same row and no copy, so it also shows the columns that are added later."""
    return cast("TrafficRow", row)


def goodput_bps(row: TrafficRow, *, forward: bool) -> float | None:
    """Of one direction of a stream."""
    return row["forward_goodput_bps"] if forward else row["reverse_goodput_bps"]
