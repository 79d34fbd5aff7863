"""Does slicing change a figure? Trials in slices alternate with unbroken ones.

Unbroken trials are exposed to the machine's drift, so it takes many short pairs to tell.
"""

import math
import statistics
import tempfile
from collections.abc import Iterator

import socklab
from bench import pairing
from bench.result import Result, median_interval
from socklab.store import StoredRun

ROUNDS = 60
TOLERANCE = 0.02
TRIAL = {"duration": "200ms"}
"""The warm-up is the default one. In a virtual machine, the first 150 ms of traffic are not typical."""
CALLS = ("rtt_p50_ns", "messages_per_s")
WORKLOADS = {
    **{name: ({"workload": name}, CALLS) for name in ("pingpong", "rpc", "tiered", "connect")},
    "paced": ({"workload": "paced", "rate": "5k/s"}, ("rtt_p50_ns",)),
    **{
        name: (row.settings, CALLS if row.settings["workload"] == "rpc" else (row.column,))
        for name, row in pairing.rows().items()
        if row.settings["workload"] != "pingpong"
    },
}


def paired_rows(settings: dict, column: str) -> list[tuple[dict, dict]]:
    """The sliced case takes turns with a twin, as it would in a real run."""
    cases = [{"label": "sliced"}, {"label": "twin"}, {"label": "unbroken", "slice": False}]
    with tempfile.TemporaryDirectory() as out:
        run = socklab.run(case=cases, repetitions=ROUNDS, out=out, progress=False, **TRIAL | settings)
        rows = {(row["case"], row["repetition"]): row for row in StoredRun.open(run.folder).rows}
    pairs = [(rows["sliced", number], rows["unbroken", number]) for number in range(ROUNDS)]
    return [pair for pair in pairs if pair[0]["slices"] > 1 and all(row[column] for row in pair)]


def measure() -> Iterator[Result]:
    for workload, (settings, columns) in WORKLOADS.items():
        if not pairing.is_chosen(workload):
            continue
        pairs = paired_rows(settings, columns[0])
        if len(pairs) < ROUNDS / 2:
            raise RuntimeError(f"only {len(pairs)} of {ROUNDS} trials of {workload} were sliced")
        slices = statistics.median(sliced["slices"] for sliced, _ in pairs)
        for column in columns:
            value, low, high = median_interval([sliced[column] / whole[column] for sliced, whole in pairs])
            yield Result(
                f"{workload}: {column} in slices over unbroken",
                value,
                f"within {TOLERANCE:.0%} of 1",
                math.isclose(value, 1, abs_tol=TOLERANCE),
                low,
                high,
                f"{len(pairs)} pairs, {slices:.0f} slices a trial",
            )
