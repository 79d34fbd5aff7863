"""The columns that say what was sent, what arrived, when, and how evenly."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from socklab.results.histogram import Histogram
from socklab.results.metrics import PERCENTILES
from socklab.results.trial import Row
from socklab.trial.cast import Part, Troupe
from socklab.trial.reading import Delays, Reading

ONE_WAY = ("flood", "stream")
_COUNTS = ("received", "duplicates", "reordered", "late")


@dataclass
class Traffic:
    """Columns, and the distributions that they summarise."""

    row: Row
    histograms: dict[str, Histogram] = field(default_factory=dict)

    def add_delays(self, name: str, delays: Delays) -> None:
        self.row |= distribution(name, delays.histogram)
        if delays.histogram.count:
            self.histograms[name] = delays.histogram


def distribution(name: str, histogram: Histogram) -> Row:
    filled = histogram.count > 0
    return {
        f"{name}_min_ns": histogram.min_ns if filled else None,
        f"{name}_mean_ns": histogram.mean_ns,
        **{f"{name}_{label}_ns": histogram.percentile_ns(p) for label, p in PERCENTILES.items()},
        f"{name}_max_ns": histogram.max_ns if filled else None,
    }


def quotient(above: float | None, below: float | None) -> float | None:
    return above / below if above is not None and below else None


def measure(troupe: Troupe, sender: Part | None = None, receiver: Part | None = None) -> Traffic:
    """The troupe's total, or the share of one sender or one receiver."""
    senders = [sender] if sender else troupe.senders
    receivers = [receiver] if receiver else troupe.receivers
    one_way = troupe.workload in ONE_WAY
    # Who measures the arrivals, and which of its peers count.
    views = [(part, sender.index if sender else None) for part in receivers] if one_way else []
    if troupe.workload != "flood":
        views += [(part, receiver.index if receiver else None) for part in senders]
    arrivals = [(part, part.reading.peers(index)) for part, index in views if part.reading]
    peers = [peer for _, found in arrivals for peer in found]

    traffic = Traffic(_counts(troupe, senders, receivers, peers, whole=sender is None))
    if one_way:
        sources = senders if sender and len(troupe.senders) > 1 else troupe.parts
        elapsed_ns = _delivery_ns(troupe, sources, [found for _, found in arrivals])
    else:
        clocks = {part.clock for part in senders}
        elapsed_ns = max(round_trips_ns([p for p in senders if p.clock == clock]) for clock in clocks)
    traffic.row |= _rates(troupe, elapsed_ns, sum(peer["bytes"] for peer in peers))
    if troupe.workload != "stream":
        delays = Delays.merged(peer["delay"] for peer in peers)
        traffic.add_delays("one_way" if one_way else "rtt", delays)
        traffic.row |= _jitter(delays, peers)
    if receiver is None:
        threads = [thread for part in senders if part.reading for thread in part.reading.threads]
        for name in dict.fromkeys(name for thread in threads for name in thread["parts"]):
            traffic.add_delays(name, Delays.merged(t["parts"][name] for t in threads if name in t["parts"]))
        traffic.row |= _schedule(troupe, senders)
    return traffic


def _counts(
    troupe: Troupe, senders: list[Part], receivers: list[Part], peers: list[dict[str, Any]], whole: bool
) -> Row:
    size = troupe.settings["size"]
    sources, sinks = senders, receivers if troupe.workload == "flood" else senders
    copies = len(receivers)  # a multicast datagram is owed to every receiver
    if troupe.workload == "stream":
        sources = sinks = [*senders, *receivers]
    row: Row = {key: sum(peer[key] for peer in peers) for key in _COUNTS}
    row["bytes_received"] = sum(peer["bytes"] for peer in peers)
    if troupe.workload == "stream":
        row["received"] = row["bytes_received"] // size
    # What an agent that died had counted is unknown, which is not zero.
    if not all(part.reading for part in sinks) and not any(peer["bytes"] for peer in peers):
        row = dict.fromkeys(row)
    sent = sum(part.reading.output("sent") for part in sources if part.reading) * copies
    pouring_back = troupe.settings["direction"] != "forward" and not whole and len(troupe.senders) > 1
    known = any(part.reading for part in sources) and not pouring_back
    row |= {"sent": sent if known else None, "bytes_sent": sent * size if known else None}
    complete = known and all(part.reading for part in (*sources, *sinks))
    row["lost"] = sent - row["received"] if complete else None
    row["loss_ratio"] = quotient(row["lost"], sent)
    return row


def round_trips_ns(senders: list[Part]) -> int:
    """On one clock: from the first measured send to the last reply, or to the end of sending if later."""
    threads = [t for part in senders if part.reading for t in part.reading.threads if t["output"]["begin_ns"]]
    if not threads:
        return 0
    end_ns = max(max([t["output"]["end_ns"], *(peer["last_ns"] for peer in t["peers"])]) for t in threads)
    return max(0, int(end_ns - min(t["output"]["begin_ns"] for t in threads)))


def _sending_ns(sender: Reading) -> int:
    outputs = [t["output"] for t in sender.threads if t["output"]["begin_ns"] and t["output"]["end_ns"]]
    return int(max(o["end_ns"] for o in outputs) - min(o["begin_ns"] for o in outputs)) if outputs else 0


def _delivery_ns(troupe: Troupe, sources: list[Part], arrivals: list[list[dict[str, Any]]]) -> float | None:
    """The longest of the ends' times: a receiver that took a burst, or missed the tail, was not that fast."""
    spans = [_one_way_ns(peers) for peers in arrivals if any(peer["bytes"] for peer in peers)]
    # A stream's sender may only have filled a buffer, so its time cannot stand in for an arrival's.
    if not arrivals or (troupe.workload == "stream" and not (spans and all(spans))):
        return None
    return max([*filter(None, spans), *(_sending_ns(p.reading) for p in sources if p.reading)], default=None)


def _one_way_ns(peers: list[dict[str, Any]]) -> float | None:
    """From first to last arrival, stretched by the first one's share, whose time nobody saw begin."""
    peers = [peer for peer in peers if peer["bytes"]]
    first = min(peers, key=lambda peer: peer["first_ns"])
    total = sum(peer["bytes"] for peer in peers)
    span_ns = max(peer["last_ns"] for peer in peers) - first["first_ns"]
    return quotient(span_ns * total, total - first["first_bytes"]) or None


def _rates(troupe: Troupe, elapsed_ns: float | None, total_bytes: int) -> Row:
    """Over one span for all agents: a sum of rates would count an early finisher as going on."""
    if not elapsed_ns:
        return dict.fromkeys(("elapsed_ns", "messages_per_s", "goodput_bps"))
    bytes_per_s = total_bytes * 1e9 / elapsed_ns
    size = troupe.settings["size" if troupe.workload in ONE_WAY else "response_size"]
    return {
        "elapsed_ns": round(elapsed_ns),
        "messages_per_s": bytes_per_s / size,
        "goodput_bps": bytes_per_s * 8,
    }


def _jitter(delays: Delays, peers: list[dict[str, Any]]) -> Row:
    def spread(low: float, high: float) -> int | None:
        bottom, top = delays.histogram.percentile_ns(low), delays.histogram.percentile_ns(high)
        return None if bottom is None or top is None else top - bottom

    steps = sum(peer["jitter"]["steps"] for peer in peers)
    return {
        "jitter_stddev_ns": delays.stddev_ns,
        "jitter_iqr_ns": spread(25, 75),
        "jitter_p99_p50_ns": spread(50, 99),
        "jitter_ipdv_ns": quotient(sum(peer["jitter"]["ipdv_sum_ns"] for peer in peers), steps),
        "jitter_rfc3550_ns": quotient(math.fsum(peer["jitter"]["rfc3550_sum_ns"] for peer in peers), steps),
    }


def _schedule(troupe: Troupe, senders: list[Part]) -> Row:
    readings = [part.reading for part in senders if part.reading]
    if troupe.workload not in ("paced", "flood") or not readings:
        return {}
    sent = sum(reading.output("sent") for reading in readings)
    row: Row = {"offered_per_s": quotient(sent * 1e9, max(map(_sending_ns, readings)))}
    if troupe.settings["rate"]:
        unsent = sum(reading.output("unsent") for reading in readings)
        row |= {"scheduled": sent + unsent, "unsent": unsent}
    return row


def stream_columns(troupe: Troupe) -> Row:
    threads = [thread for part in troupe.parts if part.reading for thread in part.reading.threads]
    direction = troupe.settings["direction"]
    sinks = [
        p for p in troupe.parts if direction == "both" or (p.role == "sender") == (direction == "reverse")
    ]
    shares = np.array(
        [count for p in sinks if p.reading for t in p.reading.threads for count in t["flow_bytes"]],
        dtype=float,
    )
    retransmits = [thread["retransmits"] for thread in threads if "retransmits" in thread]
    copied, notified = (
        sum(thread["counters"].get(f"zerocopy_{key}", 0) for thread in threads)
        for key in ("copied", "notified")
    )
    return {
        "fairness": quotient(
            float(shares.sum() ** 2), float(len(shares) * (shares**2).sum())
        ),  # Jain's index
        "retransmits": sum(retransmits) if retransmits else None,
        "zerocopy_copied_share": quotient(copied, notified),
    }


def backend_columns(front: Part) -> Row:
    """The calls to the backend, as the front tier timed them."""
    if not front.reading:
        return {}
    peers = [peer for thread in front.reading.backend_threads for peer in thread["peers"]]
    delays = Delays.merged(peer["delay"] for peer in peers)
    return {"backend_received": delays.histogram.count} | distribution("backend_rtt", delays.histogram)
