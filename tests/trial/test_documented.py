"""The manual defines every column, every warning, and everything that the agent has."""

import re
from pathlib import Path

import pytest

import socklab
from socklab.results.metrics import BY_COLUMN, COSTED_ROLES, STATISTICS

ROOT = Path(__file__).resolve().parents[2]


def quoted(page):
    return set(re.findall(r"`([^`]+)`", (ROOT / "docs" / page).read_text(encoding="utf-8")))


def undefined(columns, prefix=""):
    known = quoted("metrics.md")
    known |= {name.replace("<name>", stage) for name in known if "<name>" in name for stage in known}
    known |= {name.replace("<role>", role) for name in known for role in COSTED_ROLES}
    delays = (re.fullmatch(rf"(\w+)_({'|'.join(STATISTICS)})_ns", column) for column in columns)
    known |= {m[0] for m in delays if m and {m[1], f"<delay>_{m[2]}_ns"} <= known}
    return sorted(column for column in columns if not {column, prefix + column} & known)


def test_every_column_of_a_run_is_defined(tmp_path):
    cases = [
        {"workload": "pingpong", "background": {"workload": "stream"}},
        {"workload": "paced", "rate": 5000, "timestamps": True},
        {"workload": "flood", "rate": 5000},
        *({"workload": workload} for workload in ("stream", "rpc", "connect", "tiered")),
    ]
    labelled = [case | {"label": case["workload"]} for case in cases]
    scenario = socklab.Scenario(case=labelled, count=20, warmup=0, repetitions=1)
    run = socklab.run(scenario, out=tmp_path)
    settings = {column for case in scenario.cases() for column in case.columns()}
    assert set(run.trials.workload) == {case["workload"] for case in cases}
    assert undefined(set(run.trials) - settings) == []
    assert undefined(set(run.roles), "sender_") == []
    assert undefined({*run.threads, *run.samples(), *run.series()}) == []


def test_every_metric_is_defined_and_an_unknown_one_is_noticed():
    assert undefined([*BY_COLUMN, "rtt_p42_ns", "bliss_p50_ns"]) == ["bliss_p50_ns", "rtt_p42_ns"]


def test_every_warning_is_defined():
    sources = [*(ROOT / "harness").rglob("*.py"), *(ROOT / "native").rglob("*.cpp")]
    pattern = r'(?:code=|"code": |(?:degraded|warning)\(\s*)"(\w+)"'
    codes = {code for file in sources for code in re.findall(pattern, file.read_text(encoding="utf-8"))}
    assert {"rate_missed", "samples_capped", "setting_not_applied"} <= codes
    assert codes - quoted("troubleshooting.md") == set()


@pytest.mark.parametrize("kind", ["engine", "transport"])
def test_every_engine_and_transport_is_described(local, kind):
    names = {name for name, row in local.capabilities.items() if row.get("kind") == kind}
    assert names
    assert names - quoted("workloads.md") == set()
