"""Simulated runs of many hosts, whose planted faults are known."""

from pathlib import Path

import numpy as np

from planted import heavy, manifest_of, write_run
from socklab.results.trial import Trial
from socklab.store import StoredRun, schema

SENT = 20_000


def steps_of(pattern, hosts):
    pairs = [(a, b) for a in hosts for b in hosts if a != b]
    count = len(hosts)
    return {
        "pairs": [[pair] for pair in pairs],
        "permutation": [[(hosts[n], hosts[(n + k) % count]) for n in range(count)] for k in range(1, count)],
        "incast": [[(a, b) for a in hosts if a != b] for b in hosts],
        "all-to-all": [pairs],
        "one incast": [[(a, hosts[0]) for a in hosts[1:]]],
        "multicast": [[(hosts[0], b) for b in hosts[1:]]],
    }[pattern]


def trials_of(
    seed=0,
    *,
    hosts=16,
    pattern="permutation",
    workload="stream",
    repetitions=3,
    noise=0.08,
    stalls=0.01,
    slow=lambda a, b: 1,
    loss=lambda a, b: 0,
    failed=lambda a, b, repetition, step: False,
    case="rack",
):
    """Each run, trial, step, host and edge has noise of its own, and an edge stalls now and then.

    The edges of a step share their CPUs, so a slow one makes the others faster.
    """
    rng, names = np.random.default_rng(seed), [f"h{n}" for n in range(1, hosts + 1)]
    lasting = dict(zip(names, heavy(rng, noise / 4, hosts), strict=True))
    trials = []
    for repetition in range(repetitions):
        edges, shared = [], heavy(rng, noise / 4, ())
        for step, links in enumerate(steps_of(pattern, names)):
            shares = np.array([1 / slow(*link) for link in links])
            freed = min(len(links) / shares.sum(), 1.5)
            speeds = np.exp(shared + heavy(rng, noise, ()) + heavy(rng, noise, len(links)))
            speeds *= np.where(rng.random(len(links)) < stalls, 0.3, 1) * np.where(shares < 1, shares, freed)
            for (a, b), speed in zip(links, speeds, strict=True):
                edge = {"label": "main", "sender_host": a, "receiver_host": b, "step": step}
                if failed(a, b, repetition, step):
                    edges.append(edge | {"status": "failed", "reason": "connection refused"})
                else:
                    lost = int(rng.binomial(SENT, loss(a, b)))
                    figures = _figures(workload, float(speed * np.exp(lasting[a] + lasting[b])), lost)
                    edges.append(edge | {"status": "ok", "reason": None} | figures)
        row = {"case": case, "case_id": f"id-{case}", "repetition": repetition, "workload": workload}
        row |= {"pattern": None if pattern == "multicast" else pattern.removeprefix("one "), "warnings": []}
        good = [edge for edge in edges if edge["status"] == "ok"]
        row |= (
            {"status": "ok", "reason": None} if good == edges else {"status": "failed", "reason": "an edge"}
        )
        for column in (
            name for name in (good or [{}])[0] if name.endswith(("_ns", "_bps", "_per_s", "_ratio"))
        ):
            values = [edge[column] for edge in good]
            rate = column.endswith(("_bps", "_per_s"))
            row[column] = float(sum(values) / (step + 1) if rate else np.mean(values))
        trials.append(Trial(row, edges=edges))
    return trials


def _figures(workload, speed, lost):
    if workload == "stream":
        series = {"series_interval_ns": 10**8, "series_bytes": [round(62.5e6 * speed)] * 5}
        return {"goodput_bps": 5e9 * speed, "retransmits": lost} | series
    counts = {"sent": SENT, "received": SENT - lost, "lost": lost, "loss_ratio": lost / SENT}
    if workload == "pingpong":
        return counts | {"rtt_p50_ns": 20_000 / speed, "rtt_p99_ns": 50_000 / speed**2}
    return counts | {"messages_per_s": 2.0 * (SENT - lost), "one_way_p50_ns": 9000 / speed}


def _manifest(trials, **about):
    ends = ([edge[end] for edge in trials[0].edges] for end in ("sender_host", "receiver_host"))
    senders, receivers = (sorted(set(names), key=lambda name: (len(name), name)) for names in ends)
    placement = {"senders": senders, "receivers": receivers, "backend": None}
    return manifest_of([one.row for one in trials], placement=placement, **about)


def rack(seed=0, *, trials=None, **planted):
    """A run that is not written to the disk, for simulations."""
    trials = trials or trials_of(seed, **planted)
    run = StoredRun(Path(f"/nowhere/{seed}"), _manifest(trials, state="finished"))
    run.rows = [one.row | {"trial": number} for number, one in enumerate(trials)]
    run.cases, run._histograms = list(dict.fromkeys(row["case"] for row in run.rows)), {}
    keys = [{key: row[key] for key in schema.KEY_COLUMNS} for row in run.rows]
    edges = [edge | key for one, key in zip(trials, keys, strict=True) for edge in one.edges]
    for edge in edges:
        edge.pop("series_bytes", None)
    run._tables = {"edges": schema.to_table(edges, schema.KEY_COLUMNS)}
    return run


def stored_rack(out, seed=0, *, trials=None, about=None, **planted):
    trials = trials or trials_of(seed, **planted)
    return write_run(out, "planted", _manifest(trials, **(about or {})), trials)


def into(host, size, otherwise=1):
    return lambda a, b: size if b == host else otherwise


def out_of(host, size, otherwise=1):
    return lambda a, b: size if a == host else otherwise


def one_way(sender, receiver, size, otherwise=1):
    return lambda a, b: size if (a, b) == (sender, receiver) else otherwise


def both_ways(one, other, size):
    return lambda a, b: size if {a, b} == {one, other} else 1
