"""Simulated runs of competing flows, whose shares and delays are known."""

import numpy as np

from known_runs import stored
from socklab.results.trial import Trial

SECONDS, INTERVALS = 10, 200
STEP_NS = SECONDS * 10**9 // INTERVALS
TIMES = (np.arange(INTERVALS) + 0.5) * SECONDS / INTERVALS
SIZE = 1000


def stream(label, mbits, start=0, stop=SECONDS, back=0.5, **edge):
    """`mbits` is a number, or one for each of `TIMES`. Of two ways, the reverse has the share `back`."""
    carried = np.broadcast_to(mbits, INTERVALS) * 1e6 / 8 * STEP_NS / 1e9
    series = {"bytes": carried, "messages": carried / SIZE, "srtt_ns": 3e7, "cwnd_bytes": carried}
    series["reverse_bytes"] = carried * {"reverse": 1, "both": back}.get(edge.get("direction"), 0)
    goodput = float(carried[_within(start, stop)].mean() * 8e9 / STEP_NS)
    figures = {"workload": "stream", "goodput_bps": goodput, "messages_per_s": goodput / 8 / SIZE}
    return _flow(label, start, stop, figures | edge, series)


def probe(label, ms, start=0, stop=SECONDS, **edge):
    delays = np.broadcast_to(ms, INTERVALS) * 1e6
    series = {"bytes": 320, "messages": np.where(np.isnan(delays), 0, 5), "rtt_mean_ns": delays}
    figures = {"workload": "paced", "rate": 100, "goodput_bps": 51_200, "messages_per_s": 100}
    figures |= {"rtt_p50_ns": float(np.nanmedian(delays)), "rtt_p99_ns": float(np.nanmax(delays))}
    return _flow(label, start, stop, figures | edge, series)


def _within(start, stop):
    return (start < TIMES + STEP_NS / 2e9 - 1e-9) & (stop > TIMES - STEP_NS / 2e9 + 1e-9)


def _flow(label, start, stop, figures, series):
    edge = {"label": label, "sender_host": "local", "receiver_host": "local", "path_rtt_ns": 2e7}
    edge |= {"start_ns": round(start * 1e9), "stop_ns": round(stop * 1e9), "status": "ok"}
    return edge | figures, _rows(label, series, _within(start, stop))


def _rows(label, columns, kept):
    columns = {"label": label, "time_ns": np.arange(INTERVALS) * STEP_NS, "interval_ns": STEP_NS} | columns
    return {name: np.broadcast_to(values, INTERVALS)[kept] for name, values in columns.items()}


def trial(case, repetition, flows, **row):
    edges = [edge for edge, _ in flows]
    queue = _rows("link", {"queue_delay_ns": 1e7, "bytes": 0, "messages": 0}, _within(0, SECONDS))
    blocks = [*(rows for _, rows in flows), queue]
    series = {
        name: np.concatenate([each.get(name, np.full(len(each["label"]), np.nan)) for each in blocks])
        for name in dict.fromkeys(name for each in blocks for name in each)
    }
    base = {"case": case, "case_id": f"id {case}", "repetition": repetition, "workload": "stream"}
    base |= {"status": "ok", "reason": None, "warnings": []}
    base |= {"flow_labels": ",".join(edge["label"] for edge in edges)}
    base |= {"goodput_bps": sum(edge["goodput_bps"] for edge in edges)}
    return Trial(base | row, edges=edges, series=series)


def contest(out, cases, rounds=5, name="planted", **manifest):
    """`cases` has, for each case, a function from the number of the round to its flows."""
    trials = [trial(case, n, flows(n)) for n in range(rounds) for case, flows in cases.items()]
    return stored(out, trials, name, **manifest)
