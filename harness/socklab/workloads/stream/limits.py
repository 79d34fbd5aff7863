"""What kept a TCP stream from going faster."""

from socklab.measurement import spans
from socklab.measurement.endpoints import Endpoint, Group, results_of, threads_of
from socklab.measurement.tolerances import BUSY
from socklab.measurement.traffic_row import TrafficRow, goodput_bps
from socklab.measurement.warmup import SHORT_PATH_NS
from socklab.results.findings import Finding
from socklab.workloads.stream.directions import Way, ways

_WAITING = 0.1
"""Waiting for a buffer for this share of the time limits a stream."""
_QUEUED = 1.25
"""A smoothed round trip of so many times the least one shows a queue that stands."""
_BUFFER_IN_FLIGHT = 0.6
"""Linux wakes a sender once a third of its buffer is free, and some of the rest is its own overhead."""


def limited_by(group: Group, row: TrafficRow, findings: list[Finding]) -> str | None:
    """None where the signs are unclear, or where the two directions differ."""
    if group.settings.transport != "tcp" or group.settings.fast_path or not row["goodput_bps"]:
        return None
    if any(each.code == "warmup_too_short" for each in findings):
        return "slow_start"
    if group.proxy:  # each agent sees only its own hop, which waits whenever the other one is slower
        return None
    limits = {_limit(way, goodput_bps(row, forward=way.name == "forward") or 0) for way in ways(group)}
    return limits.pop() if len(limits) == 1 else None


def _load(endpoints: list[Endpoint], least_ns: float) -> float:
    """The share of its time that the busiest thread ran. A thread that spins does not show it."""
    threads = threads_of(endpoint for endpoint in endpoints if not endpoint.spins)
    loads = (
        (t["usage"][1]["thread_cpu_ns"] - t["usage"][0]["thread_cpu_ns"]) / max(t["cpu_span_ns"], least_ns)
        for t in threads
        if t["cpu_span_ns"]
    )
    return float(max(loads, default=0))


def _limit(way: Way, rate_bps: float) -> str | None:
    _, sources, sinks = way
    sending_ns = max(map(spans.sending_ns, sources))
    source_load, sink_load = _load(sources, sending_ns), _load(sinks, sending_ns)
    if max(source_load, sink_load) >= BUSY:
        return f"{(sources if source_load > sink_load else sinks)[0].role}_cpu"
    threads = threads_of(sources)
    busy_ns, window_ns, buffer_ns, cwnd_bytes = (
        sum(thread["tcp_limits"].get(key, 0) for thread in threads)
        for key in ("busy_ns", "receive_window_ns", "send_buffer_ns", "cwnd_bytes")
    )
    if not busy_ns:
        return None
    head, flows = results_of(sources)[0].head, sum(len(thread["flow_bytes"]) for thread in threads)
    # The kernel's count misses the time between a burst of ACKs and the sender's waking.
    buffers = 2 * head["options_after"]["send_buffer"]["effective"] * flows
    in_flight = rate_bps / 8e9 * head["min_rtt_ns"]
    # Within one host there is no link to fill, and the smoothed round trip is that of delayed ACKs.
    one_host = all(source.host is sink.host for source in sources for sink in sinks)
    buffer_full = cwnd_bytes > buffers and (one_host or in_flight > _BUFFER_IN_FLIGHT * buffers)
    if not buffer_full and max(window_ns, buffer_ns) < _WAITING * busy_ns:
        return "congestion_window" if busy_ns >= BUSY * flows * sending_ns else None
    # Before a queue that stands, or a reader that spins and may be too slow, a larger buffer need not help.
    # A buffer that is full of what the path itself holds leaves nothing over for a queue that stands.
    queued = not (one_host or buffer_full) and head["srtt_ns"] > _QUEUED * head["min_rtt_ns"] + SHORT_PATH_NS
    if queued or any(endpoint.spins and endpoint.settings.work_ns for endpoint in sinks):
        return None
    return "receive_window" if window_ns > max(buffer_ns, _WAITING * busy_ns) else "send_buffer"
