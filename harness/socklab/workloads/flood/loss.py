"""Where a flood's missing datagrams went."""

import itertools
import math
from collections.abc import Iterator

from socklab.measurement.endpoints import Endpoint, Group, output_of
from socklab.measurement.traffic import sum_if_known
from socklab.measurement.traffic_row import TrafficRow
from socklab.results.findings import Finding, degraded
from socklab.results.trial import Row

_SILENT_GAPS = 10
"""Chance hardly loses so many in a row, of the datagrams that were sent or of those that got through."""
_SHORTEST_SILENCE_NS = 50_000_000
"""For a shorter time, the receiver may just have been waiting for a CPU."""


def gso_segments(group: Group) -> int | None:
    """How many datagrams went into one buffer."""
    segments: int | None = group.senders[0].options.get("gso_segments", {}).get("effective")
    return segments


def left(group: Group) -> int:
    """The measured datagrams that the senders' kernels took."""
    return output_of(group.senders, "sent") - output_of(group.senders, "refused")


def causes(group: Group, row: TrafficRow) -> Row:
    """Splits `lost` into the datagrams that never left, those that found no room, and the rest."""
    if (lost := row["lost"]) is None:
        return dict.fromkeys(("lost_refused", "lost_overflow", "lost_other"))
    refused = min(output_of(group.senders, "refused") * len(group.receivers), lost)
    overflow = sum_if_known(_overflow(group, receiver) for receiver in group.receivers)
    other = None if overflow is None else lost - refused - overflow
    return {"lost_refused": refused, "lost_overflow": overflow, "lost_other": other}


def _overflow(group: Group, receiver: Endpoint) -> int | None:
    """The measured datagrams that the receiver's sockets had no room for, if the kernel's count tells."""
    result = receiver.result
    assert result  # or `lost` would be unknown
    missing = max(0, left(group) - sum(peer["received"] for peer in receiver.arrivals()))
    drops = result.head["evidence"]["socket_drops"]
    if missing == 0 or not drops:
        return 0 if missing == 0 else None
    warm_missing = output_of(group.senders, "warm") - sum(
        thread["warm_received"] for thread in result.threads
    )
    if sum(drops) and receiver.settings.gro:
        # The kernel counts a joined buffer once. Only if the sums agree is its size known.
        sizes = (1, gso_segments(group) or 1)
        return missing if any(missing + warm_missing == sum(drops) * size for size in sizes) else None
    # A drop before the first measured datagram was read belongs to the warm-up, as far as that lost any.
    early = [
        min(
            (t["drops_before"] for t in result.threads[shard :: len(drops)] if "drops_before" in t),
            default=dropped,
        )
        for shard, dropped in enumerate(drops)
    ]
    return max(0, min(missing, int(sum(drops) - min(sum(early), warm_missing))))


def silent_tail(group: Group, row: TrafficRow) -> Iterator[Finding]:
    """Loss is what a flood measures, but a path that went dead is not loss."""
    if row["lost"] == row["lost_overflow"]:
        return
    for receiver, sender in itertools.product(group.receivers, group.senders):
        outputs, peers = [thread["output"] for thread in sender.thread_results], receiver.arrivals(sender)
        begin_ns = min(output["begin_ns"] for output in outputs)
        heard_ns = max(begin_ns, *(peer["last_sent_ns"] for peer in peers))
        silence_ns = max(output["last_ns"] for output in outputs) - heard_ns
        # A slow link lets a datagram through only now and then, however many are sent.
        gap_ns = (heard_ns - begin_ns) / max(1, sum(peer["received"] for peer in peers))
        gap_ns = max(gap_ns, 1e9 / (group.settings.rate or math.inf))
        if silence_ns > max(_SHORTEST_SILENCE_NS, _SILENT_GAPS * gap_ns):
            yield degraded(
                "delivery_stopped",
                f"{receiver} took in nothing of the last {silence_ns / 1e6:.0f} ms from {sender}",
                "Check the data link; if the receiver is just slow, raise drain.",
            )
