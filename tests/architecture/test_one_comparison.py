"""One routine, `statistics.decide`, says whether two things differ, and only that module knows scipy."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import socklab
from planted import store, store_history
from socklab.analysis import statistics
from socklab.analysis.compare.budgets import check_run

QUIET = 20_000 * np.array([1.0, 1.01, 0.99, 1.005, 0.995, 1.01, 0.99])
PACKAGE = Path(statistics.__file__).parents[1]


def decided(comparison):
    return any(change.verdict != "inconclusive" for change in comparison.changes)


def runs(out):
    factors = enumerate([1, 1.01, 3, 3.03])
    return [
        store(out / str(n), {"a": QUIET * f}, night=n, tags={"k": str(n // 2)}).folder for n, f in factors
    ]


def cases(out):
    return decided(socklab.compare(store(out, {"a": QUIET, "b": QUIET[::-1] * 3}).folder))


def counts_with_zeros(out):
    lost = {"a": [{"lost": 0}] * 7, "b": [{"lost": 100 + n} for n in range(7)]}
    return decided(socklab.compare(store(out, lost).folder, metrics="lost"))


def two_runs(out):
    return decided(socklab.compare(*runs(out)[1:3]))


def groups(out):
    return decided(socklab.compare(runs(out), by="k"))


def budgets(out):
    checks = check_run(store(out, {"a": QUIET, "b": QUIET}), {"rtt_p50": "< 1s", "rtt_p99": "< 2x baseline"})
    return any(check.outcome != "inconclusive" for check in checks)


def explanations(out):
    def served(misses):
        return [{"rtt_p50_ns": value, "received": 1000, "misses": misses} for value in QUIET]

    return len(socklab.load(store(out, {"a": served(0), "b": served(500)}).folder).explain().table) > 0


def nights(out):
    store_history(out, np.array([1] * 6 + [1.3] * 2)[:, None, None] * QUIET)
    return len(socklab.change_points(out)) > 0


@pytest.mark.parametrize("finds", [cases, counts_with_zeros, two_runs, groups, budgets, explanations, nights])
def test_nothing_is_found_to_differ_without_the_one_routine(finds, tmp_path, monkeypatch):
    assert finds(tmp_path / "with")
    monkeypatch.setattr(statistics, "decide", lambda difference, smallest=0: "inconclusive")
    assert not finds(tmp_path / "without")


def test_only_the_statistics_import_scipy():
    importing = re.compile(r"^\s*(from|import) scipy", re.MULTILINE)
    users = [path for path in PACKAGE.rglob("*.py") if importing.search(path.read_text(encoding="utf-8"))]
    assert users == [Path(statistics.__file__)]


def test_scipy_is_loaded_only_for_an_interval():
    modules = "socklab.cli, socklab.pytest_plugin, socklab.analysis.summary"
    subprocess.run(
        [sys.executable, "-c", f"import sys, {modules}; assert 'scipy' not in sys.modules"], check=True
    )
