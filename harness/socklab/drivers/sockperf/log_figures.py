"""Our columns, histogram, samples and series, from sockperf's log."""

import numpy as np

from socklab.drivers.measured import Measured, missed_rate
from socklab.drivers.sockperf.log import WARMUP_NS, Log
from socklab.measurement.traffic import distribution, spreads
from socklab.results.findings import degraded, failed, warning
from socklab.results.histogram import Histogram, Integers
from socklab.results.trial import Columns, Row, Trial
from socklab.settings import Settings
from socklab.workloads.round_trips import samples_capped

_INTERVALS = 100
_SHORTEST_INTERVAL_NS = 1_000_000
_RFC3550_GAIN = 16
_TICK_ROUNDING = 1e-4
"""sockperf rounds the gap between two requests down to whole ticks, which shortens it by less than this."""


def warmup_ns(settings: Settings) -> int:
    return WARMUP_NS if settings.auto_warmup else settings.warmup_ns


def figures(log: Log, settings: Settings) -> Measured:
    """sockperf runs for whole seconds, so the time that was asked for is cut out of its log."""
    begin_ns = warmup_ns(settings) - WARMUP_NS
    end_ns = begin_ns + (settings.duration_ns or 0)
    # Its counts of such replies cannot be divided by time, so with any of those the whole log counts.
    whole = bool(log.duplicates or log.reordered)
    chosen = slice(0, len(log.sent_ns)) if whole else slice(*np.searchsorted(log.sent_ns, [begin_ns, end_ns]))
    sent_ns, replied_ns = log.sent_ns[chosen], log.replied_ns[chosen]
    lost = _lost(log, chosen, settings)
    # When the first request that is not in the log was due.
    stopped = (log.sent_ns[-1] + 1e9 / settings.rate if settings.rate else log.replied_ns[-1]) < end_ns
    if len(sent_ns) < 2 or (stopped and not settings.rate and settings.transport == "udp"):
        reason = f"sockperf logged round trips for only {log.replied_ns[-1] / 1e9:.3f} of {end_ns / 1e9:g} s"
        if len(sent_ns) < 2 and not stopped:
            reason = "sockperf had fewer than two round trips in the measured time; raise duration"
        elif settings.transport == "udp" and not settings.rate:
            reason += "; it waits for ever if a datagram is lost, so use paced on such a path"
        return Measured(findings=[failed("tool_failed", reason)])
    delays = replied_ns - sent_ns
    sent_ns, replied_ns = sent_ns - sent_ns[0], replied_ns - sent_ns[0]
    # It times from the send call. In paced, our `rtt` begins when the request was due.
    name, histogram = "service" if settings.rate else "rtt", Histogram.of(delays)
    row = _counts(log, lost, sent_ns, replied_ns, settings) | distribution(name, histogram)
    row["warmed_ns"] = WARMUP_NS if whole else warmup_ns(settings)
    series = _series(replied_ns, None if settings.rate else delays, settings)
    measured = Measured(Trial(row, histograms={name: histogram}, series=series))
    if settings.rate:
        measured.findings += missed_rate(settings.rate, row["offered_per_s"], row["elapsed_ns"] / 1e9)
        measured.findings.append(_NO_SCHEDULE)
    else:
        row |= _jitter(delays, histogram)
        _add_samples(measured, sent_ns, delays, settings.max_samples)
    if lost or whole:
        reason = f"{lost} of {row['sent']} round trips were lost"
        if whole:
            reason += (
                f", {log.reordered} came out of order and {log.duplicates} twice; sockperf times none of "
                "those, and the figures cover its whole run"
            )
        measured.findings.append(degraded("messages_lost", reason, "Look for drops on the path."))
    if stopped:
        reason = f"sockperf's log ends after {replied_ns[-1] / 1e9:.3f} s of the measured time"
        measured.findings.append(degraded("too_short", reason, "Look for a stall, or raise duration."))
    return measured


_NO_SCHEDULE = warning(
    code="service_time_only",
    cause="sockperf times a request from its send call and not from when it was due, so it has no rtt",
    remedy="Compare the service time, such as service_p50.",
)


def _lost(log: Log, chosen: slice, settings: Settings) -> int:
    """The requests among the chosen ones that had no reply.

    sockperf stops receiving at its timer, so its own count also has the replies that were still on their
    way. A lost request shows as a hole in the log: all later ones leave a gap later than their place in it
    says. A sender that is merely late catches up with its schedule.
    """
    if settings.transport != "udp" or not (log.dropped and settings.rate):
        return 0
    gap_ns = 10**9 // round(settings.rate) * (1 - _TICK_ROUNDING)
    behind_ns = log.sent_ns - np.arange(len(log.sent_ns)) * gap_ns
    for_good_ns = np.minimum.accumulate(behind_ns[::-1])[::-1]
    holes = int(np.rint(np.diff(for_good_ns) / gap_ns)[chosen].sum())
    return min(max(holes - log.reordered, 0), log.dropped)


def _counts(log: Log, lost: int, sent_ns: Integers, replied_ns: Integers, settings: Settings) -> Row:
    received = len(sent_ns) + log.reordered
    sent, elapsed_ns = received + lost, float(replied_ns[-1])
    row: Row = {}
    if settings.rate:  # between the first message and the last, there is one gap fewer than messages
        sending_ns = max(float(sent_ns[-1]), 1) * sent / (sent - 1)
        elapsed_ns = max(sending_ns, float(replied_ns[-1] - replied_ns[0]) * received / (received - 1))
        row["offered_per_s"] = sent * 1e9 / sending_ns
    per_s = received * 1e9 / max(elapsed_ns, 1)
    return row | {
        "sent": sent,
        "received": received,
        "lost": lost,
        "loss_ratio": lost / sent,
        "duplicates": log.duplicates,
        "reordered": log.reordered,
        "bytes_sent": sent * settings.size,
        "bytes_received": received * settings.size,
        "elapsed_ns": round(elapsed_ns),
        "messages_per_s": per_s,
        "goodput_bps": per_s * settings.size * 8,
    }


def _jitter(delays: Integers, histogram: Histogram) -> Row:
    changes = np.abs(np.diff(delays))
    # The mean of J += (|D| - J) / 16: each change adds to every later estimate, by a geometric series.
    weights = 1 - (1 - 1 / _RFC3550_GAIN) ** np.arange(len(changes), 0, -1)
    return {
        "jitter_stddev_ns": float(np.std(delays, ddof=1)),
        **spreads(histogram),
        "jitter_ipdv_ns": float(changes.mean()),
        "jitter_rfc3550_ns": float((changes * weights).mean()),
    }


def _add_samples(measured: Measured, sent_ns: Integers, delays: Integers, most: int) -> None:
    kept = np.sort(np.random.default_rng().choice(len(delays), min(most, len(delays)), replace=False))
    zeros = np.zeros(len(kept), dtype=np.int64)
    columns: Columns = {"sender": zeros, "flow": zeros, "sequence": kept}
    measured.trial.samples = columns | {"time_ns": sent_ns[kept], "rtt_ns": delays[kept]}
    measured.trial.row |= {"samples_kept": len(kept), "samples_total": len(delays)}
    if 0 < most < len(delays):
        measured.findings.append(samples_capped(most))


def _series(replied_ns: Integers, delays: Integers | None, settings: Settings) -> Columns:
    span_ns = max(int(replied_ns[-1]), 1)
    interval_ns = max((settings.duration_ns or 0) // _INTERVALS, span_ns // 512, _SHORTEST_INTERVAL_NS)
    count = max(1, round(span_ns / interval_ns))
    places, times = np.minimum(replied_ns // interval_ns, count - 1), np.arange(count) * interval_ns
    messages = np.bincount(places, minlength=count)
    columns: Columns = {
        "time_ns": times,
        "interval_ns": np.diff(times, append=span_ns),
        "messages": messages,
        "bytes": messages * settings.size,
    }
    if delays is not None:
        slowest = np.full(count, np.nan)
        np.fmax.at(slowest, places, delays)
        means = np.bincount(places, delays, count) / np.where(messages > 0, messages, np.nan)
        columns |= {"rtt_mean_ns": means, "rtt_max_ns": slowest}
    return columns
