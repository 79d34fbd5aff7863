"""Stored runs whose right figures are known, for the tests of what reads runs."""

import numpy as np

from planted import write_run
from socklab.results.histogram import Histogram
from socklab.results.metrics import PERCENTILES
from socklab.results.trial import Trial
from socklab.scenario.loading import load_scenario

LABELS = ("<script>alert(1)</script>", "=1+1", "$x_$", "[red]", "../x", "$(id)", "_a | *b* `c` &amp; ~~d~~")


def trial(case, repetition, delays=(), threads=(), roles=(), **row):
    """A trial whose row agrees with its round trips, if it has any."""
    delays = np.asarray(delays, dtype=np.int64)
    histogram = Histogram.of(delays)
    base = {"case": case, "case_id": f"id {case}", "repetition": repetition, "workload": "pingpong"}
    base |= {"status": "ok", "reason": None, "warnings": []}
    series = {"time_ns": np.arange(4) * 10**8, "interval_ns": np.full(4, 10**8)}
    series |= {"messages": np.full(4, 1000), "bytes": np.full(4, 125_000)}
    if len(delays):
        base |= {f"rtt_{name}_ns": histogram.percentile_ns(p) for name, p in PERCENTILES.items()}
        base |= {"rtt_mean_ns": histogram.mean_ns, "messages_per_s": 1e9 / histogram.mean_ns}
        base |= {"sent": len(delays), "received": len(delays), "lost": 0, "loss_ratio": 0}
        base["jitter_p99_p50_ns"] = base["rtt_p99_ns"] and base["rtt_p99_ns"] - base["rtt_p50_ns"]
        series |= {"rtt_mean_ns": np.full(4, delays.mean()), "rtt_max_ns": np.full(4, float(delays.max()))}
    return Trial(
        row=base | row,
        roles=list(roles),
        threads=[
            {"role": "receiver", "index": 0, "kind": "io", "thread": n, "messages": m}
            for n, m in enumerate(threads)
        ],
        histograms={"rtt": histogram} if len(delays) else {},
        samples={"sequence": np.arange(len(delays)), "rtt_ns": delays},
        series=series,
    )


def spread(mean_ns, count=1000):
    """Round trips spread evenly from half the mean to one and a half times it."""
    return np.linspace(mean_ns / 2, mean_ns * 1.5, count).round()


def rounds(case, mean_ns, repetitions=3, **row):
    """Trials that all drift alike from round to round, by 1%."""
    return [trial(case, n, spread(mean_ns * (1 + (n - 1) / 100)), **row) for n in range(repetitions)]


def stored(out, trials, name="planted", about=None, state="finished", **manifest):
    """Writes the trials as a run. `about` adds to the manifest's entry for a case."""
    names = list(dict.fromkeys([*(one.row["case"] for one in trials), *(about or {})]))
    cases = [{"case": case, "case_id": f"id {case}", **(about or {}).get(case, {})} for case in names]
    return write_run(out, name, {"cases": cases, "baseline": names and names[0], **manifest}, trials, state)


def of_scenario(out, name, figures):
    """A shipped scenario's cases, each with the columns that `figures` gives, `mean_ns` among them."""
    scenario, trials = load_scenario(name, {}), []
    for case in scenario.cases():
        row = figures(case)
        mean_ns, counts = row.pop("mean_ns", None), row.pop("threads", ())
        for repetition in range(2):
            one = trial(case.name, repetition, spread(mean_ns) if mean_ns else (), counts)
            one.row |= case.columns() | row
            trials.append(one)
    keys = ("label", "swept", "reference", "baseline")
    about = {case.name: {key: getattr(case, key) for key in keys} for case in scenario.cases()}
    study = {"scenario": {"study": scenario.study}} if scenario.study else {}
    return stored(out, trials, name, about, table=scenario.table, plots=scenario.plots, **study)
