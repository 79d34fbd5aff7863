"""A trial's raw samples and its time series."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from socklab.measurement.agent_result import INTERVAL_FIELDS, SAMPLE_FIELDS, Thread
from socklab.measurement.endpoints import Endpoint, Group, earliest_ns
from socklab.results.histogram import Integers
from socklab.results.trial import Columns, Row
from socklab.workloads import workload_of

_MOST_EDGE_INTERVALS = 100


def raw_samples(group: Group) -> Columns:
    """In the order in which their round trips began. Each sender's time counts from its own start."""
    blocks = []
    for sender in group.senders:
        for thread in sender.thread_results:
            block = np.column_stack([np.full(len(thread["samples"]), sender.index), thread["samples"]])
            block[:, 1 + SAMPLE_FIELDS.index("time_ns")] -= (
                sender.result.head["origin_ns"] if sender.result else 0
            )
            blocks.append(block)
    if not sum(len(block) for block in blocks):
        return {}
    table = np.concatenate(blocks)
    order = np.argsort(table[:, 1 + SAMPLE_FIELDS.index("time_ns")], kind="stable")
    columns: Columns = {name: table[order, place] for place, name in enumerate(("sender", *SAMPLE_FIELDS))}
    component = columns.pop("part_ns")
    if name := workload_of(group).sample_component:
        columns[name] = component
    return columns


def time_series(group: Group, elapsed_ns: int) -> Columns:
    """All threads on the coarsest interval that any of them used."""
    one_way = workload_of(group).one_way
    ends = group.endpoints if one_way else group.senders
    threads = [(p, t) for p in ends for t in p.thread_results if len(t["series"])]
    if not threads or not elapsed_ns:
        return {}
    # Each sender's series begins when it began to measure, which may be after the first on its clock.
    first_ns = {} if one_way else earliest_ns((endpoint for endpoint, _ in threads), "origin_ns")
    lateness_ns = {each: each.result.head["origin_ns"] - ns for each, ns in first_ns.items() if each.result}
    interval_ns = max(thread["interval_ns"] for _, thread in threads)
    # A sliver at the end would show a wild rate, so it joins the interval before it.
    count = max(1, round(elapsed_ns / interval_ns))
    sums = {name: np.zeros(count, dtype=np.int64) for name in INTERVAL_FIELDS}
    for endpoint, thread in threads:
        fields: dict[str, Integers] = dict(zip(INTERVAL_FIELDS, thread["series"].T, strict=True))
        middles_ns = (2 * np.arange(len(thread["series"])) + 1) * thread["interval_ns"] // 2
        places = np.minimum((middles_ns + lateness_ns.get(endpoint, 0)) // interval_ns, count - 1)
        for name in ("messages", "bytes", "warmup_bytes", "delay_sum_ns"):
            np.add.at(sums[name], places, fields[name])
        np.maximum.at(sums["delay_max_ns"], places, fields["delay_max_ns"])

    times = np.arange(count) * interval_ns
    size = group.settings.size if one_way else group.settings.response_size
    if workload_of(group).counts_bytes:
        sums["messages"] = np.diff(np.cumsum(sums["bytes"]) // size, prepend=0)
    elif not group.settings.has_requests:
        sums["bytes"] = sums["messages"] * size
    columns: Columns = {
        "time_ns": times,
        "interval_ns": np.diff(times, append=elapsed_ns),
        "messages": sums["messages"],
        "bytes": sums["bytes"],
        "warmup_bytes": sums["warmup_bytes"],
    }
    if not one_way:
        replies = np.where(sums["messages"] > 0, sums["messages"], np.nan)
        columns["rtt_mean_ns"] = sums["delay_sum_ns"] / replies
        columns["rtt_max_ns"] = np.where(sums["messages"] > 0, sums["delay_max_ns"], np.nan)
    else:
        columns |= _tcp_state([thread for _, thread in threads], np.append(times, elapsed_ns))
    return columns


def series_of_sender(group: Group, sender: Endpoint, whole: Columns) -> Columns:
    """One of several senders' bytes. Empty for a flood, whose receiver keeps one series for all."""
    if not whole:
        return {}
    if not workload_of(group).one_way:
        return time_series(replace(group, senders=[sender]), int(np.sum(whole["interval_ns"])))
    peers = [peer for peer in group.receivers[0].arrivals(sender) if len(peer["arrivals"])]
    if not peers or not (firsts_ns := [p["first_ns"] for p in group.receivers[0].arrivals() if p["bytes"]]):
        return {}
    edges_ns = min(firsts_ns) + np.append(0, np.cumsum(whole["interval_ns"], dtype=float))
    curves = [peer["arrivals"] for peer in peers]
    totals = np.sum([np.interp(edges_ns, each[:, 0], each[:, 1], left=0) for each in curves], axis=0)
    arrived = np.diff(np.rint(totals).astype(np.int64))
    return {"interval_ns": whole["interval_ns"], "bytes": arrived, "warmup_bytes": np.zeros_like(arrived)}


def edge_series(series: Columns) -> Row:
    """The columns in which an edge's row has the bytes of its time series, over whole intervals."""
    if not series:
        return {}
    arrived = np.add(series["bytes"], series["warmup_bytes"])
    interval_ns = int(series["interval_ns"][0])
    whole = arrived[: len(arrived) - (series["interval_ns"][-1] != interval_ns)]
    joined = math.ceil(len(whole) / _MOST_EDGE_INTERVALS)
    sums = whole[: len(whole) // joined * joined].reshape(-1, joined).sum(axis=1)
    return {"series_interval_ns": interval_ns * joined, "series_bytes": sums.tolist()}


def total_series(group: Group, edges: Sequence[Row]) -> Columns:
    """With the bytes of these edges, whose series are on one time axis, for as long as all of them last."""
    bounds_ns = [np.arange(len(edge["series_bytes"]) + 1) * edge["series_interval_ns"] for edge in edges]
    if not (series := time_series(group, int(min(each[-1] for each in bounds_ns)))):
        return {}
    ends_ns = np.cumsum(series["interval_ns"], dtype=float)
    curves = zip(bounds_ns, (np.cumsum([0, *edge["series_bytes"]]) for edge in edges), strict=True)
    totals = np.rint(np.sum([np.interp(ends_ns, *curve) for curve in curves], axis=0)).astype(np.int64)
    return series | {
        "bytes": np.diff(totals, prepend=0),
        "messages": np.diff(totals // group.settings.size, prepend=0),
        "warmup_bytes": np.zeros_like(totals),
    }


def _tcp_state(threads: list[Thread], edges_ns: Integers) -> Columns:
    """The retransmissions of all flows, and the window and round trip of the mean flow.

    A thread that waits for room reads no state, and waking it in each interval would add to its CPU time.
    The intervals between two of its readings are therefore interpolated.
    """
    middles_ns = (edges_ns[:-1] + edges_ns[1:]) / 2
    sums = {name: np.zeros(len(middles_ns)) for name in ("gauged", "cwnd_bytes", "srtt_ns", "retransmits")}
    for thread in threads:
        fields: dict[str, Integers] = dict(zip(INTERVAL_FIELDS, thread["series"].T, strict=True))
        if not len(read := np.flatnonzero(fields["gauged"])):
            continue
        for name in ("gauged", "cwnd_bytes", "srtt_ns"):
            sums[name] += np.interp(middles_ns, (read + 0.5) * thread["interval_ns"], fields[name][read])
        counted = np.cumsum(fields["retransmits"][read])
        so_far = np.floor(np.interp(edges_ns[1:], (read + 1) * thread["interval_ns"], counted, left=0))
        so_far[-1] = counted[-1]
        sums["retransmits"] += np.diff(so_far, prepend=0)
    if not sums["gauged"].any():
        return {}
    means: Columns = {name: sums[name] / sums["gauged"] for name in ("cwnd_bytes", "srtt_ns")}
    return {"retransmits": sums["retransmits"], **means}
