"""The error rates of verdicts between two runs, in seeded simulations. `pytest -s` prints them.

On the ordinary machine, a dozen pairs of runs differ by up to about 14% in a median and 49% in a tail.
"""

from pathlib import Path
from statistics import median

import numpy as np
import pytest

import planted
from planted import heavy
from socklab.analysis.compare.between_runs import RunContrast
from socklab.analysis.compare.contrasts import Side
from socklab.analysis.compare.drift import KnownDrift, against_latest, scatter_within
from socklab.analysis.compare.run_comparison import compare_between
from socklab.analysis.statistics import ALPHA, Rules
from socklab.workloads import WORKLOADS, headline_metrics

#: The deviations between runs and between trials, of a median or a rate and then of a tail.
MACHINES = {
    "quiet": [(0.01, 0.005), (0.04, 0.03)],
    "ordinary": [(0.05, 0.03), (0.15, 0.08)],
    "restless": [(0.10, 0.08), (0.35, 0.40)],
}
BUSY = [{"code": "other_load", "cause": "other programs used 50%", "remedy": "stop them"}]


@pytest.fixture
def rng():
    return np.random.default_rng(6)


def trials_of(rng, machine, workload="pingpong", slower=1.0, count=7):
    columns = {}
    for metric in headline_metrics(workload):
        between, within = MACHINES[machine][metric.name.endswith("p99")]
        level = 20_000 * (slower if metric.direction == "lower" else 1 / slower)
        columns[metric.column] = level * np.exp(heavy(rng, between, 1) + heavy(rng, within, count))
    return [{"workload": workload} | {c: float(v[n]) for c, v in columns.items()} for n in range(count)]


def in_memory(cases, night):
    return planted.in_memory(cases, Path(f"/nowhere/{night}/run"), night=night)


def verdicts(old, new):
    comparison = compare_between(in_memory({"a": old}, 0), in_memory({"a": new}, 1))
    return [change.verdict for change in comparison.changes]


def share(name, outcomes):
    print(f"\n{name}: {np.mean(outcomes):.1%} of {len(outcomes)}")
    return np.mean(outcomes)


def differ(found):
    return bool({"better", "worse"} & set(found))


@pytest.mark.parametrize("machine", MACHINES)
def test_identical_runs_of_any_workload_seldom_get_a_verdict(rng, machine):
    pairs = ([trials_of(rng, machine, name) for _ in "ab"] for name in [*WORKLOADS] * 40)
    assert share(f"{machine}, false verdicts", [differ(verdicts(*pair)) for pair in pairs]) <= 0.05


@pytest.mark.parametrize(("machine", "least"), [("quiet", 1), ("ordinary", 0.98), ("restless", 0.85)])
def test_twice_as_slow_is_worse_in_any_workload(rng, machine, least):
    pairs = ([trials_of(rng, machine, name, slower) for slower in (1, 2)] for name in [*WORKLOADS] * 25)
    assert share(f"{machine}, found", ["worse" in verdicts(*pair) for pair in pairs]) >= least


def test_a_doubled_case_is_worse_among_many(rng):
    old, new = ({f"c{n}": trials_of(rng, "quiet") for n in range(200)} for _ in "ab")
    new["c7"] = trials_of(rng, "quiet", slower=2)
    changes = compare_between(in_memory(old, 0), in_memory(new, 1)).changes
    assert {change.case for change in changes if change.verdict in ("better", "worse")} == {"c7"}


def test_beside_a_busy_program_a_time_slice_in_the_tail_is_no_regression():
    def run(tail_ns, warnings):
        return [{"rtt_p50_ns": 20_000 + n, "rtt_p99_ns": tail_ns + n, "warnings": warnings} for n in range(7)]

    assert not differ(verdicts(run(100_000, BUSY), run(4_000_000, BUSY)))
    assert verdicts(run(100_000, []), run(4_000_000, []))[1] == "worse"
    assert verdicts(run(100_000, BUSY), run(40_000_000, BUSY))[1] == "worse"


@pytest.mark.parametrize(("slower", "verdict"), [(1.9, "inconclusive"), (0.1, "inconclusive"), (10, "worse")])
def test_one_trial_shows_only_a_gross_regression(slower, verdict):
    assert verdicts([20_000], [20_000 * slower]) == [verdict] * 2


def after_a_history(rng, machine, runs, slower):
    """As `Drift` judges the last of these runs, without storing them."""
    *earlier, new = [*(trials_of(rng, machine) for _ in range(runs)), trials_of(rng, machine, slower=slower)]
    stored = [in_memory({"a": trials}, night) for night, trials in enumerate((new, earlier[-1]))]
    found = []
    for metric in headline_metrics("pingpong"):
        *levels, level = (np.log(median(t[metric.column] for t in run)) for run in (*earlier, new))
        scatter = scatter_within([levels], metric)
        known = KnownDrift(scatter, scatter and against_latest(levels, levels[-1], level, scatter))
        found.append(
            RunContrast(metric, *(Side(r, "a", r.rows) for r in stored), known).judged(Rules(ALPHA / 2))
        )
    return [ratio.verdict for ratio in found]


@pytest.mark.parametrize("runs", [5, 12])
@pytest.mark.parametrize("machine", MACHINES)
def test_identical_runs_seldom_get_a_verdict_after_a_history(rng, machine, runs):
    found = [differ(after_a_history(rng, machine, runs, 1)) for _ in range(400)]
    assert share(f"{machine}, {runs} runs, false verdicts", found) <= 0.07  # 5%, and the error of 400 draws


@pytest.mark.parametrize("machine", ["quiet", "ordinary"])
def test_thirty_percent_is_worse_after_five_runs(rng, machine):
    found = ["worse" in after_a_history(rng, machine, 5, 1.3) for _ in range(400)]
    assert share(f"{machine}, found", found) >= 0.9
