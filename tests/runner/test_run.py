"""Real runs on this machine, through the Python API."""

import shlex
import threading

import pytest
from click.testing import CliRunner

import socklab
from lab import wait_until
from lab.replacing import real_trial, replace_trials
from socklab.cli import cli
from socklab.results.findings import codes_of
from socklab.store import StoredRun

SHORT = {"count": 200, "warmup": 0}
SWEEP = {"sweep": {"transport": ["udp", "tcp", "unix"]}, "repetitions": 2, "timeout": "60s", **SHORT}


def order(run):
    return list(zip(run.trials["case"], run.trials["repetition"], strict=True))


def interrupt_at(monkeypatch, number):
    """Ctrl-C arrives as the trial of this number starts."""
    started = []

    def run_trial(*args):
        started.append(args)
        if len(started) == number + 1:
            raise KeyboardInterrupt
        return real_trial(*args)

    replace_trials(monkeypatch, run_trial)
    return started


def test_a_run_stores_its_trials_its_seed_and_a_command_that_repeats_it(tmp_path):
    run = socklab.run(out=tmp_path, tags={"build": 7}, receiver={"work": "1us"}, **SWEEP)
    manifest = StoredRun.open(run.folder).manifest
    assert list(run.trials["status"]) == ["ok"] * 6
    assert set(run.trials["received"]) == {200}
    assert (manifest["state"], manifest["tags"], list(manifest["hosts"])) == (
        "finished",
        {"build": "7"},
        ["local"],
    )

    words = [*shlex.split(manifest["command"])[1:], "--set", f"seed={manifest['seed']}", "--json"]
    assert CliRunner().invoke(cli, [*words, "--out", str(tmp_path / "again")]).exit_code == 0
    again = socklab.load(next((tmp_path / "again").iterdir()))
    assert order(again) == order(run)
    assert list(again.trials["case_id"]) == list(run.trials["case_id"])


def test_resuming_neither_repeats_nor_loses_a_trial(tmp_path, monkeypatch, capsys):
    started = interrupt_at(monkeypatch, 4)
    with pytest.raises(KeyboardInterrupt):
        socklab.run(out=tmp_path, **SWEEP)
    (folder,) = tmp_path.iterdir()
    before = StoredRun.open(folder)
    kept = before.rows
    assert (before.manifest["state"], len(kept)) == ("interrupted", 4)
    assert f"socklab run --resume {folder}" in capsys.readouterr().err

    with pytest.raises(socklab.InputError, match="other scenario or settings"):
        socklab.run(resume=folder, size=99)
    with pytest.raises(socklab.InputError, match="other receivers"):
        socklab.run(resume=folder, receiver="elsewhere.invalid")
    run = socklab.run(resume=folder, **SWEEP)
    after = StoredRun.open(folder)
    assert (after.manifest["state"], after.rows[:4]) == ("finished", kept)
    assert len(order(run)) == len(set(order(run))) == 6

    assert order(socklab.run(resume=folder)) == order(run)
    assert (len(started), StoredRun.open(folder).manifest) == (7, after.manifest)


def test_a_setting_that_was_not_applied_is_in_the_trials_warnings_once(tmp_path):
    run = socklab.run(
        out=tmp_path, nodelay=False, sweep={"transport": ["udp", "tcp"]}, repetitions=1, **SHORT
    )
    rows = StoredRun.open(run.folder).rows
    codes = {row["transport"]: [each["code"] for each in row["warnings"]] for row in rows}
    assert [codes[transport].count("setting_not_applied") for transport in ("udp", "tcp")] == [1, 0]


def test_a_search_finds_the_capacity_that_planted_work_sets(tmp_path, idle):
    # 5 ms a datagram allows 200 a second. A busy machine can only lower that, even to nothing.
    run = socklab.run(
        out=tmp_path,
        workload="paced",
        transport="udp",
        work="5ms",
        duration="1s",
        warmup=0,
        repetitions=1,
        search={"min_rate": 1, "max_rate": 1000, "resolution": "100%"},
        budget={"rtt_p50": "< 1s"},
        timeout="1s",
        drain="300ms",
    )
    stored = StoredRun.open(run.folder)
    (found,) = stored.manifest["search"]
    passed = [step["rate"] for step in found["steps"] if step["passed"]]
    assert found["capacity_per_s"] == max(passed, default=None)
    assert len(passed) < len(found["steps"]) and all(rate < 400 for rate in passed)
    for step, row in zip(found["steps"], stored.rows, strict=True):
        flawed = row["status"] != "ok" or {"rate_missed", "warmup_too_short"} & set(codes_of(row))
        assert row["lost"] == 0 if step["passed"] else flawed or not row["rtt_p50_ns"]
    assert passed or not idle
    assert [step["case"] for step in found["steps"]] == [row["case"] for row in stored.rows]


def test_a_run_leaves_no_thread_behind_and_can_be_silent(tmp_path, capsys):
    before = set(threading.enumerate())
    socklab.run(out=tmp_path, progress=False, repetitions=1, **SHORT)
    wait_until(lambda: set(threading.enumerate()) <= before, 30)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("keys", "told"),
    [
        ({"sise": 64}, "'size'"),
        ({"sender": 5}, "is not a host"),
        ({"backend": "local"}, "only the tiered"),
        ({"receiver": "-oProxyCommand=x"}, "not an SSH destination"),
        ({"out": "/dev/null/results"}, "not a folder"),
    ],
)
def test_a_mistake_is_found_before_anything_is_stored(tmp_path, keys, told):
    with pytest.raises(socklab.InputError, match=told):
        socklab.run(**{"out": tmp_path / "out"} | keys)
    assert not list(tmp_path.iterdir())
