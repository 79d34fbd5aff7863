"""The columns that say what was sent, what arrived, when, and how evenly."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Final, TypeVar

from socklab.measurement import spans
from socklab.measurement.agent_result import Delays, Peer
from socklab.measurement.endpoints import Endpoint, Group, output_of, results_of, threads_of
from socklab.results.histogram import Histogram
from socklab.results.metrics import PERCENTILES
from socklab.results.trial import Row

_Number = TypeVar("_Number", int, float)
_COUNTS: Final = ("received", "duplicates", "reordered", "late")


@dataclass(frozen=True)
class Selection:
    """The traffic of a whole group, or only that of one sender or one receiver."""

    group: Group
    sender: Endpoint | None = None
    receiver: Endpoint | None = None

    @property
    def senders(self) -> list[Endpoint]:
        return [self.sender] if self.sender else self.group.senders

    @property
    def receivers(self) -> list[Endpoint]:
        return [self.receiver] if self.receiver else self.group.receivers

    def at_senders(self) -> list[Peer]:
        return [peer for each in self.senders for peer in each.arrivals(self.receiver)]

    def at_receivers(self) -> list[Peer]:
        return [peer for each in self.receivers for peer in each.arrivals(self.sender)]


@dataclass
class Traffic:
    """The columns for what arrived as `peers`, and the distributions that they summarise."""

    selection: Selection
    peers: list[Peer]
    row: Row = field(default_factory=dict)
    histograms: dict[str, Histogram] = field(default_factory=dict)

    @property
    def bytes(self) -> int:
        return sum(peer["bytes"] for peer in self.peers)

    def add_counts(
        self,
        sources: Sequence[Endpoint],
        sinks: Sequence[Endpoint],
        *,
        received: int | None = None,
        sent_is_known: bool = True,
    ) -> None:
        """`received` is for a workload that counts bytes, and not messages."""
        peers = self.peers
        row: Row = {key: sum(peer[key] for peer in peers) for key in _COUNTS}
        row |= {"bytes_received": self.bytes} | ({} if received is None else {"received": received})
        # What an agent that died had counted is unknown, which is not zero.
        if not all(sink.result for sink in sinks) and not self.bytes:
            row = dict.fromkeys(row)
        copies = len(self.selection.receivers)  # a multicast datagram is owed to every receiver
        sent = output_of(sources, "sent") * copies
        known = sent_is_known and any(source.result for source in sources)
        size = self.selection.group.settings.size
        row |= {"sent": sent if known else None, "bytes_sent": sent * size if known else None}
        if known and self.selection.group.settings.requests:
            row["bytes_sent"] = sum(each["bytes_sent"] for t in threads_of(sources) for each in t["patterns"])
        complete = known and all(endpoint.result for endpoint in (*sources, *sinks))
        errors = sum(thread["server"]["errors"] for thread in threads_of(sinks))
        if self.selection.group.settings.protocol:
            row["errors"] = errors if row["received"] is not None else None
        row["lost"] = sent - row["received"] - errors if complete else None
        row["loss_ratio"] = quotient(row["lost"], sent)
        self.row |= row

    def add_rates(self, elapsed_ns: float | None, message_bytes: float) -> None:
        """All endpoints share one span, because a sum of rates would count an early finisher as going on."""
        if not elapsed_ns:
            self.row |= dict.fromkeys(("elapsed_ns", "messages_per_s", "goodput_bps"))
            return
        bytes_per_s = self.bytes * 1e9 / elapsed_ns
        self.row |= {
            "elapsed_ns": round(elapsed_ns),
            "messages_per_s": bytes_per_s / message_bytes,
            "goodput_bps": bytes_per_s * 8,
        }

    def add_delays(self, name: str) -> None:
        """The distribution of the messages' delays, and their jitter."""
        delays = Delays.merged(peer["delay"] for peer in self.peers)
        self._add_distribution(name, delays)
        sums = [peer["jitter"] for peer in self.peers]
        steps = sum(each["steps"] for each in sums)
        self.row |= {
            "jitter_stddev_ns": delays.stddev_ns,
            **spreads(delays.histogram),
            "jitter_ipdv_ns": quotient(sum(each["ipdv_sum_ns"] for each in sums), steps),
            "jitter_rfc3550_ns": quotient(math.fsum(each["rfc3550_sum_ns"] for each in sums), steps),
        }

    def add_parts(self) -> None:
        """The parts of the delay that the senders timed. They do not keep these apart by receiver."""
        if self.selection.receiver:
            return
        parts = [thread["parts"] for thread in threads_of(self.selection.senders)]
        for name in dict.fromkeys(name for each in parts for name in each):
            self._add_distribution(name, Delays.merged(each[name] for each in parts if name in each))

    def add_offered(self) -> None:
        """The load over the span of all senders. Each receiver of a multicast is offered the whole of it."""
        senders, group = self.selection.senders, self.selection.group
        if not results_of(senders):
            return
        sent, unsent = output_of(senders, "sent"), output_of(senders, "unsent")
        self.row["offered_per_s"] = quotient(sent * 1e9, max(map(spans.scheduled_ns, group.senders)))
        if group.settings.rate:
            self.row |= {"scheduled": sent + unsent, "unsent": unsent}

    def _add_distribution(self, name: str, delays: Delays) -> None:
        self.row |= distribution(name, delays.histogram)
        if delays.histogram.count:
            self.histograms[name] = delays.histogram


def part_of(total: Row, own: Row) -> Row:
    """One endpoint's columns with its rates taken over the span of all, so that they add up to the total."""
    counts = {"messages_per_s": "received", "goodput_bps": "bytes_received"}
    rates = {
        rate: None
        if own[count] is None
        else quotient(total.get(rate) and total[rate] * own[count], total[count])
        for rate, count in counts.items()
    }
    return own | rates | {"elapsed_ns": total["elapsed_ns"]}


def fairness(shares: Sequence[float]) -> float | None:
    """Jain's index, which is 1 if all shares are equal."""
    return quotient(sum(shares) ** 2, len(shares) * sum(share**2 for share in shares))


def distribution(name: str, histogram: Histogram) -> Row:
    filled = histogram.count > 0
    return {
        f"{name}_min_ns": histogram.min_ns if filled else None,
        f"{name}_mean_ns": histogram.mean_ns,
        **{f"{name}_{label}_ns": histogram.percentile_ns(p) for label, p in PERCENTILES.items()},
        f"{name}_max_ns": histogram.max_ns if filled else None,
    }


def spreads(histogram: Histogram) -> Row:
    """The two kinds of jitter that are distances between percentiles."""

    def between(low: float, high: float) -> int | None:
        bottom, top = histogram.percentile_ns(low), histogram.percentile_ns(high)
        return None if bottom is None or top is None else top - bottom

    return {"jitter_iqr_ns": between(25, 75), "jitter_p99_p50_ns": between(50, 99)}


def sum_if_known(values: Iterable[_Number | None]) -> _Number | None:
    """None unless every part is known."""
    parts = list(values)
    return None if None in parts else sum(filter(None, parts))


def quotient(above: float | None, below: float | None) -> float | None:
    return above / below if above is not None and below else None
