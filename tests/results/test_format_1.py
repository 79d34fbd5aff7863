"""Runs of format 1 open for ever.

`format-1/` holds real runs, with what names their host replaced. socklab 0.1.0 wrote one of each workload,
and one whose trials are still in the journal. socklab 0.2.0 wrote those in `LATER`.
Never make them again: a new format gets a new folder.
"""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import socklab
from socklab.report.text import render
from socklab.results.metrics import PERCENTILES
from socklab.store import RunWriter, StoredRun, schema

RUNS = Path(__file__).with_name("format-1")
ONE_WAY = ("flood", "stream")
WORKLOADS = ("pingpong", "paced", "rpc", "connect", "tiered", *ONE_WAY)
LATER = {"sliced": (20, 2), "proxied": (2, 3), "link": (2, 2), "imported": (1, 0)}
"""The trials of each run, and the roles of each trial."""


@pytest.mark.parametrize("name", [*WORKLOADS, "killed"])
def test_a_run_opens_whole(name):
    run, stored = socklab.load(RUNS / name), StoredRun.open(RUNS / name)
    trials = list(range(2 * len(run.cases)))
    assert run.manifest["format"] == 1
    assert run.trials["trial"].tolist() == trials
    assert run.trials["sent"].tolist() == [200] * len(trials)
    assert run.summary()["sent"].tolist() == [400] * len(run.cases)
    assert len(run.roles) == len(trials) * (3 if name == "tiered" else 2)
    assert all(isinstance(options, dict) for options in run.roles["options"])
    assert run.threads["trial"].unique().tolist() == trials
    assert run.series().groupby("trial")["messages"].sum().tolist() == run.trials["received"].tolist()
    assert len(run.samples()) == (0 if name in ONE_WAY else 50 * len(trials))
    for row in stored.rows if name not in ONE_WAY else []:
        histogram = stored.histograms(row["case"])[row["trial"]]
        assert (histogram.count, histogram.max_ns) == (row["received"], row["rtt_max_ns"])
        assert all(histogram.percentile_ns(p) == row[f"rtt_{key}_ns"] for key, p in PERCENTILES.items())
    assert json.loads(render(stored, "json"))["trials"] == stored.rows
    assert all(case in str(run) for case in run.cases)
    assert max(map(len, str(run).splitlines())) <= 100
    assert run.plot().axes[0].has_data()


@pytest.mark.parametrize("name", LATER)
def test_a_later_run_opens_whole(name):
    run, stored = socklab.load(RUNS / name), StoredRun.open(RUNS / name)
    trials, roles = LATER[name]
    assert run.trials["status"].tolist() == ["ok"] * trials
    assert len(run.roles) == trials * roles
    assert run.trials["received"].tolist() == [900 if name == "imported" else 200] * trials
    assert len(run.series()) == pq.read_metadata(RUNS / name / "series.parquet").num_rows > 0
    written = schema.to_rows(pq.read_table(RUNS / name / "trials.parquet"))
    for row, shown in zip(written, json.loads(render(stored, "json"))["trials"], strict=True):
        assert {column: shown[column] for column in row} == row
    assert all(case in render(stored, "csv") for case in run.cases)
    assert str(run) and run.plot().axes[0].has_data()


def test_a_sliced_run_keeps_the_baseline_of_its_second_batch():
    run = socklab.load(RUNS / "sliced")
    assert run.trials["slices"].min() == 12
    assert run.trials["baseline_figures"].notna().sum() == 4
    assert len({change.case for change in socklab.compare(run).changes}) == 9


def test_a_run_keeps_its_programs_and_its_host_settings():
    proxied, link = socklab.load(RUNS / "proxied"), socklab.load(RUNS / "link")
    commands = [each[0]["command"].split()[0] for each in proxied.roles["commands"].dropna()]
    assert sorted(commands) == ["redis-server"] * 2 + ["socat"] * 2
    assert link.trials["link_rtt_ns"].tolist() == [1e6] * 2
    effective = {each["sysctl.net.ipv4.tcp_rmem"]["effective"] for each in link.roles["host_settings"]}
    assert effective == {"4096 65536 65536"}


@pytest.mark.parametrize("name", [*WORKLOADS, *LATER])
def test_columns_are_still_written_with_the_types_that_they_had(name):
    for table in ("trials", "roles", "threads"):
        old = pq.read_table(RUNS / name / f"{table}.parquet")
        new = schema.to_table(schema.to_rows(old))
        assert {field.name: field.type for field in new.schema} == {f.name: f.type for f in old.schema}


def test_a_killed_run_can_still_be_finished(tmp_path):
    folder = shutil.copytree(RUNS / "killed", tmp_path / "killed")
    RunWriter.reopen(folder).finish()
    assert not (folder / "journal.jsonl").exists()
    assert StoredRun.open(folder).rows == StoredRun.open(RUNS / "killed").rows


def test_the_runs_are_one_history():
    assert set(socklab.history(RUNS)["workload"]) == set(WORKLOADS)
