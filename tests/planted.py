"""Stored runs whose figures are planted, so that the right verdict is known."""

import json
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from socklab.results.histogram import Histogram
from socklab.results.trial import Trial
from socklab.scenario import Scenario
from socklab.store import RunWriter, StoredRun

FIRST_NIGHT = datetime(2025, 1, 1, 3, tzinfo=UTC)
SPREAD = np.geomspace(0.8, 1.25, 50)  # the round trips of a trial, over its median
SETTINGS = Scenario(workload="pingpong").cases()[0].columns()


def started(night):
    return (FIRST_NIGHT + timedelta(days=night)).isoformat(timespec="milliseconds")


def rows_of(cases):
    """`cases` maps a name to its trials: each a median round trip in ns, or a dict of columns."""
    return [
        {"case": case, "case_id": f"id-{case}", "repetition": repetition, "workload": "pingpong"}
        | {"status": "ok", "reason": None, "warnings": []}
        | (trial if isinstance(trial, dict) else {"rtt_p50_ns": trial, "rtt_p99_ns": 2 * trial})
        for case, trials in cases.items()
        for repetition, trial in enumerate(trials)
    ]


def manifest_of(rows, night=0, receiver="local", **more):
    return {
        "name": "planted",
        "started": started(night),
        "cases": list(
            {row["case"]: {"case": row["case"], "case_id": row["case_id"]} for row in rows}.values()
        ),
        "placement": {"senders": ["local"], "receivers": [receiver], "backend": None},
        "hosts": {"local": {"kernel": "6.1"}, receiver: {"kernel": "6.1"}},
        "tags": {},
        "scenario": {"workload": "pingpong"},
    } | more


def in_memory(cases, folder=Path("/nowhere/run"), spread=None, **about):
    """A run for simulations. Its trials have histograms only if `spread` gives their round trips."""
    rows = [row | {"trial": number} for number, row in enumerate(rows_of(cases))]
    run = StoredRun(folder, manifest_of(rows, **about))
    run.rows, run.cases, run._histograms = rows, list(cases), {}
    for row in [] if spread is None else rows:
        run._histograms["rtt", row["trial"]] = Histogram.of(spread * row["rtt_p50_ns"])
    return run


def store(out, cases, **about):
    """Writes a run as the runner would, and opens it."""
    rows = rows_of(cases)
    manifest = manifest_of(rows, **about)
    trials = [
        Trial(SETTINGS | row, histograms={"rtt": Histogram.of(SPREAD * (row.get("rtt_p50_ns") or 1))})
        for row in rows
    ]
    return write_run(out, manifest["name"], manifest, trials)


def write_run(out, name, manifest, trials, state=None):
    """Skips the syncs to the disk, which take most of the time. tests/results/test_store.py tests those."""
    with mock.patch.object(os, "fsync", lambda descriptor: None):
        writer = RunWriter.create(out, name, manifest)
        for trial in trials:
            writer.add(trial)
        writer.finish(state)
    return StoredRun.open(writer.folder)


def store_history(out, figures, about=lambda night: {}, names=None):
    """A run for each night of `figures[night, case, repetition]`. All but the first are quick copies."""
    names = names or [f"case{number}" for number in range(figures.shape[1])]
    first = store(out, dict(zip(names, figures[0].tolist(), strict=True)), **about(0))
    folders, table = [first.folder], first.table()
    for night in range(1, len(figures)):
        folder = out / f"{FIRST_NIGHT + timedelta(days=night):%Y%m%d-%H%M%S}-{first.name}"
        folder.mkdir()
        manifest = first.manifest | {"id": folder.name, "started": started(night)} | about(night)
        (folder / "manifest.json").write_text(json.dumps(manifest))
        medians = figures[night].ravel()
        columns = {"rtt_p50_ns": medians, "rtt_p99_ns": 2 * medians}
        columns |= {"run": [folder.name] * len(medians), "started": [started(night)] * len(medians)}
        for name, values in columns.items():
            table = table.set_column(table.column_names.index(name), name, pa.array(values))
        pq.write_table(table, folder / "trials.parquet", compression="zstd", write_page_checksum=True)
        pq.write_table(_histograms_about(medians, first.table("histograms")), folder / "histograms.parquet")
        for name in ("roles", "threads", "series"):
            os.link(first.folder / f"{name}.parquet", folder / f"{name}.parquet")
        folders.append(folder)
    return folders


def _histograms_about(medians, table):
    """The table of histograms, with those of trials that have these medians."""
    found = [Histogram.of(SPREAD * median) for median in medians]
    columns = {
        name: [getattr(each, name) for each in found] for name in ("min_ns", "max_ns", "sum_ns", "counts")
    }
    columns["lows_ns"] = [each.bounds_ns()[0] for each in found]
    for name, values in columns.items():
        table = table.set_column(table.column_names.index(name), name, pa.array(values, table[name].type))
    return table


def heavy(rng, deviation, shape):
    """Student's t with three degrees of freedom, the heaviest tails that still have a deviation."""
    return rng.standard_t(3, shape) * deviation / np.sqrt(3)


def nights_of(rng, nights, cases=1, repetitions=7, drift=0.02):
    """Flat figures near 20 us: drift that a night's cases share, and 5% of noise on each trial."""
    return 20_000 * np.exp(heavy(rng, drift, (nights, 1, 1)) + heavy(rng, 0.05, (nights, cases, repetitions)))
