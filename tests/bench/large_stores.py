"""A large run and a long history, for timing the commands that read them.

To profile a command, write them into a folder: `PYTHONPATH=tests python -m bench.large_stores FOLDER`.
"""

import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from planted import nights_of, started, store_history, write_run
from socklab.results.histogram import Histogram
from socklab.results.metrics import PERCENTILES
from socklab.results.trial import Trial
from socklab.scenario import Case, Scenario
from socklab.store.writer import folder_stem

#: A real trial and its manifest, which lend the planted ones all their other columns and facts.
_REAL = Path(__file__).parents[1] / "results" / "format-1" / "killed"
_MESSAGES, _INTERVALS = 2000, 10


def large_run(out: Path, sizes: int = 250, repetitions: int = 5) -> Path:
    """A sweep with four cases for each size. One trial in a hundred has a warning, and a few have failed."""
    sweep = {
        "size": [64 + 16 * step for step in range(sizes)],
        "transport": ["tcp", "udp"],
        "wait": ["block", "spin"],
    }
    keys = {"name": "large", "workload": "pingpong", "repetitions": repetitions, "sweep": sweep}
    cases = Scenario(**keys).cases()
    entries = [
        {"case": case.name, "case_id": case.columns()["case_id"]}
        | {key: getattr(case, key) for key in ("label", "swept", "reference", "baseline")}
        for case in cases
    ]
    manifest = json.loads((_REAL / "manifest.json").read_text())
    manifest |= {"name": "large", "started": started(0), "scenario": keys, "cases": entries}
    manifest |= {"baseline": cases[0].baseline, "budget": {}, "tags": {}, "resumed": []}
    return write_run(out, "large", manifest, _trials(cases, repetitions)).folder


def next_night(run: Path) -> Path:
    """A copy of the large run beside it, whose median and p99 differ by 3% of noise in each trial."""
    folder = shutil.copytree(run, run.with_name(folder_stem("large", started(1))))
    manifest = json.loads((run / "manifest.json").read_text()) | {"id": folder.name, "started": started(1)}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    table = pq.read_table(run / "trials.parquet")
    noise = np.random.default_rng(1).lognormal(0, 0.03, table.num_rows)
    for name in ("rtt_p50_ns", "rtt_p99_ns"):
        values = pa.array((table[name].to_numpy() * noise).round())
        table = table.set_column(table.column_names.index(name), name, values)
    pq.write_table(table, folder / "trials.parquet", compression="zstd", write_page_checksum=True)
    return folder


def long_history(out: Path, nights: int = 365, cases: int = 50) -> list[Path]:
    """A run for each night. Every fifth case becomes 20% slower after a quarter of the nights."""
    figures = nights_of(np.random.default_rng(1), nights, cases)
    figures[nights // 4 :, ::5] *= 1.2
    return store_history(out, figures, lambda night: {"tags": {"commit": f"{night:07x}"}})


def _trials(cases: list[Case], repetitions: int) -> Iterator[Trial]:
    rng = np.random.default_rng(0)
    real = json.loads((_REAL / "journal.jsonl").read_text().splitlines()[0])
    settings = [case.columns() for case in cases]
    steal = {"code": "steal", "cause": "the hypervisor took 7% of the time", "remedy": "Use dedicated cores"}
    for repetition in range(repetitions):
        for order, place in enumerate(rng.permutation(len(cases)).tolist()):
            own = settings[place]
            level = (9000 + own["size"]) * (0.6 if own["wait"] == "spin" else 1) * rng.lognormal(0, 0.03)
            histogram = Histogram.of(level * (0.8 + 0.2 * rng.lognormal(0, 0.8, _MESSAGES)))
            row = real["row"] | own | _figures(histogram) | {"repetition": repetition, "order": order}
            row["warnings"] = [steal] if rng.random() < 0.01 else []
            if rng.random() < 0.001:
                row |= {"status": "failed", "reason": "no reply came for 5 s"}
            yield Trial(row, real["roles"], real["threads"], {"rtt": histogram}, series=_series(histogram))


def _figures(histogram: Histogram) -> dict[str, float]:
    row = {f"rtt_{name}_ns": histogram.percentile_ns(percent) for name, percent in PERCENTILES.items()}
    row |= {"rtt_min_ns": histogram.min_ns, "rtt_mean_ns": histogram.mean_ns, "rtt_max_ns": histogram.max_ns}
    row |= {"sent": _MESSAGES, "received": _MESSAGES, "elapsed_ns": histogram.sum_ns}
    row |= {"jitter_p99_p50_ns": row["rtt_p99_ns"] - row["rtt_p50_ns"]}
    row |= {f"{role}_cpu_per_message_ns": histogram.mean_ns / 2 for role in ("sender", "receiver")}
    return row | {"messages_per_s": 1e9 / histogram.mean_ns}


def _series(histogram: Histogram) -> dict[str, np.ndarray]:
    length, messages = int(histogram.sum_ns) // _INTERVALS, _MESSAGES // _INTERVALS
    same = {"interval_ns": length, "messages": messages, "bytes": 64 * messages}
    same |= {"rtt_mean_ns": histogram.mean_ns, "rtt_max_ns": float(histogram.max_ns)}
    return {"time_ns": np.arange(_INTERVALS) * length} | {k: np.full(_INTERVALS, v) for k, v in same.items()}


if __name__ == "__main__":
    root = Path(sys.argv[1])
    first = large_run(root / "large")
    print(first, next_night(first), sep="\n")
    print(long_history(root / "history")[0].parent)
